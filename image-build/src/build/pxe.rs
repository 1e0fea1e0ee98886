//! A diskless boot: dracut's `root=live:` fetches the root into memory, and lays an overlay on it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{fstab, kernel, network, selinux_policy};
use crate::chroot::Chroot;
use crate::os::{Family, Need, Os};
use crate::program::Processor;
use crate::root::{Root, name_of};
use crate::tool::{Run, progress, tool};

pub const ROOT: &str = "root.squashfs";
pub const SCRIPT: &str = "boot.ipxe";
const INITRD_INSIDE: &str = "/var/tmp/muster-initrd.img";

/// iPXE passes on DHCP's hostname, since systemd-networkd can set it only if polkit is there and answers in time.
const MACHINE_ARGUMENTS: &str = "BOOTIF=01-${netX/mac:hexhyp} ${muster-name} ${muster-args}";

const NEEDS: &[Need] = &[
    Need("dracut", "dracut-core", "dracut"),
    Need("curl", "curl", "curl"),
    Need("ip", "iproute2", "iproute"),
    Need("udevadm", "udev", "systemd-udev"),
    Need("zstd", "zstd", "zstd"),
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

pub fn add_packages(os: &Os<'_>) -> Result<()> {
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
    os.add_packages(&packages, &[("INITRD", "No")])?;
    network::ensure_dhcp(root)
}

/// Moves the runtime's storage off the overlay, and writes the kernel and the initrd into `out`.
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

    let kernel = kernel::newest(root, kernel::suits_hardware)?
        .context("the image has no kernel; add one with --package")?;
    progress(format_args!("making the initrd for {}", kernel.version));
    root.make_dir("/var/tmp")?;
    Chroot::new(root, "dracut")?
        .args(["--force", "--no-hostonly", "--no-hostonly-cmdline", "--compress", "zstd -3 -q -T0"])
        .args(["--add", "livenet dmsquash-live", "--omit", "plymouth", INITRD_INSIDE, &kernel.version])
        .show()?;
    fs::create_dir(out)?;
    for (name, inside) in [("vmlinuz", kernel.file.as_path()), ("initrd.img", Path::new(INITRD_INSIDE))] {
        fs::write(
            out.join(name),
            root.read(inside)?.with_context(|| format!("there is no {}", inside.display()))?,
        )?;
    }
    root.remove(INITRD_INSIDE)
}

pub fn pack(root: &Root, base_url: &str, out: &Path) -> Result<()> {
    // A relabelling at boot would restart the machine, and so be lost.
    if let Some(policy) = selinux_policy(root)? {
        progress("labelling the files for SELinux");
        root.remove("/.autorelabel")?;
        let contexts = format!("/etc/selinux/{policy}/contexts/files/file_contexts");
        let skipped = ["-e", "/proc", "-e", "/sys", "-e", "/dev", "-e", "/run"];
        Chroot::new(root, "setfiles")?.args(["-F", "-m"]).args(skipped).args([&contexts, "/"]).show()?;
    }
    progress(format_args!("packing {ROOT}"));
    // The initrds in /boot are dead weight in every machine's memory.
    tool!(
        "mksquashfs",
        root.top(),
        out.join(ROOT),
        "-noappend",
        "-quiet",
        "-comp",
        "zstd",
        "-Xcompression-level",
        "3"
    )
    .args(["-wildcards", "-e", "boot/init*", "boot/vmlinuz*", "var/lib/apt/lists/*"])
    .show()
    .context("mksquashfs failed")?;

    let console = if crate::os::processor(root)? == Processor::Amd64 { "ttyS0" } else { "ttyAMA0" };
    let cmdline = format!(
        "root=live:{base_url}/{ROOT} rd.live.overlay.overlayfs=1 rd.neednet=1 console=tty0 console={console},115200"
    );
    fs::write(out.join("cmdline"), format!("{cmdline}\n"))?;
    let script = format!(
        "#!ipxe\n\
         # A script that chains this one may set muster-args to further kernel arguments.\n\
         isset ${{hostname}} && set muster-name systemd.hostname=${{hostname:uristring}} ||\n\
         kernel {base_url}/vmlinuz initrd=initrd.img {cmdline} {MACHINE_ARGUMENTS}\n\
         initrd {base_url}/initrd.img\n\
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
