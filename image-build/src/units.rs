//! The systemd units of an image that is not running.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::root::{Root, name_of};

pub const AGENT: &str = "muster-agent.service";
pub const DISK: &str = "muster-disk.service";
pub const KUBELET: &str = "kubelet.service";
/// The agent starts the right one itself, once it has written the config.
pub const RANCHER: [&str; 4] =
    ["k3s-agent.service", "k3s.service", "rke2-agent.service", "rke2-server.service"];

pub const VENDOR_DIR: &str = "/usr/lib/systemd/system";
/// An earlier one wins.
const DIRS: [&str; 4] =
    ["/etc/systemd/system", "/usr/local/lib/systemd/system", VENDOR_DIR, "/lib/systemd/system"];

/// `None` for a unit that is absent or masked.
pub fn find(root: &Root, unit: &str) -> Option<PathBuf> {
    let first = DIRS.iter().map(|dir| Path::new(dir).join(unit)).find(|path| is_listed(root, path))?;
    root.read(&first).ok()?.filter(|content| !content.is_empty()).map(|_| first)
}

fn is_listed(root: &Root, path: &Path) -> bool {
    root.entry(path).is_ok_and(|entry| entry.symlink_metadata().is_ok())
}

fn wanted_at(dir: &str, unit: &str) -> PathBuf {
    Path::new(dir).join("multi-user.target.wants").join(unit)
}

pub fn is_enabled(root: &Root, unit: &str) -> bool {
    DIRS.iter().any(|dir| is_listed(root, &wanted_at(dir, unit)))
}

pub fn enable(root: &Root, unit: &str) -> Result<()> {
    let file =
        find(root, unit).with_context(|| format!("{unit} is masked or absent in the image; unmask it"))?;
    if is_enabled(root, unit) { Ok(()) } else { root.link(wanted_at(DIRS[0], unit), file) }
}

pub fn disable(root: &Root, unit: &str) -> Result<()> {
    root.remove(wanted_at(DIRS[0], unit))
}

/// Writes a unit, unless the image has its own.
pub fn provide(root: &Root, unit: &str, content: &str) -> Result<()> {
    match find(root, unit) {
        Some(_) => Ok(()),
        None => root.write(Path::new(VENDOR_DIR).join(unit), content, 0o644),
    }
}

/// The `ExecStart=` that is in force after the drop-ins.
pub fn command(root: &Root, unit: &str) -> Result<Option<String>> {
    let Some(file) = find(root, unit) else { return Ok(None) };
    let mut drop_ins = BTreeMap::new();
    for dir in DIRS.iter().rev() {
        drop_ins.extend(root.list(format!("{dir}/{unit}.d"))?.into_iter().map(|path| (name_of(&path), path)));
    }
    drop_ins.retain(|name, _| name.ends_with(".conf"));
    let mut command = None;
    for path in [file].into_iter().chain(drop_ins.into_values()) {
        for line in root.text(path)?.replace("\\\n", " ").lines() {
            if let Some((_, value)) = line.split_once('=').filter(|(key, _)| key.trim() == "ExecStart") {
                command = Some(value.trim().to_owned());
            }
        }
    }
    Ok(command)
}
