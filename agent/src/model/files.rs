//! File work that a distribution names and the loop carries out.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// One idempotent change. It has no `Debug`, since the content may be a key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum FileChange {
    Directory { path: PathBuf, mode: u32 },
    Write { path: PathBuf, content: String, mode: u32 },
    Link { path: PathBuf, target: PathBuf },
    Remove { path: PathBuf },
    Sysctl { name: String, value: String },
}

impl FileChange {
    /// The file that it writes or removes.
    pub(crate) fn file(&self) -> Option<&Path> {
        if let Self::Write { path, .. } | Self::Remove { path } = self { Some(path) } else { None }
    }
    pub fn write(path: impl Into<PathBuf>, content: impl Into<String>, mode: u32) -> Self {
        Self::Write { path: path.into(), content: content.into(), mode }
    }
}

/// A directory from which a reset deletes some entries. It may itself be a mount or a symlink.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StateDirectory {
    pub path: PathBuf,
    /// Relative to `path`.
    pub entries: Vec<PathBuf>,
    pub mounts: Mounts,
}

/// What a reset unmounts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mounts {
    None,
    /// All that is below the directory.
    Below,
    /// The entries themselves, and no other.
    Entries,
    /// All that is below the entries. A mount on an entry, or anywhere else, is the site's own.
    BelowEntries,
}

impl StateDirectory {
    pub fn new(path: impl Into<PathBuf>, entries: &[&str]) -> Self {
        Self::of(path, entries.iter().map(PathBuf::from).collect())
    }

    pub fn of(path: impl Into<PathBuf>, entries: Vec<PathBuf>) -> Self {
        Self { path: path.into(), entries, mounts: Mounts::None }
    }

    #[must_use]
    pub fn holding_mounts(self) -> Self {
        Self { mounts: Mounts::Below, ..self }
    }

    #[must_use]
    pub fn of_mounts(self) -> Self {
        Self { mounts: Mounts::Entries, ..self }
    }
}
