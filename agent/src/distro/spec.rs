//! What Muster owns on a node, and the changes that bring a host to it.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use crate::host::Host;
use crate::model::{FileChange, yaml};

pub(crate) type Keys = Map<String, Value>;

#[derive(Clone, Default)]
pub(crate) struct NodeSpec {
    pub files: Vec<ManagedFile>,
}

/// A file as keys, so that it can be shared with people and other tools. Without keys it is absent.
#[derive(Clone)]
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
    /// The settings that the keys stand for, as part of a config document.
    pub settings: fn(Keys) -> Value,
    /// The file may be the site's, so not even a join drops what else it holds.
    pub is_shared: bool,
}

/// What is made of the keys that were applied before.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Baseline {
    Recorded,
    /// From today's settings, which may hold what was never applied. Only values that match it are changed.
    Guessed,
    /// As `Recorded`, and a key that has changed is written even where somebody has taken it out.
    Superseded,
    /// Every key is written. Those from before only tell which are to go.
    Replaced,
}

pub(crate) const YAML: Format = Format {
    read: |bytes| Ok(yaml::parse::<Option<Keys>>(bytes).map_err(io::Error::other)?.unwrap_or_default()),
    write: |keys, _| if keys.is_empty() { Ok(String::new()) } else { super::to_yaml(keys) },
    settings: |_| json!({}),
    is_shared: false,
};

pub(crate) const KUBELET_CONFIG: Format = Format {
    settings: |mut keys| {
        keys.retain(|key, _| !["apiVersion", "kind", "containerRuntimeEndpoint"].contains(&key.as_str()));
        json!({ "kubelet-config": keys })
    },
    ..YAML
};

/// A file's content, its keys, and those that it is to have.
struct Edit {
    content: Vec<u8>,
    current: Keys,
    wanted: Keys,
}

impl NodeSpec {
    /// Sets every key and drops any other, and takes away what only `earlier` had.
    pub fn install(&self, host: &Host, earlier: &Self) -> io::Result<Vec<FileChange>> {
        let write = |(file, before): (ManagedFile, Keys)| match file.format.is_shared {
            true => file
                .edit(host, &before, Baseline::Replaced)
                .and_then(|edit| file.change(&edit.wanted, &edit.content)),
            false => file.change(&file.keys, &host.read(&file.path)?.unwrap_or_default()),
        };
        self.beside(earlier).map(write).collect()
    }

    pub fn only(mut self, path: &Path) -> Self {
        self.files.retain(|file| file.path == path);
        self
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
        let mut changes = Vec::new();
        for (file, before) in self.beside(applied).filter(|(file, before)| file.keys != *before) {
            let edit = file.edit(host, &before, baseline)?;
            if edit.wanted != edit.current {
                changes.push(file.change(&edit.wanted, &edit.content)?);
            }
        }
        Ok(changes)
    }

    /// The settings in the host's files, as config documents: now, and after an `update`.
    pub fn foresee(&self, host: &Host, applied: &Self) -> io::Result<(Value, Value)> {
        let (mut current, mut wanted) = (json!({}), json!({}));
        for (file, before) in self.beside(applied) {
            let edit = file.edit(host, &before, Baseline::Superseded)?;
            let after = if file.keys == before { edit.current.clone() } else { edit.wanted };
            json_patch::merge(&mut current, &(file.format.settings)(edit.current));
            json_patch::merge(&mut wanted, &(file.format.settings)(after));
        }
        Ok((current, wanted))
    }

    pub fn has_same_keys(&self, other: &Self) -> bool {
        self.beside(other).all(|(file, before)| file.keys == before)
    }

    /// Without the keys that `blank` lacks and somebody has changed on the host, so that they count as not applied.
    pub fn without_edited(mut self, host: &Host, blank: &Self) -> io::Result<Self> {
        for file in &mut self.files {
            let of_others = blank.files.iter().find(|other| other.path == file.path);
            let of_others = of_others.map(|other| other.keys.clone()).unwrap_or_default();
            if file.keys != of_others {
                let on_disk = match host.exists(&file.path)? {
                    true => file.edit(host, &file.keys, Baseline::Recorded)?.current,
                    false => Keys::new(),
                };
                drop_edited(&mut file.keys, &on_disk, &of_others);
            }
        }
        Ok(self)
    }

    /// The files that are Muster's alone, with the keys that they have on the host.
    pub fn as_found(&self, host: &Host) -> io::Result<Self> {
        let found = |file: &ManagedFile| {
            Ok(ManagedFile { keys: file.edit(host, &file.keys, Baseline::Recorded)?.current, ..file.clone() })
        };
        let files = self.files.iter().filter(|file| !file.format.is_shared).map(found);
        Ok(Self { files: files.collect::<io::Result<_>>()? })
    }

    /// Each file of either, with the keys that it has in `earlier`.
    fn beside(&self, earlier: &Self) -> impl Iterator<Item = (ManagedFile, Keys)> {
        let keys_in = |spec: &Self, file: &ManagedFile| {
            spec.files.iter().find(|own| own.path == file.path).map(|own| own.keys.clone())
        };
        let gone = earlier.files.iter().filter(move |old| keys_in(self, old).is_none());
        let files = self
            .files
            .iter()
            .cloned()
            .chain(gone.map(|old| ManagedFile { keys: Keys::new(), ..old.clone() }));
        files.map(move |file| {
            let before = keys_in(earlier, &file).unwrap_or_default();
            (file, before)
        })
    }
}

impl ManagedFile {
    fn named(&self, error: io::Error) -> io::Error {
        io::Error::other(format!("{}: {error}", self.path.display()))
    }

    fn edit(&self, host: &Host, before: &Keys, baseline: Baseline) -> io::Result<Edit> {
        let content = host.read(&self.path)?.unwrap_or_default();
        let current = (self.format.read)(&content).map_err(|error| self.named(error))?;
        let mut wanted =
            if self.keys.is_empty() && !self.format.is_shared { Keys::new() } else { current.clone() };
        merge(&mut wanted, before, &self.keys, baseline);
        Ok(Edit { content, current, wanted })
    }

    fn change(&self, keys: &Keys, old: &[u8]) -> io::Result<FileChange> {
        let is_gone = keys.is_empty() && !self.format.is_shared;
        let text = if is_gone {
            String::new()
        } else {
            (self.format.write)(keys, old).map_err(|error| self.named(error))?
        };
        Ok(match text.is_empty() {
            true => FileChange::Remove { path: self.path.clone() },
            false => FileChange::write(&self.path, text, self.mode),
        })
    }
}

fn merge(on_disk: &mut Keys, before: &Keys, wanted: &Keys, baseline: Baseline) {
    let none = Keys::new();
    on_disk.retain(|key, value| match (value, before.get(key).filter(|_| !wanted.contains_key(key))) {
        (_, None) => true,
        (Value::Object(others), Some(Value::Object(before))) => {
            merge(others, before, &none, baseline);
            !others.is_empty()
        }
        _ => false,
    });
    for (key, value) in wanted {
        match (on_disk.get_mut(key), before.get(key), value) {
            (_, Some(before), _) if before == value && baseline != Baseline::Replaced => {}
            (Some(Value::Object(on_disk)), before, Value::Object(wanted)) => {
                merge(on_disk, before.and_then(Value::as_object).unwrap_or(&none), wanted, baseline);
            }
            (Some(on_disk), Some(before), _) if baseline == Baseline::Guessed => {
                replace(on_disk, before, value)
            }
            // Somebody has taken it out.
            (None, Some(_), _) if matches!(baseline, Baseline::Recorded | Baseline::Guessed) => {}
            _ => drop(on_disk.insert(key.clone(), value.clone())),
        }
    }
}

fn drop_edited(keys: &mut Keys, on_disk: &Keys, of_others: &Keys) {
    let none = Keys::new();
    keys.retain(|key, value| match (value, on_disk.get(key), of_others.get(key)) {
        (Value::Object(keys), Some(Value::Object(on_disk)), of_others) => {
            drop_edited(keys, on_disk, of_others.and_then(Value::as_object).unwrap_or(&none));
            true
        }
        // The record has a hash in a secret's place.
        (Value::String(text), ..) if text.len() == 64 && hex::decode(&text).is_ok() => true,
        (value, on_disk, of_others) => on_disk == Some(value) || of_others == Some(value),
    });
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
