//! What Muster owns on a node, and the changes that bring a host to it.

use std::io;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::host::Host;
use crate::model::{FileChange, yaml};

pub(crate) type Keys = Map<String, Value>;

#[derive(Default)]
pub(crate) struct NodeSpec {
    pub files: Vec<ManagedFile>,
}

/// A file as keys, so that it can be shared with people and other tools. Without keys it is absent.
pub(crate) struct ManagedFile {
    pub path: PathBuf,
    pub mode: u32,
    pub format: Format,
    pub keys: Keys,
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub read: fn(&[u8]) -> io::Result<Keys>,
    /// Gets the old content too, for what is in it besides the keys.
    pub write: fn(&Keys, &[u8]) -> io::Result<String>,
}

/// How it is known what was applied before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Baseline {
    Recorded,
    /// From today's settings, which may hold what was never applied. Only values that match it are changed.
    Guessed,
}

pub(crate) const YAML: Format = Format {
    read: |bytes| Ok(yaml::parse::<Option<Keys>>(bytes).map_err(io::Error::other)?.unwrap_or_default()),
    write: |keys, _| super::to_yaml(keys),
};

impl NodeSpec {
    /// Sets every key, and drops any other.
    pub fn install(&self, host: &Host) -> io::Result<Vec<FileChange>> {
        let write = |file: &ManagedFile| file.change(&file.keys, &host.read(&file.path)?.unwrap_or_default());
        self.files.iter().map(write).collect()
    }

    /// Without the files that these changes write whole.
    pub fn except(mut self, changes: &[FileChange]) -> Self {
        for change in changes {
            self.files.retain(|file| !matches!(change, FileChange::Write { path, .. } if *path == file.path));
        }
        self
    }

    /// Changes only the keys that differ from `applied`, so whatever others have changed since stays.
    pub fn update(&self, host: &Host, applied: &Self, baseline: Baseline) -> io::Result<Vec<FileChange>> {
        let (mut changes, none) = (Vec::new(), Keys::new());
        for file in &self.files {
            let before =
                applied.files.iter().find(|old| old.path == file.path).map_or(&none, |old| &old.keys);
            if *before == file.keys {
                continue;
            }
            let named = |error| io::Error::other(format!("{}: {error}", file.path.display()));
            let old = host.read(&file.path)?.unwrap_or_default();
            let on_disk = (file.format.read)(&old).map_err(named)?;
            let mut keys = if file.keys.is_empty() { Keys::new() } else { on_disk.clone() };
            merge(&mut keys, before, &file.keys, baseline);
            if keys != on_disk {
                changes.push(file.change(&keys, &old).map_err(named)?);
            }
        }
        Ok(changes)
    }
}

impl ManagedFile {
    fn change(&self, keys: &Keys, old: &[u8]) -> io::Result<FileChange> {
        Ok(match keys.is_empty() {
            true => FileChange::Remove { path: self.path.clone() },
            false => FileChange::write(&self.path, (self.format.write)(keys, old)?, self.mode),
        })
    }
}

fn merge(on_disk: &mut Keys, before: &Keys, wanted: &Keys, baseline: Baseline) {
    on_disk.retain(|key, _| wanted.contains_key(key) || !before.contains_key(key));
    for (key, value) in wanted {
        match (on_disk.get_mut(key), before.get(key), value) {
            (_, Some(before), _) if before == value => {}
            (Some(Value::Object(on_disk)), Some(Value::Object(before)), Value::Object(wanted)) => {
                merge(on_disk, before, wanted, baseline);
            }
            (Some(on_disk), Some(before), _) if baseline == Baseline::Guessed => {
                replace(on_disk, before, value)
            }
            // Somebody has taken it out.
            (None, Some(_), _) => {}
            _ => drop(on_disk.insert(key.clone(), value.clone())),
        }
    }
}

fn replace(on_disk: &mut Value, before: &Value, wanted: &Value) {
    match (on_disk, before, wanted) {
        (Value::Array(items), Value::Array(before), Value::Array(wanted)) => {
            for (before, wanted) in before.iter().zip(wanted) {
                items.iter_mut().for_each(|item| replace(item, before, wanted));
            }
        }
        (on_disk, ..) if on_disk == before => on_disk.clone_from(wanted),
        _ => {}
    }
}
