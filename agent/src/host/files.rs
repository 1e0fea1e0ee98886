//! Bounded reads, and writes that a power cut cannot leave half done.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::Host;

pub const MAX_FILE_BYTES: usize = 1 << 20;

impl Host {
    /// The file's bytes, or `None` if there is no such file. Errors name the path.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Option<Vec<u8>>> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(self.path(&path))?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            if bytes.len() > MAX_FILE_BYTES {
                return Err(io::Error::new(ErrorKind::FileTooLarge, "larger than the limit of 1 MiB"));
            }
            Ok(bytes)
        };
        optional(read()).map_err(failed("read", path.as_ref()))
    }

    /// The file as text, whatever its bytes are.
    pub(crate) fn read_text(&self, path: impl AsRef<Path>) -> io::Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The trimmed text of a small kernel file; `None` if it is empty or cannot be read.
    pub fn read_value(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(self.read_text(path).ok()??.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Whether anything is at the path, a dangling symlink included.
    pub fn exists(&self, path: impl AsRef<Path>) -> io::Result<bool> {
        let found = optional(self.path(&path).symlink_metadata()).map_err(failed("read", path.as_ref()))?;
        Ok(found.is_some())
    }

    pub(crate) fn mode_of(&self, path: impl AsRef<Path>) -> Option<u32> {
        Some(self.path(path).metadata().ok()?.permissions().mode() & 0o7777)
    }

    /// The directory's entries, sorted, as paths of the machine; none if it is absent.
    pub fn list(&self, directory: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let directory = directory.as_ref();
        let list = || {
            let entries = optional(fs::read_dir(self.path(directory)))?.into_iter().flatten();
            entries.map(|entry| Ok(directory.join(entry?.file_name()))).collect::<io::Result<Vec<_>>>()
        };
        let mut paths = list().map_err(failed("list", directory))?;
        paths.sort();
        Ok(paths)
    }

    /// The same without the directory's path.
    pub(crate) fn names_in(&self, directory: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        Ok(self.list(directory)?.iter().filter_map(|path| path.file_name()).map(PathBuf::from).collect())
    }

    /// Replaces the file in one step, durably. A file that is already right is not touched.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
        let (path, content) = (path.as_ref(), content.as_ref());
        let has_mode = |meta: fs::Metadata| meta.is_file() && meta.permissions().mode() & 0o7777 == mode;
        if self.path(path).symlink_metadata().is_ok_and(has_mode)
            && self.read(path).is_ok_and(|old| old.as_deref() == Some(content))
        {
            return Ok(());
        }
        self.replace(path, |staged| {
            let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(staged)?;
            file.set_permissions(fs::Permissions::from_mode(mode))?;
            file.write_all(content)?;
            file.sync_all()
        })
    }

    /// Points a symlink at `target` in one step, durably.
    pub fn link(&self, path: impl AsRef<Path>, target: &Path) -> io::Result<()> {
        self.replace(path.as_ref(), |staged| std::os::unix::fs::symlink(target, staged))
    }

    /// Creates the directory with this mode, and its parents, unless it exists.
    pub fn create_directory(&self, path: impl AsRef<Path>, mode: u32) -> io::Result<()> {
        let real = self.path(&path);
        let create = || {
            real.parent().map_or(Ok(()), fs::create_dir_all)?;
            DirBuilder::new().recursive(true).mode(mode).create(&real)
        };
        create().map_err(failed("create", path.as_ref()))
    }

    /// Removes one file or symlink, if it is there.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.system.allow_change(path.as_ref())?;
        optional(fs::remove_file(self.path(&path))).map(drop).map_err(failed("remove", path.as_ref()))
    }

    pub fn sysctl(&self, name: &str) -> Option<String> {
        self.read_value(sysctl_path(name))
    }

    pub(super) fn set_sysctl(&self, name: &str, value: &str) -> io::Result<()> {
        if self.sysctl(name).as_deref() == Some(value) {
            return Ok(());
        }
        fs::write(self.path(sysctl_path(name)), value).map_err(failed("set", name.as_ref()))
    }

    fn replace(&self, path: &Path, stage: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let real = self.path(path);
        let replace = || {
            let (Some(parent), Some(name)) = (real.parent(), real.file_name()) else {
                return Err(ErrorKind::InvalidInput.into());
            };
            self.system.allow_change(path)?;
            fs::create_dir_all(parent)?;
            // A fixed name, so that what a kill leaves is cleared by the next write.
            let staged = parent.join(format!(".{}.muster-new", name.display()));
            optional(fs::remove_file(&staged))?;
            if let Err(error) = stage(&staged).and_then(|()| fs::rename(&staged, &real)) {
                let _ = fs::remove_file(&staged);
                return Err(error);
            }
            File::open(parent)?.sync_all()
        };
        replace().map_err(failed("write", path))
    }
}

fn sysctl_path(name: &str) -> String {
    format!("/proc/sys/{}", name.replace('.', "/"))
}

/// Turns "not found" into `None`.
pub(super) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn a_write_sets_the_mode_and_spares_a_file_that_is_right() {
        let test = TestHost::new();
        let meta = || test.host.path("/a/key").metadata().unwrap();
        test.put("/a/key", "secret");
        test.host.write("/a/key", "secret", 0o600).unwrap();
        let first = meta();
        assert_eq!(first.mode() & 0o777, 0o600);
        test.host.write("/a/key", "secret", 0o600).unwrap();
        assert_eq!(meta().ino(), first.ino());
    }

    #[test]
    fn a_write_follows_no_symlink_and_leaves_nothing_staged() {
        let test = TestHost::new();
        test.put("/data", "precious");
        for link in ["/a/file", "/a/.file.muster-new"] {
            test.host.link(link, &test.host.path("/data")).unwrap();
        }
        test.host.write("/a/file", "new", 0o644).unwrap();
        assert_eq!(test.host.read_value("/data").unwrap(), "precious");
        assert_eq!(test.host.list("/a").unwrap(), [Path::new("/a/file")]);
    }

    #[test]
    fn reads_are_bounded_and_tell_absent_from_broken() {
        let test = TestHost::new();
        test.put("/big", vec![0; MAX_FILE_BYTES + 1]);
        assert!(test.host.read("/big").unwrap_err().to_string().contains("/big: larger than"));
        assert_eq!(test.host.read("/absent").unwrap(), None);
    }
}
