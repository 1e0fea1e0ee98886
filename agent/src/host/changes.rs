//! Notices new and changed files. It looks instead of using inotify, since the files, and the
//! directories and mounts that hold them, may not exist yet.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use super::Host;

const PERIOD: Duration = Duration::from_millis(400);
/// Lets a writer that truncates and then fills a file finish.
const SETTLE: Duration = Duration::from_millis(100);

type Stamp = (PathBuf, u64, u64, i64, i64);

/// Files, and the entries of directories, as they were at one moment.
#[derive(Clone, Debug)]
pub struct Snapshot {
    host: Host,
    paths: Vec<PathBuf>,
    stamps: Vec<Stamp>,
}

impl Snapshot {
    pub fn take(host: &Host, paths: Vec<PathBuf>) -> Self {
        let mut snapshot = Self { host: host.clone(), paths, stamps: Vec::new() };
        snapshot.stamps = snapshot.look();
        snapshot
    }

    /// Ends once something differs from that moment, or cannot be looked at any more.
    pub async fn changed(&self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let earlier = self.clone();
            if self.host.unless_hung(move || earlier.look() == earlier.stamps).await != Some(true) {
                return tokio::time::sleep(SETTLE).await;
            }
            self.host.system.activity().await;
        }
    }

    fn look(&self) -> Vec<Stamp> {
        let entries = self.paths.iter().flat_map(|path| self.host.list(path).unwrap_or_default());
        let stamp = |path: PathBuf| {
            let meta = self.host.path(&path).metadata().ok()?;
            Some((path, meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec()))
        };
        self.paths.iter().cloned().chain(entries).filter_map(stamp).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;
    use crate::testing::TestHost;

    #[tokio::test(start_paused = true)]
    async fn a_file_in_a_new_directory_and_an_edit_are_noticed_within_a_second() {
        let test = TestHost::new();
        for content in ["new", "edited"] {
            let snapshot = Snapshot::take(&test.host, vec!["/etc/muster/config.d".into()]);
            assert!(timeout(Duration::from_secs(5), snapshot.changed()).await.is_err());
            test.put("/etc/muster/config.d/a.yaml", content);
            timeout(Duration::from_secs(1), snapshot.changed()).await.unwrap();
        }
    }
}
