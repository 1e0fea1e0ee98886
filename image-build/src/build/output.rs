//! Where a build's result goes. It appears whole or not at all.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use muster_agent::model::boot_image::MANIFEST;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::manifest::Manifest;
use crate::checksum;
use crate::root::name_of;

pub struct Output {
    path: PathBuf,
    is_folder: bool,
}

impl Output {
    pub fn new(given: &Path, is_folder: bool, source: Option<&Path>) -> Result<Self> {
        let absolute = std::path::absolute(given)?;
        let (parent, name) = absolute.parent().zip(absolute.file_name()).context("-o must end in a name")?;
        let parent =
            parent.canonicalize().with_context(|| format!("-o: make the folder {}", parent.display()))?;
        let path = absolute.canonicalize().unwrap_or_else(|_| parent.join(name));
        ensure!(
            source.is_none_or(|source| !path.starts_with(source) && !source.starts_with(&path)),
            "-o would change the source; write to another place"
        );
        let output = Self { path, is_folder };
        ensure!(
            output.is_replaceable()?,
            "{} exists, and is not just what an earlier build wrote; remove it, or write to another place",
            given.display()
        );
        Ok(output)
    }

    fn manifest(&self) -> PathBuf {
        if self.is_folder { self.path.join(MANIFEST) } else { self.path.with_added_extension(MANIFEST) }
    }

    /// Whether nothing is there that a manifest does not list.
    fn is_replaceable(&self) -> Result<bool> {
        let manifest = fs::read(self.manifest()).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let manifest: serde_json::Value = manifest.unwrap_or_default();
        let is_listed = |path: &Path| manifest["files"].get(name_of(path)).is_some();
        if !(self.is_folder && self.path.is_dir()) {
            return Ok(
                !self.path.exists() || (!self.is_folder && self.path.is_file() && is_listed(&self.path))
            );
        }
        let is_ours =
            |path: &Path| is_listed(path) || (path.ends_with(MANIFEST) && manifest["files"].is_object());
        Ok(fs::read_dir(&self.path)?.all(|entry| entry.is_ok_and(|entry| is_ours(&entry.path()))))
    }

    /// Beside the result, which can then be renamed into place.
    pub fn workspace(&self) -> PathBuf {
        self.path.with_file_name(format!(".{}.muster-image", name_of(&self.path)))
    }

    pub fn publish(&self, made: &Path, mut manifest: Manifest) -> Result<()> {
        let mut files = vec![(name_of(&self.path), made.to_owned())];
        if self.is_folder {
            let paths = fs::read_dir(made)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
            files = paths.into_iter().map(|path| (name_of(&path), path)).collect();
        }
        for (name, path) in files {
            File::open(&path)?.sync_all()?;
            manifest.files.insert(name, checksum::of_file(&path)?);
        }
        let written = if self.is_folder { made.join(MANIFEST) } else { made.with_file_name(MANIFEST) };
        fs::write(&written, serde_json::to_string_pretty(&manifest)? + "\n")?;
        let failed = || format!("cannot put the result at {}", self.path.display());
        match (self.is_folder, self.path.exists()) {
            // Machines may be booting from the old one.
            (true, true) => renameat2(AT_FDCWD, made, AT_FDCWD, &self.path, RenameFlags::RENAME_EXCHANGE)
                .with_context(failed),
            (true, false) => fs::rename(made, &self.path).with_context(failed),
            (false, _) => fs::rename(made, &self.path)
                .and_then(|()| fs::rename(written, self.manifest()))
                .with_context(failed),
        }
    }
}
