//! The agent's own files: the record, the files of a join that is under way, and the status.

use std::io::{self, ErrorKind};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Host;
use crate::model::{CaBundle, Endpoint, FileChange, Identity, Likeness, Phase, Record, Status, timestamp};

pub const DIRECTORY: &str = "/var/lib/muster";
pub const RECORD: &str = "/var/lib/muster/record.json";
/// Whose the credentials on disk are, for the day when the record is lost.
const OWNER: &str = "/var/lib/muster/owner.json";
/// Holds the new key, so that a node killed during its reset still has credentials.
const STAGED: &str = "/var/lib/muster/staged.json";
const LEARNT: &str = "/var/lib/muster/balancer.json";
pub const STATUS: &str = "/run/muster/status.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Staged {
    pub changes: Vec<FileChange>,
}

#[derive(Serialize, Deserialize)]
struct Owner {
    identity: Identity,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    outclaimed: bool,
}

/// So that a clone does not take it for its own.
#[derive(Serialize, Deserialize)]
struct Owned<T> {
    identity: Identity,
    #[serde(flatten)]
    content: T,
}

/// The service writes it anew every 5 s.
const STALE_AFTER: Duration = Duration::from_secs(15);

#[derive(Serialize, Deserialize)]
struct StampedStatus {
    #[serde(flatten)]
    status: Status,
    #[serde(default)]
    updated: String,
    /// The same moment in seconds since the boot, which no change of the clock moves.
    uptime: Option<u64>,
}

/// What the status file says, and whether that can be believed.
pub(crate) enum StoredStatus {
    Absent,
    /// There is a file, which could not be written.
    Damaged,
    Fresh(Status, Duration),
    /// An agent that gave it no time wrote it, or has not written it for this long.
    Stale(Status, Option<Duration>),
}

/// The API servers that the local balancer has learnt of, and whose they are.
#[derive(Serialize, Deserialize)]
pub struct Learnt {
    pub ca: CaBundle,
    pub servers: Vec<Endpoint>,
}

impl Host {
    pub fn learnt(&self) -> io::Result<Option<Learnt>> {
        self.load(LEARNT)
    }

    pub fn save_learnt(&self, learnt: &Learnt) -> io::Result<()> {
        self.store(LEARNT, learnt)
    }

    /// A damaged record counts as none: the node is then judged as one that Muster did not join. Credentials
    /// that were known to be another machine's still count as that.
    pub fn record(&self) -> io::Result<Option<Record>> {
        if let Some(record) = self.load(RECORD)? {
            return Ok(Some(record));
        }
        let is_other = |owner: &Owner| owner.outclaimed || !self.is_own(&owner.identity);
        let owner = self.load(OWNER)?.filter(is_other);
        Ok(owner.map(|Owner { identity, outclaimed }| Record { identity, outclaimed, ..Record::default() }))
    }

    pub fn save_record(&self, record: &Record) -> io::Result<()> {
        self.store(RECORD, record)?;
        // Until a reset is done, the old credentials are still there.
        if record.phase() == Phase::Resetting && self.exists(OWNER)? {
            return Ok(());
        }
        self.store(OWNER, &Owner { identity: record.identity.clone(), outclaimed: record.outclaimed })
    }

    pub fn staged(&self) -> io::Result<Option<Vec<FileChange>>> {
        Ok(self.load::<Staged>(STAGED)?.map(|staged| staged.changes))
    }

    pub fn stage(&self, changes: Vec<FileChange>) -> io::Result<()> {
        self.store(STAGED, &Staged { changes })
    }

    pub fn unstage(&self) -> io::Result<()> {
        self.remove(STAGED)
    }

    pub fn apply(&self, changes: &[FileChange]) -> io::Result<()> {
        changes.iter().try_for_each(|change| match change {
            FileChange::Directory { path, mode } => self.create_directory(path, *mode),
            FileChange::Write { path, content, mode } => self.write(path, content, *mode),
            FileChange::Link { path, target } => self.link(path, target),
            FileChange::Remove { path } => self.remove(path),
            FileChange::Sysctl { name, value } => self.set_sysctl(name, value),
        })
    }

    pub fn status(&self) -> Option<Status> {
        serde_json::from_slice(&self.read(STATUS).ok()??).ok()
    }

    pub(crate) fn stored_status(&self) -> StoredStatus {
        let Ok(Some(bytes)) = self.read(STATUS) else { return StoredStatus::Absent };
        let Ok(StampedStatus { status, uptime: then, .. }) = serde_json::from_slice(&bytes) else {
            return StoredStatus::Damaged;
        };
        match then.and_then(|then| self.system.uptime().checked_sub(Duration::from_secs(then))) {
            Some(age) if age <= STALE_AFTER => StoredStatus::Fresh(status, age),
            age => StoredStatus::Stale(status, age),
        }
    }

    pub fn save_status(&self, status: &Status) -> io::Result<()> {
        let updated = timestamp(self.system.now().as_secs());
        let stamped =
            StampedStatus { status: status.clone(), updated, uptime: Some(self.system.uptime().as_secs()) };
        // Emptying a file takes no room, and an old status must not stand in for one that was lost.
        self.write(STATUS, serde_json::to_string_pretty(&stamped)? + "\n", 0o644)
            .inspect_err(|_| drop(std::fs::File::create(self.path(STATUS))))
    }

    pub(crate) fn is_own(&self, writer: &Identity) -> bool {
        writer.compare(&self.identity()) != Likeness::Different
    }

    pub(crate) fn load_own<T: DeserializeOwned>(&self, path: &str) -> io::Result<Option<T>> {
        Ok(self.load::<Owned<T>>(path)?.filter(|file| self.is_own(&file.identity)).map(|file| file.content))
    }

    pub(crate) fn store_own(&self, path: &str, content: &impl Serialize) -> io::Result<()> {
        self.store(path, &Owned { identity: self.identity(), content })
    }

    pub(super) fn load<T: DeserializeOwned>(&self, path: &str) -> io::Result<Option<T>> {
        let Some(bytes) = self.read(path)? else { return Ok(None) };
        if let Ok(Versioned::<serde_json::Value> { version, .. }) = serde_json::from_slice(&bytes)
            && version > VERSION
        {
            let message = format!("{path} has format {version}, from a newer muster-agent; upgrade this one");
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        Ok(serde_json::from_slice::<Versioned<T>>(&bytes).ok().map(|file| file.content))
    }

    pub(super) fn store(&self, path: &str, content: &impl Serialize) -> io::Result<()> {
        self.create_directory(DIRECTORY, 0o700)?;
        let json = serde_json::to_string_pretty(&Versioned { version: VERSION, content })?;
        self.write(path, json + "\n", 0o600)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::decide::gate;
    use crate::model::{Datastore, Repair};
    use crate::testing::TestHost;

    const UUID: &str = "/sys/class/dmi/id/product_uuid";

    #[test]
    fn a_record_of_format_1_opens_whole() {
        let stored = include_str!("../../tests/formats/record-1.json");
        let test = TestHost::new();
        test.put(RECORD, stored);
        test.host.save_record(&test.host.record().unwrap().unwrap()).unwrap();
        let saved: Value = serde_json::from_slice(&test.host.read(RECORD).unwrap().unwrap()).unwrap();
        for (key, value) in serde_json::from_str::<Value>(stored).unwrap().as_object().unwrap() {
            assert_eq!(&saved[key], value, "{key}");
        }
    }

    #[test]
    fn a_clone_knows_itself_even_if_the_record_is_damaged() {
        let test = TestHost::new();
        test.put(UUID, "6c1a7b52-94e3-4d08-b5f1-525400770001");
        let record = Record { identity: test.host.identity(), ..Record::default() };
        test.host.save_record(&record).unwrap();
        test.put(RECORD, "{");
        assert_eq!(test.host.record().unwrap(), None);
        test.put(UUID, "6c1a7b52-94e3-4d08-b5f1-525400770002");
        assert_eq!(test.host.record().unwrap(), Some(record));
    }

    #[test]
    fn the_gate_stays_shut_on_anothers_credentials_if_the_record_is_lost_later() {
        let is_shut = |test: &TestHost| {
            test.put(RECORD, "{");
            let record = test.host.record().unwrap();
            record.is_some_and(|record| gate(&record, &test.host.identity(), &Datastore::Absent).is_some())
        };
        for is_clone in [true, false] {
            let test = TestHost::new();
            let own = || Record { identity: test.host.identity(), ..Record::default() };
            test.put(UUID, "6c1a7b52-94e3-4d08-b5f1-525400770001");
            test.host.save_record(&if is_clone { own() } else { own().displace() }).unwrap();
            if is_clone {
                test.put(UUID, "6c1a7b52-94e3-4d08-b5f1-525400770002");
            }
            assert!(is_shut(&test), "before its reset; a clone: {is_clone}");
            let resetting = own().begin_join(Repair::Reset, false);
            test.host.save_record(&resetting).unwrap();
            assert!(is_shut(&test), "in its reset; a clone: {is_clone}");
            test.host.save_record(&resetting.finish_reset()).unwrap();
            assert!(!is_shut(&test), "after its reset; a clone: {is_clone}");
        }
    }

    #[test]
    fn staged_files_of_format_1_are_applied() {
        let test = TestHost::new();
        test.put(STAGED, include_str!("../../tests/formats/staged-1.json"));
        test.put("/a/old", "");
        test.host.apply(&test.host.staged().unwrap().unwrap()).unwrap();
        assert_eq!(test.host.read_value("/a/current").unwrap(), "text");
        assert!(!test.host.exists("/a/old").unwrap());
    }

    #[test]
    fn a_newer_record_is_refused_and_a_damaged_one_is_none() {
        let test = TestHost::new();
        test.put(RECORD, r#"{"version": 2, "name": {}}"#);
        assert!(test.host.record().unwrap_err().to_string().contains("newer"));
        test.put(RECORD, r#"{"version": 1, "na"#);
        assert_eq!(test.host.record().unwrap(), None);
    }
}
