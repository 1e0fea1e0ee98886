//! `build`: copies a source, installs into the copy, and packs it as a disk or for PXE.

mod bootloader;
pub mod disk;
pub mod fstab;
pub mod initrd;
mod kernel;
mod manifest;
mod network;
mod output;
mod pxe;
mod source;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::disk::Disk;
use self::manifest::Manifest;
use self::output::Output;
use self::source::Source;
use crate::install::{self, Inputs};
use crate::os::Os;
use crate::root::Root;
use crate::tool::{self, Run, progress, tool};
use crate::{check, cloud_init, identity, selinux, workspace};

const NEW_DISK_BYTES: u64 = 8 << 30;

#[derive(clap::Args)]
pub struct Args {
    /// What to start from. It is only read
    #[arg(long, value_name = "QCOW2|RAW|DIR|TAR|debian:13")]
    from: PathBuf,
    #[arg(long)]
    format: Format,
    /// The file to write, or for pxe the folder
    #[arg(short, long, value_name = "PATH")]
    output: PathBuf,
    /// For pxe without `muster-agent serve`: the URL at which machines will find that folder
    #[arg(long, value_name = "URL", value_parser = pxe::base_url)]
    base_url: Option<String>,
    /// The disk's size [default: the source disk's, or 8G]
    #[arg(long, value_parser = size)]
    size: Option<u64>,
    #[command(flatten)]
    options: install::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Qcow2,
    Raw,
    Pxe,
}

fn size(text: &str) -> Result<u64> {
    let bytes = [('M', 20), ('G', 30), ('T', 40)].into_iter().find_map(|(unit, bits)| {
        text.to_uppercase().strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(1 << bits)
    });
    bytes.filter(|bytes| *bytes >= 256 << 20).context("give at least 256M, as a whole number with M, G or T")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let is_pxe = args.format == Format::Pxe;
    ensure!(is_pxe || args.base_url.is_none(), "--base-url is only for --format pxe");
    ensure!(!is_pxe || args.size.is_none(), "--size is only for disks");
    // The confined run reads them again, and would find a pipe empty.
    for path in args.options.config.iter().chain(&args.options.scripts) {
        let is_stream = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        ensure!(!is_stream, "{} can be read only once; save it to a file", path.display());
    }
    let inputs = Inputs::read(&args.options)?;
    let source = Source::identify(&args.from)?;
    let output = Output::new(&args.output, is_pxe, source.path())?;
    tool::require(source.tools())?;
    tool::require(match (args.format, &source) {
        (Format::Pxe, _) => &["mksquashfs"],
        (_, Source::Disk(_)) => &[],
        _ => &["qemu-img", "sfdisk", "mkfs.ext4", "mkfs.vfat", "mcopy"],
    })?;
    workspace::confined(&output.workspace(), |dir| {
        let (top, made) = (dir.join("root"), dir.join("made"));
        fs::create_dir(&top)?;
        let disk = prepare(args, &source, &inputs, dir, &top)?;
        let root = Root::open(&top)?;
        let os = Os::detect(&root)?;
        if !is_pxe {
            cloud_init::undo_the_installer(&root)?;
        }
        match &disk {
            None => pxe::add_packages(&os, &args.options)?,
            Some(disk) if !matches!(source, Source::Disk(_)) => {
                bootloader::install(&os, disk, dir, &args.options.packages)?
            }
            Some(_) => {}
        }
        let components = install::install(&root, &inputs)?;
        if is_pxe {
            pxe::make_bootable(&os, &made)?;
        }
        let manifest = Manifest::new(args.format, &source, &os, &inputs, components)?;
        if !seal(&root, &inputs, is_pxe)? {
            return Ok(ExitCode::FAILURE);
        }
        match disk {
            None => pxe::pack(&root, args.base_url.as_deref(), &made)?,
            Some(disk) => disk.export(&top, args.format == Format::Qcow2, &made)?,
        }
        output.publish(&made, manifest)?;
        progress(format_args!("wrote {}", args.output.display()));
        Ok(ExitCode::SUCCESS)
    })
}

/// Puts a copy of the source's files at `top`: on the disk that it gives, or for PXE in a plain folder.
fn prepare(
    args: &Args,
    source: &Source,
    inputs: &Inputs<'_>,
    dir: &Path,
    top: &Path,
) -> Result<Option<Disk>> {
    let is_pxe = args.format == Format::Pxe;
    let Source::Disk(image) = source else {
        let disk =
            (!is_pxe).then(|| Disk::create(dir, args.size.unwrap_or(NEW_DISK_BYTES), top)).transpose()?;
        return source.unpack(top, inputs, is_pxe).map(|()| disk);
    };
    progress(format_args!("copying {}", image.display()));
    let mut disk = Disk::copy_of(image, dir)?;
    if !is_pxe {
        if let Some(bytes) = args.size {
            disk.grow(bytes, top)?;
        }
        return disk.mount(top).map(|()| Some(disk));
    }
    // Not worked on in place: a stock disk has no room for a second kernel.
    let mounted = dir.join("source");
    fs::create_dir(&mounted)?;
    disk.mount(&mounted)?;
    tool!("cp", "-aT", &mounted, top).read()?;
    tool!("umount", "--recursive", mounted).read()?;
    fstab::forget(&Root::open(top)?, |entry| disk.holds(entry))?;
    Ok(None)
}

/// The last changes to the files. Says whether they then pass the check.
fn seal(root: &Root, inputs: &Inputs<'_>, is_pxe: bool) -> Result<bool> {
    inputs.refuse_secrets(root)?;
    progress("clearing the machine's identity");
    identity::clear(root)?;
    if !is_pxe && selinux::policy(root)?.is_some() {
        progress("SELinux is on: the first boot will relabel the files, and restart");
        root.write("/.autorelabel", "", 0o644)?;
    }
    progress("checking");
    let mut is_sound = true;
    for fault in check::faults(root)? {
        // With --agent-only, these may be meant to come at first boot. And a person has switched cloud-init off.
        let is_expected = inputs.options.agent_only && ["kubelet", "runtime"].contains(&fault.kind)
            || fault.kind == "cloud-init";
        eprintln!("{}: {fault}", if is_expected { "warning" } else { "error" });
        is_sound &= is_expected;
    }
    Ok(is_sound)
}
