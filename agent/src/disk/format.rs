//! The one file that formats. A mark comes first and goes last, so after a power cut the disk is known as begun.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::blank::MIB;
use super::survey::{Content, Disk};
use super::{LABEL, PARTITION_TYPE, TOOL_TIME, settle};
use crate::host::Host;

/// Within one sector, which a disk writes whole or not at all.
const MARK: &[u8] = b"Muster is formatting this state disk, version 1\n";
/// Between the partition table and the partition.
const MARK_AT: u64 = 512 << 10;
/// `int 0x18`, and a halt. A BIOS runs the first sector of a disk that has a table, and this sends it on to the network.
const TRY_NEXT_DEVICE: [u8; 5] = [0xcd, 0x18, 0xf4, 0xeb, 0xfd];
const TIME_TO_FORMAT: Duration = Duration::from_secs(1800);

pub fn is_begun(disk: &File) -> io::Result<bool> {
    let mut found = [0; MARK.len()];
    disk.read_exact_at(&mut found, MARK_AT).map(|()| found == MARK)
}

/// Whether an ext4 with Muster's label is where its partition begins, whatever the table says.
pub fn has_file_system(disk: &File) -> io::Result<bool> {
    let mut superblock = [0; 136];
    disk.read_exact_at(&mut superblock, MIB + 1024)?;
    Ok(superblock[56..].starts_with(&[0x53, 0xef]) && superblock[120..].starts_with(LABEL.as_bytes()))
}

fn write_mark(disk: &File, mark: &[u8]) -> io::Result<()> {
    disk.write_all_at(mark, MARK_AT).and_then(|()| disk.sync_all())
}

/// Gives the partition.
pub async fn format(host: &Host, disk: &Disk) -> io::Result<String> {
    let _lock = host.lock_disks().await?;
    let file = disk.open_alone(host, true)?;
    // Once more, now that nothing else can claim it.
    let is_as_seen = match disk.content {
        Content::Blank => disk.first_data(&file, false).await?.is_none(),
        Content::Unfinished => is_begun(&file)?,
        _ => false,
    };
    if !is_as_seen {
        return Err(io::Error::other(format!("{} is no longer blank", disk.device)));
    }
    write_mark(&file, MARK)?;
    // sfdisk keeps it, unless it is given `--wipe always`.
    file.write_all_at(&TRY_NEXT_DEVICE, 0).and_then(|()| file.sync_all())?;
    drop(file);
    settle(host).await;

    let table = format!("label: gpt\nstart=1MiB, type={PARTITION_TYPE}, name={LABEL}");
    let partition_disk = r#"echo "$1" | sfdisk --quiet --lock --wipe-partitions always "$2""#;
    host.system.run("sh", &["-c", partition_disk, "sh", &table, &disk.device], TOOL_TIME).await?;
    settle(host).await;
    let partition = format!(
        "{}{}1",
        disk.device,
        if disk.device.ends_with(|c: char| c.is_ascii_digit()) { "p" } else { "" }
    );
    host.system
        .run("mkfs.ext4", &["-qF", "-L", LABEL, "-E", "nodiscard", &partition], TIME_TO_FORMAT)
        .await?;
    write_mark(&disk.open_alone(host, true)?, &[0; MARK.len()])?;
    settle(host).await;
    Ok(partition)
}
