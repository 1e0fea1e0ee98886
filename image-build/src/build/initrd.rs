//! The two initrds of a PXE image. Both fetch the root into memory, check it, and lay an overlay on it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use muster_agent::model::boot_image::{DIRECT_INITRD, INITRD};

use crate::chroot::Chroot;
use crate::root::Root;
use crate::tool::progress;

static MODULES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/files/initrd");
const MODULES_INSIDE: &str = "/usr/lib/dracut/modules.d";
const MADE_INSIDE: &str = "/var/tmp/muster-initrd.img";

/// No disk is needed before the root runs, and each byte comes through the firmware's driver.
const NEEDLESS_DRIVERS: &str =
    ".*/drivers/(ata|gpu|media|mmc|nvme|scsi|net/can|net/wan|net/wwan)/.* .*/sound/.*";

/// The first is for any loader, and takes dracut's arguments for the network. The second is much faster.
const KINDS: [(&str, [&str; 4]); 2] = [
    (INITRD, ["--add", "livenet dmsquash-live muster-root", "--omit", "plymouth drm"]),
    (DIRECT_INITRD, ["--modules", "muster-direct", "--confdir", "/var/empty"]),
];

pub fn is_pxe_root(root: &Root) -> bool {
    MODULES.dirs().all(|module| root.has(Path::new(MODULES_INSIDE).join(module.path())))
}

pub fn make(root: &Root, kernel_version: &str, out: &Path) -> Result<()> {
    for file in MODULES.dirs().flat_map(Dir::files) {
        root.write(Path::new(MODULES_INSIDE).join(file.path()), file.contents(), 0o755)?;
    }
    ["/var/tmp", "/var/empty"].iter().try_for_each(|dir| root.make_dir(dir).map(drop))?;
    for (name, modules) in KINDS {
        progress(format_args!("making {name} for {kernel_version}"));
        Chroot::new(root, "dracut")?
            .args(["--force", "--no-hostonly", "--no-hostonly-cmdline", "--compress", "zstd -9 -q -T0"])
            .args(["--omit-drivers", NEEDLESS_DRIVERS])
            .args(modules)
            .args([MADE_INSIDE, kernel_version])
            .show()?;
        fs::write(out.join(name), root.read(MADE_INSIDE)?.context("dracut made no initrd")?)?;
        root.remove(MADE_INSIDE)?;
    }
    Ok(())
}
