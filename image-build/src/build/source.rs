//! What a build starts from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::disk;
use crate::install::Inputs;
use crate::program::Processor;
use crate::root::Root;
use crate::tool::{Run, progress, tool};

pub const DEBIAN: &str = "debian:13";
const SUITE: &str = "trixie";
/// polkitd lets systemd-networkd set the hostname that DHCP gives.
const BASE_PACKAGES: &str =
    "ca-certificates,dbus,iproute2,kmod,polkitd,systemd-resolved,systemd-sysv,systemd-timesyncd,udev";
const CLOUD_PACKAGES: &str = "cloud-guest-utils,cloud-init,e2fsprogs,fdisk,openssh-server,sudo";

pub enum Source {
    Debian,
    Folder(PathBuf),
    Archive(PathBuf),
    Disk(PathBuf),
}

impl Source {
    /// By content, since a name such as `.img` says nothing.
    pub fn identify(from: &Path) -> Result<Self> {
        if from == Path::new(DEBIAN) {
            return Ok(Self::Debian);
        }
        let path = from.canonicalize().with_context(|| {
            format!(
                "--from takes a disk image, a folder, a tar archive or {DEBIAN}, and {} is none",
                from.display()
            )
        })?;
        Ok(match () {
            () if path.is_dir() => Self::Folder(path),
            () if disk::format_of(&path)?.is_some() => Self::Disk(path),
            () if is_archive(&path) => Self::Archive(path),
            () => bail!(
                "{} is no qcow2 or raw disk and no tar archive; if it is compressed, unpack it",
                from.display()
            ),
        })
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Debian => None,
            Self::Folder(path) | Self::Archive(path) | Self::Disk(path) => Some(path),
        }
    }

    pub fn tools(&self) -> &'static [&'static str] {
        match self {
            Self::Debian => &["mmdebstrap"],
            Self::Folder(_) | Self::Archive(_) => &[],
            Self::Disk(_) => &["qemu-img", "sfdisk", "blkid"],
        }
    }

    pub fn unpack(&self, top: &Path, inputs: &Inputs<'_>, is_pxe: bool) -> Result<()> {
        let Some(path) = self.path() else {
            return bootstrap(top, Processor::of(&inputs.agent, &inputs.agent_name)?, is_pxe);
        };
        progress(format_args!("copying {}", path.display()));
        match self {
            Self::Archive(_) => {
                tool!("tar", "--numeric-owner", "--xattrs", "--xattrs-include=*", "-xpf", path, "-C", top)
                    .read()?
            }
            _ => tool!("cp", "-aT", "--one-file-system", path, top).read()?,
        };
        let root = Root::open(top)?;
        ensure!(
            root.has("/etc"),
            "{} has no etc at its top; give a root file system, or the disk image that it holds",
            path.display()
        );
        // A container's or a temporary folder's mode would lock every user but root out.
        tool!("chmod", "755", top).read().map(drop)
    }
}

fn is_archive(path: &Path) -> bool {
    tool!("tar", "-tf", path).read().is_ok_and(|names| !names.is_empty())
}

fn bootstrap(top: &Path, processor: Processor, is_pxe: bool) -> Result<()> {
    progress(format_args!("bootstrapping {DEBIAN} for {processor}"));
    let mut command = tool!("mmdebstrap", "--variant=minbase", "--components=main,non-free-firmware");
    command.arg(format!("--architectures={processor}")).arg(format!("--include={BASE_PACKAGES}"));
    command.args((!is_pxe).then(|| format!("--include={CLOUD_PACKAGES}")));
    command.arg(SUITE).arg(top).show().context("mmdebstrap failed")?;
    // mmdebstrap copies the build host's.
    Root::open(top)?.remove("/etc/hostname")?;
    Root::open(top)?.write("/etc/hosts", "127.0.0.1 localhost\n::1 localhost\n", 0o644)
}
