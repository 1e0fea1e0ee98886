//! The agent's files for a node that runs: the way back from a change, a pause, and the history.

use std::io;
use std::path::Path;

use super::Host;
use super::store::Staged;
use crate::model::{Entry, FileChange, History, Pause};

const ROLLBACK: &str = "/var/lib/muster/rollback.json";
pub const PAUSE: &str = "/var/lib/muster/pause.json";
const HISTORY: &str = "/var/lib/muster/history.json";

impl Host {
    /// Keeps what would undo these changes, and what is `also` to be done then.
    pub(crate) fn save_rollback(&self, changes: &[FileChange], also: &[FileChange]) -> io::Result<()> {
        let undo = |path: &Path| match self.read(path)?.map(String::from_utf8) {
            None => Ok(FileChange::Remove { path: path.into() }),
            Some(Ok(text)) => Ok(FileChange::write(path, text, self.mode_of(path).unwrap_or(0o600))),
            Some(Err(_)) => {
                Err(io::Error::other(format!("{} is not UTF-8; save it as that", path.display())))
            }
        };
        let undone =
            changes.iter().rev().filter_map(FileChange::file).map(undo).collect::<io::Result<Vec<_>>>()?;
        self.store(ROLLBACK, &Staged { changes: [&undone, also].concat() })?;
        self.rollback()?.map(drop).ok_or_else(|| io::Error::other(format!("{ROLLBACK} cannot be read back")))
    }

    pub(crate) fn rollback(&self) -> io::Result<Option<Vec<FileChange>>> {
        Ok(self.load::<Staged>(ROLLBACK)?.map(|staged| staged.changes))
    }

    pub(crate) fn forget_rollback(&self) -> io::Result<()> {
        self.remove(ROLLBACK)
    }

    /// Unless it has run out. One that cannot be read still holds.
    pub(crate) fn pause(&self) -> Option<Pause> {
        let pause = self.load_own(PAUSE).unwrap_or(Some(Pause { until: None }));
        pause.filter(|pause| pause.until.is_none_or(|until| self.system.now().as_secs() < until))
    }

    pub(crate) fn save_pause(&self, pause: Option<Pause>) -> io::Result<()> {
        pause.map_or_else(|| self.remove(PAUSE), |pause| self.store_own(PAUSE, &pause))
    }

    pub(crate) fn history(&self) -> io::Result<History> {
        Ok(self.load_own(HISTORY)?.unwrap_or_default())
    }

    /// The caller holds the lock of passes.
    pub(crate) fn add_to_history(&self, entry: Entry) -> io::Result<History> {
        let mut history = self.history()?;
        if history.add(entry) {
            self.store_own(HISTORY, &history)?;
        }
        Ok(history)
    }
}
