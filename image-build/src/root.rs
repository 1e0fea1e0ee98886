//! The files of an image. Every path is resolved as the booted image would resolve it, so that a
//! symlink never leads to the build host's files.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// The kernel's own limit.
const MOST_SYMLINKS: usize = 40;
const PROGRAM_DIRS: [&str; 7] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/opt/bin"];

pub struct Root(PathBuf);

impl Root {
    pub fn open(top: &Path) -> Result<Self> {
        let top = top.canonicalize().with_context(|| format!("cannot open {}", top.display()))?;
        ensure!(top.is_dir(), "{} is not a directory", top.display());
        Ok(Self(top))
    }

    /// An empty root, which goes with the guard. Only its owner can reach it, as it may come to hold a
    /// secret or a setuid program.
    pub fn temporary() -> Result<(Self, TempDir)> {
        let guard = tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir();
        let guard = guard.context("cannot make a temporary folder; check TMPDIR")?;
        Ok((Self::open(guard.path())?, guard))
    }

    pub fn top(&self) -> &Path {
        &self.0
    }

    /// Where `path` is on the build host, with no symlink left in it. It need not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let reversed = |path: &Path| -> Vec<OsString> {
            let named =
                path.components().filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
            named.rev().map(|part| part.as_os_str().to_owned()).collect()
        };
        let (mut inside, mut rest, mut followed) = (PathBuf::new(), reversed(path), 0);
        while let Some(name) = rest.pop() {
            if name == ".." {
                inside.pop();
            } else if let Ok(target) = self.0.join(&inside).join(&name).read_link() {
                followed += 1;
                ensure!(followed <= MOST_SYMLINKS, "{} in the image is a loop of symlinks", path.display());
                if target.is_absolute() {
                    inside.clear();
                }
                rest.extend(reversed(&target));
            } else {
                inside.push(name);
            }
        }
        Ok(self.0.join(inside))
    }

    /// The same, but a symlink at the end is not followed.
    pub fn entry(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let (parent, name) = path
            .parent()
            .zip(path.file_name())
            .with_context(|| format!("{} names no file", path.display()))?;
        Ok(self.resolve(parent)?.join(name))
    }

    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        self.resolve(path).is_ok_and(|path| path.exists())
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        let is_executable = |path: &PathBuf| {
            let found = self.resolve(path).ok().and_then(|path| path.metadata().ok());
            found.is_some_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        PROGRAM_DIRS.iter().map(|dir| Path::new(dir).join(name)).find(is_executable)
    }

    /// `None` for what is absent or no regular file.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let found = self.resolve(&path)?;
        let failed = || format!("cannot read {} in the image", path.as_ref().display());
        match found.metadata() {
            Ok(file) if file.is_file() => fs::read(found).map(Some).with_context(failed),
            Err(error) if !is_absence(&error) => Err(error).with_context(failed),
            _ => Ok(None),
        }
    }

    /// Empty for what is absent.
    pub fn text(&self, path: impl AsRef<Path>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(path)?.unwrap_or_default()).into_owned())
    }

    /// The sorted paths in a directory; none if it is absent.
    pub fn list(&self, dir: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
        let dir = dir.as_ref();
        let entries = match fs::read_dir(self.resolve(dir)?) {
            Err(error) if is_absence(&error) => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {} in the image", dir.display()))?,
        };
        let mut paths = entries.map(|entry| Ok(dir.join(entry?.file_name()))).collect::<Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }

    /// Makes a directory and its parents, whatever the umask, and gives its place on the build host.
    pub fn make_dir(&self, dir: impl AsRef<Path>) -> Result<PathBuf> {
        let found = self.resolve(&dir)?;
        let missing: Vec<_> = found.ancestors().take_while(|dir| !dir.is_dir()).collect();
        for new in missing.into_iter().rev() {
            fs::create_dir(new)
                .and_then(|()| fs::set_permissions(new, Permissions::from_mode(0o755)))
                .with_context(|| format!("cannot make {} in the image", dir.as_ref().display()))?;
        }
        Ok(found)
    }

    /// Replaces what is at `path` in one step, unless it is already so.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
        let (path, content) = (path.as_ref(), content.as_ref());
        let dir = self.make_dir(path.parent().unwrap_or(path))?;
        let entry = self.entry(path)?;
        let is_alike = |old: fs::Metadata| old.is_file() && old.permissions().mode() & 0o7777 == mode;
        if entry.symlink_metadata().is_ok_and(is_alike) && fs::read(&entry).is_ok_and(|old| old == content) {
            return Ok(());
        }
        let replace = || -> std::io::Result<()> {
            let mut new = tempfile::NamedTempFile::new_in(dir)?;
            new.write_all(content)?;
            new.as_file().set_permissions(Permissions::from_mode(mode))?;
            Ok(new.persist(entry).map(drop)?)
        };
        replace().with_context(|| format!("cannot write {} in the image", path.display()))
    }

    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        let (path, target) = (path.as_ref(), target.as_ref());
        self.make_dir(path.parent().unwrap_or(path))?;
        let entry = self.entry(path)?;
        if entry.read_link().is_ok_and(|old| old == target) {
            return Ok(());
        }
        let failed = || format!("cannot link {} in the image", path.display());
        if entry.symlink_metadata().is_ok() {
            fs::remove_file(&entry).with_context(failed)?;
        }
        symlink(target, entry).with_context(failed)
    }

    /// Removes a file, a link or a whole directory, if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let entry = self.entry(&path)?;
        let removed = match entry.symlink_metadata() {
            Ok(found) if found.is_dir() => fs::remove_dir_all(entry),
            Ok(_) => fs::remove_file(entry),
            Err(error) if is_absence(&error) => Ok(()),
            Err(error) => Err(error),
        };
        removed.with_context(|| format!("cannot remove {} from the image", path.as_ref().display()))
    }

    /// Copies a file of the build host, or all that a directory holds. Owners are not kept.
    pub fn copy_in(&self, from: &Path, to: &Path) -> Result<()> {
        let failed = || format!("cannot read {}", from.display());
        let found = from.metadata().with_context(failed)?;
        let mode = found.permissions().mode() & 0o7777;
        if !found.is_dir() {
            ensure!(found.is_file(), "{} is neither a file nor a directory", from.display());
            return self.write(to, fs::read(from).with_context(failed)?, mode);
        }
        ensure!(
            !self.resolve(to)?.starts_with(from.canonicalize().with_context(failed)?),
            "{} would be copied into itself; keep the image outside it",
            from.display()
        );
        if !self.has(to) {
            fs::set_permissions(self.make_dir(to)?, Permissions::from_mode(mode))?;
        }
        for entry in fs::read_dir(from).with_context(failed)? {
            let entry = entry?;
            match entry.path().read_link() {
                Ok(target) => self.link(to.join(entry.file_name()), target)?,
                Err(_) => self.copy_in(&entry.path(), &to.join(entry.file_name()))?,
            }
        }
        Ok(())
    }
}

fn is_absence(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory)
}

/// The last part of a path, as text.
pub fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_temporary_root_is_private() {
        let (root, _guard) = Root::temporary().unwrap();
        assert_eq!(root.top().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    }

    #[test]
    fn symlinks_resolve_as_in_the_booted_image() {
        let (root, _guard) = Root::temporary().unwrap();
        for (link, target) in [("/a/absolute", "/etc"), ("/a/up", "../../../../etc"), ("/a/chain", "up/x")] {
            root.link(link, target).unwrap();
        }
        for (path, expected) in [
            ("/a/absolute/passwd", "etc/passwd"),
            ("/a/up/passwd", "etc/passwd"),
            ("/a/chain", "etc/x"),
            ("/a/absolute/../b", "b"),
            ("../../b", "b"),
        ] {
            assert_eq!(root.resolve(path).unwrap(), root.top().join(expected), "{path}");
        }
        root.link("/loop", "/loop").unwrap();
        assert!(root.resolve("/loop/x").unwrap_err().to_string().contains("loop of symlinks"));
    }
}
