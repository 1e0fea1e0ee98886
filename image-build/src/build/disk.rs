//! A raw disk in the workspace. Each file system is mounted through a loop device of its own, which the
//! kernel frees with the mount, and which needs neither udev nor partition nodes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::fstab::{self, Entry};
use crate::os;
use crate::root::Root;
use crate::tool::{Run, progress, tool};

const SECTOR: u64 = 512;
const ROOT_KINDS: [&str; 5] = ["ext4", "ext3", "ext2", "xfs", "btrfs"];
/// GRUB's code for a BIOS, the EFI system partition, and the root, which is last so that it can grow.
const LAYOUT: &str =
    "label: gpt\nsize=1MiB, type=21686148-6449-6E6F-744E-656564454649\nsize=64MiB, type=uefi\ntype=linux\n";

pub struct Disk {
    pub file: PathBuf,
    pub partitions: Vec<Partition>,
}

pub struct Partition {
    /// `None` where the file system fills a disk that has no table.
    number: Option<String>,
    pub offset: u64,
    pub bytes: u64,
    /// `TYPE`, `UUID` and the others by which an fstab may name it.
    tags: BTreeMap<String, String>,
}

impl Partition {
    pub fn tag(&self, name: &str) -> &str {
        self.tags.get(name).map_or("", String::as_str)
    }

    fn is_named_by(&self, entry: &Entry) -> bool {
        let by_path = || entry.source.strip_prefix("/dev/disk/by-")?.split_once('/');
        let named = entry.source.split_once('=').or_else(by_path);
        named.is_some_and(|(tag, value)| self.tag(&tag.to_uppercase()).eq_ignore_ascii_case(value))
    }
}

pub fn starts_with(path: &Path, magic: &[u8]) -> Result<bool> {
    Ok(head(path)?.starts_with(magic))
}

fn head(path: &Path) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    File::open(path)
        .and_then(|file| file.take(2048).read_to_end(&mut head))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(head)
}

/// qemu-img's name for the format, if this is a disk: a qcow2, or one with a table or a bare ext4 or XFS.
pub fn format_of(path: &Path) -> Result<Option<&'static str>> {
    let head = head(path)?;
    let has = |at: usize, magic: &[u8]| head.get(at..at + magic.len()) == Some(magic);
    let is_raw = has(510, b"\x55\xaa") || has(1080, b"\x53\xef") || has(0, b"XFSB");
    Ok(if has(0, b"QFI\xfb") { Some("qcow2") } else { is_raw.then_some("raw") })
}

impl Disk {
    pub fn copy_of(image: &Path, dir: &Path) -> Result<Self> {
        let format =
            format_of(image)?.with_context(|| format!("{} is no qcow2 or raw disk", image.display()))?;
        let file = dir.join("disk.raw");
        tool!("qemu-img", "convert", "-f", format, "-O", "raw", image.canonicalize()?, &file).read()?;
        Self::read(file)
    }

    /// An empty disk, with its root mounted at `top`.
    pub fn create(dir: &Path, bytes: u64, top: &Path) -> Result<Self> {
        let file = dir.join("disk.raw");
        File::create(&file)?.set_len(bytes)?;
        tool!("sfdisk", "--quiet", "--no-tell-kernel", &file).feed(LAYOUT)?;
        let disk = Self::read(file)?;
        let [_, _, root] = &disk.partitions[..] else { bail!("sfdisk did not make three partitions") };
        let (offset, length) = (format!("offset={}", root.offset), format!("{}k", root.bytes / 1024));
        tool!("mkfs.ext4", "-qF", "-L", "root", "-E", offset, &disk.file, length).read()?;
        disk.attach(root, "", top)?;
        Self::read(disk.file)
    }

    fn read(file: PathBuf) -> Result<Self> {
        #[derive(Deserialize)]
        struct Row {
            node: String,
            start: u64,
            size: u64,
            uuid: Option<String>,
            name: Option<String>,
        }
        let probe = |number, offset: u64, bytes: u64| {
            let mut blkid =
                tool!("blkid", "--probe", "-o", "export", "-O", offset.to_string(), "-S", bytes.to_string());
            // It fails for a partition that holds no file system.
            let found = blkid.arg(&file).read().unwrap_or_default();
            let tags = found.lines().filter_map(|line| line.split_once('='));
            Partition {
                number,
                offset,
                bytes,
                tags: tags.map(|(tag, value)| (tag.into(), value.into())).collect(),
            }
        };
        let whole = probe(None, 0, file.metadata()?.len());
        if ROOT_KINDS.contains(&whole.tag("TYPE")) {
            return Ok(Self { file, partitions: vec![whole] });
        }
        let table: serde_json::Value = serde_json::from_str(&tool!("sfdisk", "--json", &file).read()?)?;
        let rows = Vec::<Row>::deserialize(&table["partitiontable"]["partitions"])
            .context("the disk has no partitions")?;
        let partition = |row: Row| {
            let number = row.node.rsplit(|c: char| !c.is_ascii_digit()).next().map(String::from);
            let mut partition =
                probe(number, row.start.saturating_mul(SECTOR), row.size.saturating_mul(SECTOR));
            partition.tags.extend(row.uuid.map(|uuid| ("PARTUUID".into(), uuid)));
            partition.tags.extend(row.name.map(|name| ("PARTLABEL".into(), name)));
            partition
        };
        let partitions = rows.into_iter().map(partition).collect();
        Ok(Self { file, partitions })
    }

    fn attach(&self, partition: &Partition, options: &str, at: &Path) -> Result<()> {
        // XFS refuses a UUID that is mounted already, as that of the build host's own image may be.
        let unique = if partition.tag("TYPE") == "xfs" { "nouuid" } else { "" };
        let options =
            format!("loop,offset={},sizelimit={},{unique},{options}", partition.offset, partition.bytes);
        tool!("mount", "-o", options, &self.file, at).read().map(drop)
    }

    /// Mounts the file system that holds an operating system.
    fn mount_root(&self, top: &Path) -> Result<&Partition> {
        let mut seen = Vec::new();
        for partition in &self.partitions {
            let kind = partition.tag("TYPE");
            seen.extend((!kind.is_empty()).then(|| kind.to_owned()));
            let places: &[&str] = if kind == "btrfs" { &["", "subvol=root", "subvol=@"] } else { &[""] };
            for options in places.iter().filter(|_| ROOT_KINDS.contains(&kind)) {
                match self.attach(partition, options, top) {
                    Ok(()) if os::release_file(&Root::open(top)?).is_some() => return Ok(partition),
                    Ok(()) => drop(tool!("umount", top).read()?),
                    Err(error) => seen.push(error.to_string()),
                }
            }
        }
        bail!(
            "found no Linux root on the disk, only: {}. LVM and LUKS are not opened; \
             mount such a disk yourself, and use `muster-image install --root`",
            seen.join(", ")
        )
    }

    /// Mounts the root at `top`, and below it what its fstab takes from this disk.
    pub fn mount(&self, top: &Path) -> Result<()> {
        self.mount_root(top)?;
        let root = Root::open(top)?;
        let mut entries = fstab::entries(&root)?;
        entries.retain(|entry| entry.target.starts_with('/') && entry.target != "/");
        entries.sort_by(|a, b| a.target.cmp(&b.target));
        for entry in entries {
            let Some(partition) = self.partitions.iter().find(|partition| partition.is_named_by(&entry))
            else {
                continue;
            };
            let subvolume = entry.options.split(',').find(|option| option.starts_with("subvol"));
            match self.attach(partition, subvolume.unwrap_or_default(), &root.make_dir(&entry.target)?) {
                Err(_) if partition.tag("TYPE") == "vfat" => {
                    eprintln!("warning: this machine cannot mount the EFI partition, which stays as it is");
                }
                outcome => outcome.with_context(|| format!("cannot mount the image's {}", entry.target))?,
            }
        }
        Ok(())
    }

    pub fn holds(&self, entry: &Entry) -> bool {
        self.partitions.iter().any(|partition| partition.is_named_by(entry))
    }

    /// Gives the new room to the root. `spare` is an empty folder.
    pub fn grow(&mut self, bytes: u64, spare: &Path) -> Result<()> {
        let old = self.file.metadata()?.len();
        ensure!(bytes >= old, "the source disk has {}M and cannot shrink; give a larger --size", old >> 20);
        if bytes == old {
            return Ok(());
        }
        let root = self.mount_root(spare)?;
        tool!("umount", spare).read()?;
        ensure!(
            self.partitions.iter().all(|other| other.offset <= root.offset),
            "the root is not last on the disk, and cannot grow; leave --size out"
        );
        progress(format_args!("growing the disk to {}M", bytes >> 20));
        File::options().write(true).open(&self.file)?.set_len(bytes)?;
        if let Some(number) = &root.number {
            // This also moves the backup of a GPT to the new end.
            tool!("sfdisk", "--quiet", "--no-tell-kernel", "-N", number, &self.file).feed(",+\n")?;
        }
        *self = Self::read(self.file.clone())?;
        let kind = self.mount_root(spare)?.tag("TYPE");
        match kind {
            "xfs" => tool!("xfs_growfs", spare).read(),
            "btrfs" => tool!("btrfs", "filesystem", "resize", "max", spare).read(),
            _ => return grow_ext(spare),
        }?;
        tool!("umount", spare).read().map(drop)
    }

    pub fn export(self, top: &Path, as_qcow2: bool, to: &Path) -> Result<()> {
        progress("writing the disk");
        // Deleted keys must not stay readable in free blocks, which would also swell the file.
        tool!("sync", "--file-system", top).read()?;
        if let Err(error) = tool!("fstrim", top).read() {
            eprintln!("warning: deleted files may stay readable in the disk's free blocks: {error}");
        }
        tool!("umount", "--recursive", top).read()?;
        match as_qcow2 {
            true => tool!("qemu-img", "convert", "-f", "raw", "-O", "qcow2", &self.file, to).read().map(drop),
            false => Ok(fs::rename(self.file, to)?),
        }
    }
}

/// Unmounts it first, since growing a mounted one needs a capability that containers often lack.
fn grow_ext(mounted: &Path) -> Result<()> {
    let device = tool!("findmnt", "-no", "SOURCE", "--mountpoint", mounted).read()?;
    let _keeps_the_loop_device = File::open(&device)?;
    tool!("umount", mounted).read()?;
    let checked = tool!("e2fsck", "-fp", &device).output().context("cannot run e2fsck, of e2fsprogs")?;
    // 1 means that it repaired something.
    ensure!(
        matches!(checked.status.code(), Some(0 | 1)),
        "e2fsck cannot pass the root: {}",
        String::from_utf8_lossy(&[checked.stdout, checked.stderr].concat())
    );
    tool!("resize2fs", &device).read().map(drop)
}
