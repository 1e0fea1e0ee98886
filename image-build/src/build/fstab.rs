//! The image's `/etc/fstab`.

use anyhow::Result;

use crate::root::Root;

const PATH: &str = "/etc/fstab";

pub struct Entry {
    pub source: String,
    pub target: String,
    pub kind: String,
    pub options: String,
}

impl Entry {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#')).map(String::from);
        let (source, target) = (words.next()?.replace('"', ""), words.next()?);
        Some(Self {
            source,
            target,
            kind: words.next().unwrap_or_default(),
            options: words.next().unwrap_or_default(),
        })
    }
}

pub fn entries(root: &Root) -> Result<Vec<Entry>> {
    Ok(root.text(PATH)?.lines().filter_map(Entry::parse).collect())
}

pub fn forget(root: &Root, is_unwanted: impl Fn(&Entry) -> bool) -> Result<()> {
    let text = root.text(PATH)?;
    let kept = text.lines().filter(|line| !Entry::parse(line).is_some_and(|entry| is_unwanted(&entry)));
    root.write(PATH, kept.flat_map(|line| [line, "\n"]).collect::<String>(), 0o644)
}

/// Forgets the mounts of whatever disk the files came from.
pub fn forget_boot_disk(root: &Root) -> Result<()> {
    forget(root, |entry| {
        ["/", "/boot", "/boot/efi", "/efi"].contains(&&*entry.target) || entry.kind == "swap"
    })
}

/// Follows a `forget`, which leaves the last line whole.
pub fn add(root: &Root, line: &str) -> Result<()> {
    root.write(PATH, format!("{}{line}\n", root.text(PATH)?), 0o644)
}
