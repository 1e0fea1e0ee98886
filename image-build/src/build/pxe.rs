//! An image for network boot: a kernel, initrds, and a root that runs from memory.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_agent::model::boot_image::{CMDLINE, INITRD, KERNEL, ROOT};
use url::Url;

use super::{fstab, initrd, kernel, network};
use crate::chroot::Chroot;
use crate::install::{APPARMOR, Options};
use crate::os::{Family, Need, Os};
use crate::root::{Root, name_of};
use crate::tool::{Run, progress, tool};
use crate::{checksum, selinux, units};

const SCRIPT: &str = "boot.ipxe";

/// iPXE passes on DHCP's hostname, since systemd-networkd can set it only if polkit is there and answers in time.
const MACHINE_ARGUMENTS: &str = "BOOTIF=01-${netX/mac:hexhyp} ${muster-name} ${muster-args}";

const NEEDS: &[Need] = &[
    Need("dracut", "dracut-core", "dracut"),
    Need("curl", "curl", "curl"),
    Need("ip", "iproute2", "iproute"),
    Need("udevadm", "udev", "systemd-udev"),
    Need("zstd", "zstd", "zstd"),
    // For a state disk.
    Need("mkfs.ext4", "e2fsprogs", "e2fsprogs"),
    Need("sfdisk", "fdisk", "util-linux"),
];

/// Each machine would fetch these at each boot, and keep them in memory. Licences stay.
const DEAD_WEIGHT: [&str; 9] = [
    "boot/grub",
    "boot/init*",
    "boot/vmlinuz*",
    "usr/lib/grub",
    "usr/share/doc/*/!(copyright|LICENSE*|COPYING*)",
    "usr/share/info/*",
    "usr/share/locale/*/LC_MESSAGES",
    "usr/share/man/*/*",
    "var/lib/apt/lists/*",
];

/// They tidy up after an earlier boot from a disk, or prepare for leaving one.
const NEEDLESS_UNITS: [&str; 2] = [
    "/etc/systemd/system/multi-user.target.wants/e2scrub_reap.service",
    "/usr/lib/systemd/system/sysinit.target.wants/dracut-shutdown.service",
];

/// Each program, with the folders of its that cannot work on an overlay.
const STORAGE: [(&str, &[&str]); 5] = [
    ("containerd", &["/var/lib/containerd"]),
    ("crio", &["/var/lib/containers"]),
    ("kubelet", &["/var/lib/kubelet"]),
    ("k3s", &["/var/lib/rancher/k3s/agent/containerd", "/var/lib/kubelet"]),
    ("rke2", &["/var/lib/rancher/rke2/agent/containerd", "/var/lib/kubelet"]),
];

/// Gives it with no final slash, and with nothing that iPXE, the kernel or dracut's shell would act on.
pub fn base_url(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.context("give an HTTP URL, such as http://10.0.0.1/muster")?;
    ensure!(
        url.as_str().chars().all(|c| c.is_ascii_alphanumeric() || "-._~:/%+[]".contains(c)),
        "it can hold no query, password or odd character; write an odd character as %XX"
    );
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub fn add_packages(os: &Os<'_>, options: &Options) -> Result<()> {
    let root = os.root;
    fstab::forget_boot_disk(root)?;
    // DHCP names each machine.
    root.remove("/etc/hostname")?;
    let mut packages = os.lacking(NEEDS);
    packages.extend(["dracut-live", "dracut-network"].map(String::from));
    if os.family == Family::RedHat {
        packages.push("NetworkManager".to_owned());
    } else {
        // No GRUB runs here, and with no disk its hook would fail the kernel's installation.
        root.remove("/boot/grub/grub.cfg")?;
        // The kernel must have one or the other, and would choose initramfs-tools.
        packages.extend(root.program("update-initramfs").is_none().then(|| "dracut".to_owned()));
    }
    // Ubuntu and Red Hat leave the drivers of real hardware out of the same kernel's cloud package.
    if os.family != Family::Debian || kernel::newest(root, kernel::suits_hardware)?.is_none() {
        packages.push(kernel::package(os));
    }
    // The packages' own initrds would never be used, and are slow to make.
    for path in root.list("/boot")?.into_iter().filter(|path| name_of(path).starts_with("init")) {
        root.remove(path)?;
    }
    let apparmor = if options.agent_only { Vec::new() } else { os.lacking(&[APPARMOR]) };
    os.add_packages(&[packages, apparmor.clone()].concat(), &[("INITRD", "No")])?;
    if !apparmor.is_empty() {
        // The runtime loads its own profile. The package's would be compiled anew at each boot.
        root.remove("/etc/systemd/system/sysinit.target.wants/apparmor.service")?;
    }
    network::ensure_dhcp(root)
}

/// Moves the runtime's storage off the overlay, and writes the kernel and the initrds into `out`.
pub fn make_bootable(os: &Os<'_>, out: &Path) -> Result<()> {
    let root = os.root;
    // Ends the last line, which a user's script may have left open.
    fstab::forget(root, |_| false)?;
    let present = STORAGE.iter().filter(|(program, _)| root.program(program).is_some());
    for dir in present.flat_map(|(_, dirs)| *dirs) {
        if !fstab::entries(root)?
            .iter()
            .any(|entry| entry.target != "/" && Path::new(dir).starts_with(&entry.target))
        {
            root.make_dir(dir)?;
            fstab::add(root, &format!("tmpfs {dir} tmpfs mode=755 0 0"))?;
        }
    }

    units::enable(root, units::DISK)?;

    let kernel = kernel::newest(root, kernel::suits_hardware)?
        .context("the image has no kernel; add one with --package")?;
    fs::create_dir(out)?;
    fs::write(out.join(KERNEL), root.read(&kernel.file)?.context("the kernel is no file")?)?;
    initrd::make(root, &kernel.version, out)?;
    for modules in root.list("/lib/modules")?.into_iter().filter(|path| name_of(path) != kernel.version) {
        root.remove(modules)?;
    }
    Ok(())
}

/// Does once what systemd would do at each boot of a system that seems to have just been updated.
fn mark_up_to_date(root: &Root) -> Result<()> {
    let steps: [(&str, &[&str]); 3] =
        [("ldconfig", &[]), ("systemd-sysusers", &[]), ("systemd-hwdb", &["--usr", "update"])];
    for (program, arguments) in steps.into_iter().filter(|(program, _)| root.program(program).is_some()) {
        Chroot::new(root, program)?.args(arguments).show()?;
    }
    ["/etc/.updated", "/var/.updated"]
        .iter()
        .try_for_each(|path| root.remove(path).and(root.write(path, "", 0o644)))
}

/// Without `base_url` there is no script, and the config service says where the root is.
pub fn pack(root: &Root, base_url: Option<&str>, out: &Path) -> Result<()> {
    mark_up_to_date(root)?;
    NEEDLESS_UNITS.iter().try_for_each(|link| root.remove(link))?;
    root.write("/usr/lib/modprobe.d/muster-headless.conf", include_str!("../../files/headless.conf"), 0o644)?;
    // A relabelling at boot would restart the machine, and so be lost.
    root.remove("/.autorelabel")?;
    selinux::label(root, &["-F"], &[Path::new("/")])?;
    progress(format_args!("packing {ROOT}"));
    tool!("mksquashfs", root.top(), out.join(ROOT), "-noappend", "-quiet", "-no-progress")
        .args(["-comp", "zstd", "-Xcompression-level", "9", "-wildcards", "-e"])
        .args(DEAD_WEIGHT)
        .show()
        .context("mksquashfs failed")?;

    let console = crate::os::processor(root)?.serial_console();
    // `quiet`, since the kernel waits for each line to cross the serial port.
    let arguments = format!(
        "rd.muster.root-sha256={} rd.live.overlay.overlayfs=1 rd.neednet=1 console=tty0 console={console},115200 quiet",
        checksum::of_file(&out.join(ROOT))?
    );
    let Some(base_url) = base_url else { return Ok(fs::write(out.join(CMDLINE), arguments + "\n")?) };
    let cmdline = format!("root=live:{base_url}/{ROOT} {arguments}");
    fs::write(out.join(CMDLINE), format!("{cmdline}\n"))?;
    let script = format!(
        "#!ipxe\n\
         # A script that chains this one may set muster-args to further kernel arguments.\n\
         isset ${{hostname}} && set muster-name systemd.hostname=${{hostname:uristring}} ||\n\
         kernel {base_url}/{KERNEL} initrd={INITRD} {cmdline} {MACHINE_ARGUMENTS}\n\
         initrd {base_url}/{INITRD}\n\
         boot\n"
    );
    Ok(fs::write(out.join(SCRIPT), script)?)
}

#[cfg(test)]
mod tests {
    use super::base_url;

    #[test]
    fn a_base_url_stays_one_word_of_text() {
        assert_eq!(base_url("http://10.0.0.1:8080/a b/").unwrap(), "http://10.0.0.1:8080/a%20b");
        for bad in
            ["10.0.0.1/x", "ftp://a/", "http://a/?k=v", "http://u:p@a/", "http://a/${mac}", "http://a/;x"]
        {
            assert!(base_url(bad).is_err(), "{bad}");
        }
    }
}
