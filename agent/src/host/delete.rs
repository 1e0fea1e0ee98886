//! Deletion that never crosses a mount or follows a symlink.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Instant;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat, openat2, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::Host;
use super::files::{failed, optional};
use crate::model::StateDirectory;

/// A pod can nest directories without end. Deeper ones are moved up, to bound stack and descriptors.
const DEEPEST: usize = 64;
const DIRECTORY: OFlag = OFlag::O_RDONLY.union(OFlag::O_DIRECTORY).union(OFlag::O_CLOEXEC);

impl Host {
    /// The directory's real place, with every symlink resolved; `None` if it is absent.
    pub fn resolve(&self, directory: &Path) -> io::Result<Option<PathBuf>> {
        optional(self.path(directory).canonicalize()).map_err(failed("resolve", directory))
    }

    /// Deletes the listed entries. The directory itself is the only symlink or mount that is entered.
    pub fn clear(&self, state: &StateDirectory, deadline: Instant) -> io::Result<()> {
        let root = optional(open(&self.path(&state.path), DIRECTORY, Mode::empty()).map_err(io::Error::from));
        let Some(root) = root.map_err(failed("open", &state.path))? else { return Ok(()) };
        state.entries.iter().try_for_each(|entry| {
            let path = state.path.join(entry);
            self.system.allow_change(&path)?;
            delete_entry(root.as_fd(), entry, deadline).map_err(failed("delete", &path))
        })
    }
}

fn delete_entry(parent: BorrowedFd<'_>, entry: &Path, deadline: Instant) -> io::Result<()> {
    let mut parts = entry.components();
    let Some(Component::Normal(name)) = parts.next() else { return Err(ErrorKind::InvalidInput.into()) };
    if parts.as_path().as_os_str().is_empty() {
        return delete(parent, name, None, 0, deadline);
    }
    match enter(parent, name) {
        Ok(directory) => delete_entry(directory.as_fd(), parts.as_path(), deadline),
        Err(Errno::ENOENT | Errno::ELOOP | Errno::ENOTDIR) => Ok(()),
        Err(errno) => Err(explain(errno)),
    }
}

fn delete(
    parent: BorrowedFd<'_>,
    name: &OsStr,
    top: Option<BorrowedFd<'_>>,
    depth: usize,
    deadline: Instant,
) -> io::Result<()> {
    if Instant::now() >= deadline {
        return Err(io::Error::new(ErrorKind::TimedOut, "out of time; the next attempt goes on from here"));
    }
    match unlinkat(parent, name, UnlinkatFlags::NoRemoveDir) {
        Ok(()) | Err(Errno::ENOENT) => return Ok(()),
        Err(Errno::EISDIR) => {}
        Err(errno) => return Err(explain(errno)),
    }
    if let Some(top) = top.filter(|_| depth > DEEPEST) {
        return renameat(parent, name, top, format!("deep-{:x}", fastrand::u128(..)).as_str())
            .map_err(explain);
    }
    let mut directory = Dir::from_fd(enter(parent, name).map_err(explain)?)?;
    loop {
        let names = names_in(&mut directory)?;
        if names.is_empty() {
            return unlinkat(parent, name, UnlinkatFlags::RemoveDir).map_err(explain);
        }
        for child in names {
            delete(directory.as_fd(), &child, top.or(Some(directory.as_fd())), depth + 1, deadline)?;
        }
    }
}

/// Some of the directory's entries; a bounded number, since it may hold millions.
fn names_in(directory: &mut Dir) -> io::Result<Vec<OsString>> {
    let names = directory.iter().map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
    names.filter(|name| !name.as_ref().is_ok_and(|name| name == "." || name == "..")).take(4096).collect()
}

/// Opens a subdirectory. Fails with `EXDEV` at any mount, a bind of the same disk included.
fn enter(parent: BorrowedFd<'_>, name: &OsStr) -> nix::Result<OwnedFd> {
    let rules =
        ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
    match openat2(parent, name, OpenHow::new().flags(DIRECTORY).resolve(rules)) {
        Err(Errno::ENOSYS) => enter_before_linux_5_6(parent, name),
        other => other,
    }
}

fn enter_before_linux_5_6(parent: BorrowedFd<'_>, name: &OsStr) -> nix::Result<OwnedFd> {
    let mount_of = |fd: BorrowedFd<'_>| {
        let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd())).ok()?;
        info.lines().find(|line| line.starts_with("mnt_id:")).map(str::to_owned)
    };
    let child = openat(parent, name, DIRECTORY | OFlag::O_NOFOLLOW, Mode::empty())?;
    match (mount_of(parent), mount_of(child.as_fd())) {
        (Some(outer), Some(inner)) if outer == inner => Ok(child),
        _ => Err(Errno::EXDEV),
    }
}

fn explain(errno: Errno) -> io::Error {
    match errno {
        Errno::EXDEV | Errno::EBUSY => io::Error::other("something is mounted there"),
        other => other.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::testing::TestHost;

    fn clear(test: &TestHost, entries: &[&str]) -> io::Result<()> {
        test.host.clear(&StateDirectory::new("/state", entries), Instant::now() + Duration::from_secs(60))
    }

    #[test]
    fn only_listed_entries_go_and_symlinks_lead_nowhere() {
        let test = TestHost::new();
        for file in ["/volume/data", "/disk/pods/a/file", "/disk/unlisted"] {
            test.put(file, "kept");
        }
        test.host.link("/state", Path::new("disk")).unwrap();
        for link in ["/disk/pods/a/out", "/disk/pki", "/disk/plugins"] {
            test.host.link(link, &test.host.path("/volume")).unwrap();
        }
        clear(&test, &["pods", "pki", "plugins/data", "absent", "absent/too"]).unwrap();
        assert_eq!(
            test.host.list("/state").unwrap(),
            ["/state/plugins", "/state/unlisted"].map(PathBuf::from)
        );
        assert_eq!(test.host.read_value("/volume/data").unwrap(), "kept");
    }

    #[test]
    fn an_entry_cannot_leave_its_directory() {
        let test = TestHost::new();
        test.put("/state/a/file", "");
        test.put("/other", "kept");
        for entry in ["../other", "a/../../other", "/other", ""] {
            assert!(clear(&test, &[entry]).is_err(), "{entry}");
        }
        assert!(test.host.exists("/other").unwrap());
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_deleted() {
        let test = TestHost::new();
        test.put("/state/pods/file", "");
        let mut directory = open(&test.host.path("/state/pods"), DIRECTORY, Mode::empty()).unwrap();
        for _ in 0..3000 {
            nix::sys::stat::mkdirat(&directory, "d", Mode::S_IRWXU).unwrap();
            directory = enter(directory.as_fd(), "d".as_ref()).unwrap();
        }
        drop(directory);
        clear(&test, &["pods"]).unwrap();
        assert!(!test.host.exists("/state/pods").unwrap());
    }

    #[test]
    fn neither_way_of_entering_crosses_a_mount() {
        let root = open("/", DIRECTORY, Mode::empty()).unwrap();
        for way in [enter, enter_before_linux_5_6] {
            assert_eq!(way(root.as_fd(), "proc".as_ref()).unwrap_err(), Errno::EXDEV);
            way(root.as_fd(), "etc".as_ref()).unwrap();
        }
    }
}
