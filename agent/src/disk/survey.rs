//! What each disk is, and what it holds. No disk is written to, and one that is not local is never opened.

use std::fmt;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wildmatch::WildMatch;

use super::blank::{MIB, first_data};
use super::{LABEL, PARTITION_TYPE, TOOL_TIME, format};
use crate::host::Host;
use crate::model::StateDisk;

const LEAST_BYTES: u64 = 1 << 30;
/// Any other, such as nbd, rbd or drbd, may be shared.
const LOCAL_NAMES: [&str; 5] = ["sd", "vd", "xvd", "nvme", "mmcblk"];
/// A RAID controller's and a hypervisor's disks may name none.
const LOCAL_TRANSPORTS: [&str; 8] = ["", "ata", "sata", "sas", "spi", "nvme", "virtio", "mmc"];
/// Where lsblk, wipefs and sfdisk have their lists.
const DEVICES: &str = "/blockdevices";
const SIGNATURES: &str = "/signatures";
const PARTITIONS: &str = "/partitiontable/partitions";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Disk {
    pub device: String,
    /// Its paths under `/dev/disk/by-id`.
    pub ids: Vec<String>,
    pub bytes: u64,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase", tag = "kind", content = "detail")]
pub enum Content {
    #[display("is blank")]
    Blank,
    /// It was not read, since it is not wanted.
    #[display("has no signature")]
    Unmarked,
    #[display("is one that Muster began to format")]
    Unfinished,
    /// The partitions of Muster's type.
    #[display("is Muster's")]
    Own(Vec<String>),
    Refused(String),
    /// Refused, though it has Muster's label. No other is formatted in its place.
    #[display("may be Muster's, but {_0}")]
    Doubtful(String),
    #[display("cannot be read: {_0}")]
    Unreadable(String),
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.device, self.content)
    }
}

impl Disk {
    pub fn fits(&self, wanted: &StateDisk) -> bool {
        match wanted {
            StateDisk::Blank => true,
            StateDisk::Named(pattern) => self.ids.iter().any(|id| WildMatch::new(pattern).matches(id)),
        }
    }

    /// Fails while it or one of its partitions is mounted, or is part of a RAID, a volume group or a multipath.
    pub(super) fn open_alone(&self, host: &Host, to_write: bool) -> io::Result<File> {
        OpenOptions::new()
            .read(true)
            .write(to_write)
            .custom_flags(nix::libc::O_EXCL)
            .open(host.path(&self.device))
    }

    /// Where it has data, among the bytes that it must not have in order to be formatted.
    pub(super) async fn first_data(&self, file: &File, is_begun: bool) -> io::Result<Option<u64>> {
        // Muster's own mark and partition table are in the first and the last MiB.
        let (file, span) = (file.try_clone()?, if is_begun { MIB..self.bytes - MIB } else { 0..self.bytes });
        let read = tokio::task::spawn_blocking(move || first_data(&file, span));
        tokio::time::timeout(TOOL_TIME, read).await??
    }
}

/// A line of lsblk.
#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    size: u64,
    tran: Option<String>,
    wwn: Option<String>,
    rm: bool,
    ro: bool,
}

#[derive(Deserialize)]
struct Signature {
    #[serde(rename = "type")]
    kind: String,
    label: Option<String>,
}

#[derive(Deserialize)]
struct Partition {
    node: String,
    #[serde(rename = "type")]
    kind: String,
}

pub async fn survey(host: &Host, wanted: &StateDisk) -> io::Result<Vec<Disk>> {
    let _lock = host.lock_disks().await?;
    let columns = ["--json", "--bytes", "--nodeps", "--output", "NAME,TYPE,SIZE,TRAN,WWN,RM,RO"];
    let mut listed: Vec<Listed> = list(host, "lsblk", &columns, DEVICES).await?;
    listed.retain(|disk| disk.kind == "disk" && disk.size > 0);
    let (links, mut disks) = (host.list("/dev/disk/by-id")?, Vec::new());
    for one in &listed {
        let leads_here = |link: &&std::path::PathBuf| {
            host.path(link).read_link().is_ok_and(|target| target.ends_with(&one.name))
        };
        let ids = links.iter().filter(leads_here).map(|link| link.display().to_string()).collect();
        let mut disk =
            Disk { device: format!("/dev/{}", one.name), ids, bytes: one.size, content: Content::Unmarked };
        disk.content = match objection(host, one, &listed) {
            Some(why) if has_named_partition(host, &one.name) => Content::Doubtful(why),
            Some(why) => Content::Refused(why),
            None => signed_content(host, &disk).await.unwrap_or_else(unreadable),
        };
        disks.push(disk);
    }
    if !disks.iter().any(|disk| matches!(disk.content, Content::Own(_)) && disk.fits(wanted)) {
        for disk in disks.iter_mut().filter(|disk| disk.content == Content::Unmarked && disk.fits(wanted)) {
            disk.content = read_content(host, disk, false).await.unwrap_or_else(unreadable);
        }
    }
    Ok(disks)
}

fn unreadable(error: io::Error) -> Content {
    match error.kind() {
        io::ErrorKind::ResourceBusy => Content::Refused("is in use".to_owned()),
        _ => Content::Unreadable(error.to_string()),
    }
}

/// As the kernel has read it, so that the disk need not be opened.
fn has_named_partition(host: &Host, disk: &str) -> bool {
    let entries = host.list(format!("/sys/block/{disk}")).unwrap_or_default();
    let mut events = entries.iter().filter_map(|entry| host.read_value(entry.join("uevent")));
    events.any(|event| event.lines().any(|line| line.strip_prefix("PARTNAME=") == Some(LABEL)))
}

/// Whatever it holds.
fn objection(host: &Host, disk: &Listed, all: &[Listed]) -> Option<String> {
    let controller = format!("/sys/block/{}/device", disk.name);
    // With native multipath, an NVMe disk's controllers are one level down.
    let controllers = host.list(&controller).unwrap_or_default().into_iter().chain([controller.into()]);
    let fabric = controllers
        .filter_map(|path| host.read_value(path.join("transport")))
        .find(|transport| transport != "pcie");
    let transport =
        fabric.filter(|_| disk.name.starts_with("nvme")).or(disk.tran.clone()).unwrap_or_default();
    let has_twin =
        all.iter().any(|other| other.name != disk.name && other.wwn.is_some() && other.wwn == disk.wwn);
    Some(match () {
        () if !LOCAL_NAMES.iter().any(|start| disk.name.starts_with(start)) => "is no local disk".to_owned(),
        () if !LOCAL_TRANSPORTS.contains(&transport.as_str()) => {
            format!("is attached by {transport}, and may be another's")
        }
        () if has_twin => "is one of several paths to a disk".to_owned(),
        () if disk.rm || disk.ro => "is removable or read-only".to_owned(),
        () if disk.size < LEAST_BYTES => "is smaller than 1 GiB".to_owned(),
        () => return None,
    })
}

/// As far as signatures and the partition table tell.
async fn signed_content(host: &Host, disk: &Disk) -> io::Result<Content> {
    let file = File::open(host.path(&disk.device))?;
    let (is_begun, was_formatted) = (format::is_begun(&file)?, format::has_file_system(&file)?);
    let refused = |why: String| if was_formatted { Content::Doubtful(why) } else { Content::Refused(why) };
    let found = signatures(host, &disk.device).await?;
    let others = found
        .iter()
        .filter(|it| !["gpt", "PMBR"].contains(&it.kind.as_str()))
        .map(|it| &it.kind)
        .unique()
        .join(" and ");
    if !others.is_empty() {
        return Ok(refused(format!("holds {others}")));
    }
    // A table that a power cut has torn lacks one of the two, and the kernel reads no partition from it.
    let has_table = ["gpt", "PMBR"].iter().all(|kind| found.iter().any(|it| it.kind == *kind));
    let partitions: Vec<Partition> = if has_table {
        list(host, "sfdisk", &["--json", &disk.device], PARTITIONS).await?
    } else {
        Vec::new()
    };
    let own = partitions
        .iter()
        .filter(|it| it.kind.eq_ignore_ascii_case(PARTITION_TYPE))
        .map(|it| it.node.clone())
        .collect_vec();
    Ok(match (is_begun, &partitions[..], &own[..]) {
        (true, [], _) => read_content(host, disk, true).await?,
        (true, [_], [partition]) => {
            let is_ours = |it: &Signature| it.kind == "ext4" && it.label.as_deref() == Some(LABEL);
            let is_untouched = signatures(host, partition).await?.iter().all(is_ours);
            if is_untouched {
                Content::Unfinished
            } else {
                Content::Refused("was taken over while it was formatted".to_owned())
            }
        }
        (false, _, [_, ..]) => Content::Own(own),
        (false, ..) if was_formatted && !has_table => refused("its partition table is damaged".to_owned()),
        (false, ..) if found.is_empty() => Content::Unmarked,
        _ => Content::Refused("holds a partition table that is not Muster's".to_owned()),
    })
}

async fn read_content(host: &Host, disk: &Disk, is_begun: bool) -> io::Result<Content> {
    Ok(match disk.first_data(&disk.open_alone(host, false)?, is_begun).await? {
        Some(offset) => Content::Refused(format!("holds data, at byte {offset}")),
        None if is_begun => Content::Unfinished,
        None => Content::Blank,
    })
}

/// Without an option, wipefs only lists.
async fn signatures(host: &Host, device: &str) -> io::Result<Vec<Signature>> {
    list(host, "wipefs", &["--no-act", "--json", device], SIGNATURES).await
}

/// The list at `pointer` in a tool's JSON. Some versions print nothing for an empty one.
async fn list<T: DeserializeOwned>(
    host: &Host,
    tool: &str,
    arguments: &[&str],
    pointer: &str,
) -> io::Result<Vec<T>> {
    list_in(&host.system.run(tool, arguments, TOOL_TIME).await?, pointer)
}

fn list_in<T: DeserializeOwned>(text: &str, pointer: &str) -> io::Result<Vec<T>> {
    let whole: Value = if text.trim().is_empty() { Value::Null } else { serde_json::from_str(text)? };
    Ok(whole.pointer(pointer).map(Vec::deserialize).transpose()?.unwrap_or_default())
}

/// Reads the text as each tool's output. Gives the name and size of each disk that would be opened.
#[cfg(feature = "fuzzing")]
pub fn disks_to_open(host: &Host, text: &str) -> io::Result<Vec<(String, u64)>> {
    list_in::<Signature>(text, SIGNATURES)?;
    list_in::<Partition>(text, PARTITIONS)?;
    let listed: Vec<Listed> = list_in(text, DEVICES)?;
    let opened = listed.iter().filter(|disk| objection(host, disk, &listed).is_none());
    Ok(opened.map(|disk| (disk.name.clone(), disk.size)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn an_unread_disk_is_known_by_its_partitions_name() {
        let test = TestHost::new();
        test.put("/sys/block/sda/sda1/uevent", "MAJOR=8\nPARTNAME=muster-state\n");
        test.put("/sys/block/sdb/sdb1/uevent", "MAJOR=8\nPARTNAME=muster-state-of-mine\n");
        assert_eq!(
            ["sda", "sdb", "sdc"].map(|disk| has_named_partition(&test.host, disk)),
            [true, false, false]
        );
    }

    #[test]
    fn a_disk_that_may_be_shared_or_taken_away_is_refused_unread() {
        let test = TestHost::new();
        test.put("/sys/block/nvme0n1/device/transport", "pcie\n");
        test.put("/sys/block/nvme1n1/device/transport", "tcp\n");
        test.put("/sys/block/nvme2n1/device/nvme2/transport", "rdma\n");
        let rows = [
            (json!({"name": "sda", "tran": "sata", "wwn": "1"}), ""),
            (json!({"name": "vda"}), ""),
            (json!({"name": "nvme0n1", "tran": "nvme"}), ""),
            (json!({"name": "nvme1n1", "tran": "nvme"}), "attached by tcp"),
            (json!({"name": "nvme2n1"}), "attached by rdma"),
            (json!({"name": "sdb", "tran": "iscsi"}), "attached by iscsi"),
            (json!({"name": "sdc", "tran": "usb"}), "attached by usb"),
            (json!({"name": "sdd", "tran": "sas", "wwn": "2"}), "several paths"),
            (json!({"name": "sde", "tran": "sas", "wwn": "2"}), "several paths"),
            (json!({"name": "sdf", "rm": true}), "removable"),
            (json!({"name": "sdg", "size": 512}), "smaller"),
            (json!({"name": "rbd0"}), "no local disk"),
        ];
        let listed = |row: &Value| {
            let mut whole = json!({"type": "disk", "size": 1_u64 << 40, "rm": false, "ro": false});
            json_patch::merge(&mut whole, row);
            serde_json::from_value::<Listed>(whole).unwrap()
        };
        let all = rows.iter().map(|(row, _)| listed(row)).collect_vec();
        for (disk, (_, words)) in all.iter().zip(rows) {
            let said = objection(&test.host, disk, &all).unwrap_or_default();
            assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{}: {said}", disk.name);
        }
    }
}
