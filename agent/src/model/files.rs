//! File work that a distribution names and the loop carries out.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One idempotent change. It has no `Debug`, since the content may be a key.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub enum FileChange {
    Directory { path: PathBuf, mode: u32 },
    Write { path: PathBuf, content: String, mode: u32 },
    Link { path: PathBuf, target: PathBuf },
    Remove { path: PathBuf },
}

impl FileChange {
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
    /// Volumes get mounted below it.
    pub holds_mounts: bool,
}

impl StateDirectory {
    pub fn new(path: &str, entries: &[&str]) -> Self {
        Self { path: path.into(), entries: entries.iter().map(PathBuf::from).collect(), holds_mounts: false }
    }
}
