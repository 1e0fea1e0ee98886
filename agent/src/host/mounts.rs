//! The mount table, and unmounting what is below a directory.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::mount::{MntFlags, umount2};

use super::files::failed;

const TABLE: &str = "/proc/self/mountinfo";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    id: u64,
    parent: u64,
    pub point: PathBuf,
    pub file_system: String,
}

pub fn table() -> io::Result<Vec<Mount>> {
    std::fs::read(TABLE).and_then(|bytes| parse(&bytes)).map_err(failed("read", TABLE.as_ref()))
}

/// A line that does not parse fails the whole table: a mount that was missed could be a volume.
pub fn parse(table: &[u8]) -> io::Result<Vec<Mount>> {
    let number = |field: &[u8]| str::from_utf8(field).ok()?.parse().ok();
    let mount = |line: &[u8]| {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let [id, parent, _, _, point, rest @ ..] = fields.as_slice() else { return None };
        let file_system = rest.iter().skip_while(|field| **field != b"-").nth(1)?;
        let file_system = String::from_utf8_lossy(file_system).into_owned();
        Some(Mount { id: number(id)?, parent: number(parent)?, point: unescape(point), file_system })
    };
    let lines = table.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    lines.map(mount).collect::<Option<_>>().ok_or_else(|| ErrorKind::InvalidData.into())
}

/// The kernel writes a space, tab, newline or backslash as three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                path.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                path.push(*byte);
                rest
            }
            [] => return OsString::from_vec(path).into(),
        }
    }
}

/// Where mounts are to go from. No path holds a symlink.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// What is mounted on one of these itself stays.
    pub below: Vec<PathBuf>,
    pub at: Vec<PathBuf>,
}

/// The mounts in the scope, deepest first.
pub fn within(table: Vec<Mount>, scope: &Scope) -> Vec<Mount> {
    let is_below =
        |point: &Path| scope.below.iter().any(|directory| point != directory && point.starts_with(directory));
    let mut mounts: Vec<_> =
        table.into_iter().filter(|mount| is_below(&mount.point) || scope.at.contains(&mount.point)).collect();
    mounts.sort_by_key(|mount| std::cmp::Reverse(mount.point.components().count()));
    mounts
}

/// The mount that holds a path with no symlink in it.
pub fn holding<'a>(table: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let above = table.iter().filter(|mount| path.starts_with(&mount.point));
    above.max_by_key(|mount| mount.point.as_os_str().len())
}

/// Unmounts until the table shows nothing in the scope. A busy mount is never detached
/// lazily: whatever uses it would go on writing to a volume that the cluster thinks is free.
pub fn unmount(scope: &Scope, deadline: Instant) -> io::Result<()> {
    let mut refusal = None;
    loop {
        let mounts = within(table()?, scope);
        let Some(first) = mounts.first() else { return Ok(()) };
        if Instant::now() >= deadline {
            let (point, cause) = refusal.unwrap_or_else(|| (first.point.clone(), "out of time"));
            return Err(io::Error::other(format!("{} is still mounted ({cause})", point.display())));
        }
        refusal = None;
        for mount in reachable(&mounts).take_while(|_| Instant::now() < deadline) {
            if let Err(errno) = umount2(&mount.point, MntFlags::UMOUNT_NOFOLLOW) {
                refusal.get_or_insert((mount.point.clone(), errno.desc()));
            }
        }
        if refusal.is_some() {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// The mounts that their paths lead to. The path of a covered mount goes through another volume,
/// where a symlink could take it anywhere.
fn reachable(mounts: &[Mount]) -> impl Iterator<Item = &Mount> {
    mounts.iter().filter(|mount| {
        let parent =
            |child: &&Mount| mounts.iter().find(|other| other.id == child.parent && other.id != child.id);
        let lineage: Vec<_> = std::iter::successors(Some(*mount), parent).take(mounts.len()).collect();
        mounts.iter().all(|other| !mount.point.starts_with(&other.point) || lineage.contains(&other))
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;

    use super::*;

    fn mounts(rows: &[(u64, u64, &str)]) -> Vec<Mount> {
        let line = |(id, parent, point): &(u64, u64, &str)| {
            format!("{id} {parent} 8:1 / {point} rw shared:1 - ext4 /dev/a rw\n")
        };
        parse(rows.iter().map(line).collect::<String>().as_bytes()).unwrap()
    }

    #[test]
    fn below_leaves_out_the_directory_and_its_namesakes() {
        let table = mounts(&[(2, 1, "/k"), (3, 1, "/k2/a"), (4, 2, "/k/a"), (5, 4, "/k/a/b")]);
        assert_eq!(
            within(table, &Scope { below: vec!["/k".into()], at: Vec::new() })
                .iter()
                .map(|mount| mount.id)
                .collect::<Vec<_>>(),
            [5, 4]
        );
    }

    #[test]
    fn covered_mounts_wait_for_what_covers_them() {
        let table =
            mounts(&[(2, 1, "/k/a/x/y"), (3, 1, "/k/a"), (4, 1, "/k/b"), (5, 4, "/k/b"), (6, 5, "/k/b/c")]);
        assert_eq!(reachable(&table).map(|mount| mount.id).collect::<Vec<_>>(), [3, 5, 6]);
    }

    #[test]
    fn a_damaged_line_is_never_skipped() {
        assert!(parse(b"2 1 8:1 / /a rw - ext4 /dev/a rw\n3 1 8:1\n").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_name_reads_back(name in prop::collection::vec(prop::sample::select(b" \t\n\\040-a\xff".to_vec()), 1..20)) {
            let mut line = b"2 1 8:1 / /".to_vec();
            for byte in &name {
                match byte {
                    b' ' | b'\t' | b'\n' | b'\\' => line.extend(format!("\\{byte:03o}").bytes()),
                    _ => line.push(*byte),
                }
            }
            line.extend(b" rw - tmpfs tmpfs rw\n");
            let table = parse(&line).unwrap();
            prop_assert_eq!(&table[0].point.as_os_str().as_bytes()[1..], &name[..]);
        }
    }
}
