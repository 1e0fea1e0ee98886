//! `muster-image` on real disks and roots. What needs no mount is tested in `image-build/tests`.

use anyhow::Result;
use muster_lab::runner::Scenario;
use muster_lab::{HostSpec, Lab, scenario};

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_build_clears_identity_last_and_leaves_its_source_alone).alone().full_only(),
    scenario!(a_failure_or_a_signal_leaves_nothing_behind).alone().full_only(),
    scenario!(a_second_install_in_a_real_root_changes_nothing).alone().full_only(),
    scenario!(a_folder_and_an_archive_become_disks).alone().full_only(),
    scenario!(a_script_gets_neither_the_build_hosts_name_nor_its_disk).full_only(),
];

/// `open RAW` mounts the root of a disk at `root`, and `build` is the command's constant part.
const HELPERS: &str = r#"
    open() {
      mkdir -p root
      mount -o "loop,offset=$((512 * $(partx -go START -n 3 "$1")))" "$1" root
    }
    build() { muster-image build --agent "$AGENT" --agent-only "$@"; }
    exits() { code=0; "${@:2}" || code=$?; test $code = "$1"; }
"#;

fn sh(lab: &Lab, script: &str) -> Result<()> {
    lab.bakery().sh(&format!("{HELPERS}{script}")).map(drop)
}

fn a_build_clears_identity_last_and_leaves_its_source_alone(lab: &Lab) -> Result<()> {
    sh(
        lab,
        r#"cp "$STOCK" used.raw; open used.raw
        chroot root systemd-id128 new >root/etc/machine-id
        umount root
        qemu-img convert -O qcow2 used.raw used.qcow2
        before=$(sha256sum <used.qcow2)
        exits 1 muster-image check used.qcow2 >faults
        grep ^machine-id: faults

        echo 'ssh-keygen -A; mkdir -p /etc/selinux; echo SELINUX=enforcing >/etc/selinux/config' >script
        build --from used.qcow2 --format raw --size 3G -o new.raw --run script
        test "$(sha256sum <used.qcow2)" = "$before"
        grep "\"source-sha256\": \"${before%% *}\"" new.raw.manifest.json
        grep "\"new.raw\": \"$(sha256sum <new.raw | cut -c-64)\"" new.raw.manifest.json
        grep '"cloud-init": "[0-9]' new.raw.manifest.json
        open new.raw
        test -f root/etc/machine-id -a ! -s root/etc/machine-id
        test ! -e root/etc/ssh/ssh_host_ed25519_key -a -f root/.autorelabel
        test "$(df -m --output=size root | tail -n1)" -gt 2700
        umount root; rm ./*.raw ./*.qcow2"#,
    )
}

fn a_failure_or_a_signal_leaves_nothing_behind(lab: &Lab) -> Result<()> {
    sh(
        lab,
        r#"mkdir out
        is_clean() { test -z "$(ls -A out; losetup -lnO BACK-FILE | grep 'leftover.muster-image'; grep "$PWD" /proc/mounts)"; }
        echo 'exit 7' >fails
        exits 2 build --from "$STOCK" --format qcow2 -o out/leftover --run fails
        is_clean
        echo 'systemctl disable muster-agent' >spoils
        exits 1 build --from "$STOCK" --format qcow2 -o out/leftover --run spoils
        is_clean

        # With job control, a background command heeds SIGINT. Ctrl-C goes to its whole group.
        set -m
        echo 'echo stuck; sleep 600' >hangs
        for signal in INT KILL; do
          : >log
          muster-image build --agent "$AGENT" --agent-only --from "$STOCK" --format raw -o out/leftover --run hangs 2>log &
          timeout 280 sh -c 'until grep -q ^stuck log; do sleep 1; done'
          losetup -lnO BACK-FILE | grep leftover.muster-image
          if [ $signal = INT ]; then
            kill -INT -- -$!; exits 130 wait $!; is_clean
          else
            kill -KILL $!; exits 137 wait $!
            timeout 120 sh -c 'while losetup -l | grep -q leftover; do sleep 1; done'
          fi
        done
        exits 2 build --from "$STOCK" --format raw -o out/leftover --run fails
        is_clean"#,
    )
}

fn a_second_install_in_a_real_root_changes_nothing(lab: &Lab) -> Result<()> {
    sh(
        lab,
        r#"cp "$STOCK" disk.raw; open disk.raw
        echo 'echo once >>/etc/counted' >script
        add() { muster-image install --root root --agent "$AGENT" $KUBERNETES --package hello --run script; }
        list() { find root -printf '%p %i %s %C@\n' | sort; }
        add; list >first
        add; list | diff first -
        muster-image check root
        chroot root hello
        chroot root containerd config dump | grep 'SystemdCgroup = true'
        umount root; rm disk.raw"#,
    )
}

fn a_folder_and_an_archive_become_disks(lab: &Lab) -> Result<()> {
    sh(
        lab,
        r#"cp "$STOCK" disk.raw; open disk.raw
        echo mine >root/etc/marker
        tar -cf root.tar -C root .
        mkdir folder; mount --bind -o ro root folder; umount root
        for source in folder root.tar; do
          build --from $source --format raw --size 2G -o new.raw
          open new.raw
          grep mine root/etc/marker
          grep -q "root=UUID=$(blkid -p -s UUID -o value "$(findmnt -no SOURCE root)") " root/boot/grub/grub.cfg
          umount root
        done
        umount folder; rm ./*.raw root.tar"#,
    )
}

/// The build host is a lab host. Its disks are tmpfs mounts, named after device nodes that have no driver.
fn a_script_gets_neither_the_build_hosts_name_nor_its_disk(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?)?;
    host.receive(&std::env::current_exe()?.with_file_name("muster-image"), "muster-image")?;
    host.sh(r#"cd /srv; name=$(hostname)
        disk() { mknod /dev/$1 b 240 $2; mkdir -p $3; mount -t tmpfs /dev/$1 $3; }
        disk hosts 0 disk; mkdir disk/folder root; mount --bind disk/folder root
        disk images 1 root/boot
        disk subvolumes 2 top; mkdir top/var root/var; mount --make-private root
        mount --bind top/var root/var; umount top
        cp -a --parents /bin /lib* /usr/bin/sh /usr/bin/dash /usr/bin/env /usr/bin/hostname /usr/lib/os-release           /usr/lib/systemd/systemd /usr/lib*/ld-* /usr/lib/*/ld-* /usr/lib/*/libc.so.6 root
        echo 'hostname renamed; echo /dev/* >/seen' >script
        /opt/muster-image install --root root --agent /usr/bin/muster-agent --agent-only --run script
        set -x
        test "$(hostname)" = "$name"
        grep /dev/images root/seen | grep /dev/subvolumes
        test "$(grep -c /dev/hosts root/seen)" = 0"#)
        .map(drop)
}
