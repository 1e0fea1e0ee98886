//! Makes a new disk boot, under a BIOS and under UEFI, from files that came without one.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::disk::Disk;
use super::{fstab, kernel, network};
use crate::chroot::Chroot;
use crate::os::{Family, Need, Os};
use crate::program::Processor;
use crate::tool::{Run, progress, tool};

const EFI_PROGRAM: &str = "/boot/grub/muster.efi";

/// A kernel among `wanted`, the user's packages, takes the place of the usual one.
pub fn install(os: &Os<'_>, disk: &Disk, dir: &Path, wanted: &[String]) -> Result<()> {
    ensure!(
        os.family != Family::RedHat,
        "a new disk can be made only from Debian's or Ubuntu's files; give --from the vendor's cloud image"
    );
    let [_, efi, system] = &disk.partitions[..] else { bail!("the new disk does not have three partitions") };
    let (root, is_pc) = (os.root, os.processor == Processor::Amd64);
    let console = os.processor.serial_console();
    let (platform, efi_name) = match os.processor {
        Processor::Amd64 => ("x86_64-efi", "BOOTX64.EFI"),
        Processor::Arm64 => ("arm64-efi", "BOOTAA64.EFI"),
    };
    fstab::forget_boot_disk(root)?;
    fstab::add(root, &format!("UUID={} / ext4 defaults 0 1", system.tag("UUID")))?;
    let defaults = format!(
        "GRUB_TIMEOUT=1\nGRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX console=tty0 console={console},115200\"\n"
    );
    root.write("/etc/default/grub.d/10-muster.cfg", defaults, 0o644)?;
    network::ensure_dhcp(root)?;

    let mut packages = os.lacking(&[Need("udevadm", "udev", ""), Need("fsck.ext4", "e2fsprogs", "")]);
    packages.extend(["grub2-common".to_owned(), format!("grub-efi-{}-bin", os.processor)]);
    packages.extend(is_pc.then(|| "grub-pc-bin".to_owned()));
    let chosen = wanted.iter().find(|name| name.starts_with("linux-image-")).cloned();
    let has_kernel = kernel::newest(root, |_| true)?.is_some();
    packages.extend(chosen.or_else(|| (!has_kernel).then(|| kernel::package(os))));
    os.add_packages(&packages, &[])?;

    progress("installing GRUB");
    let run = |program: &str, arguments: &[&str]| {
        Chroot::new(root, program)?.args(arguments).with_disk(&disk.file).show()
    };
    if is_pc {
        run("grub-install", &["--target=i386-pc", "--modules=part_gpt", "/dev/image"])?;
    }
    // Not grub-install, which wants the EFI partition mounted: not every build host has vfat.
    root.copy_in(
        &root.resolve(format!("/usr/lib/grub/{platform}"))?,
        &Path::new("/boot/grub").join(platform),
    )?;
    let image = ["-O", platform, "-o", EFI_PROGRAM, "-p", "(,gpt3)/boot/grub", "part_gpt", "ext2"];
    run("grub-mkimage", &image)?;
    run("update-grub", &[])?;

    let boot = dir.join("EFI/BOOT");
    fs::create_dir_all(&boot)?;
    fs::copy(root.resolve(EFI_PROGRAM)?, boot.join(efi_name))?;
    root.remove(EFI_PROGRAM)?;
    let (sector, blocks) = ((efi.offset / 512).to_string(), (efi.bytes / 1024).to_string());
    tool!("mkfs.vfat", "-F", "16", "-s", "4", "-n", "EFI", "--offset", sector, &disk.file, blocks).read()?;
    tool!("mcopy", "-s", "-i", format!("disk.raw@@{}", efi.offset), "EFI", "::")
        .current_dir(dir)
        .read()
        .map(drop)
}
