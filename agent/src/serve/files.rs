//! Reads files, and notices when any that was asked for comes, changes or goes.

use std::cell::RefCell;
use std::io;
use std::path::Path;

use futures_util::future::select_all;

use crate::host::Host;
use crate::host::changes::Snapshot;

pub struct Files {
    host: Host,
    asked_for: RefCell<Vec<Snapshot>>,
}

impl Files {
    pub fn new(host: &Host) -> Self {
        Self { host: host.clone(), asked_for: RefCell::default() }
    }

    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        // Before the read, so that no edit falls between the two.
        self.asked_for.borrow_mut().push(Snapshot::take(&self.host, vec![path.to_owned()]));
        // A pipe would block every request.
        if self.host.path(path).metadata().is_ok_and(|meta| !meta.is_file()) {
            return Err(io::Error::other(format!("cannot read {}: not a regular file", path.display())));
        }
        self.host.read(path)
    }

    /// `key` is the setting that names the file.
    pub fn require(&self, key: &str, path: &Path) -> Result<Vec<u8>, String> {
        let bytes = self.read(path).map_err(|error| format!("{key}: {error}"))?;
        bytes.ok_or_else(|| format!("{key}: there is no file {}", path.display()))
    }

    pub async fn changed(self) {
        let snapshots = self.asked_for.into_inner();
        if snapshots.is_empty() {
            return std::future::pending().await;
        }
        select_all(snapshots.iter().map(|snapshot| Box::pin(snapshot.changed()))).await;
    }
}
