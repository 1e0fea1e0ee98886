//! SELinux labels. A file that is written from outside gets none, or that of the build host's policy.

use std::path::Path;

use anyhow::Result;

use crate::chroot::Chroot;
use crate::root::Root;
use crate::tool::progress;

/// The name of the policy, if SELinux is enforcing or permissive.
pub fn policy(root: &Root) -> Result<Option<String>> {
    let config = root.text("/etc/selinux/config")?;
    let value =
        |key: &str| config.lines().find_map(|line| Some(line.trim().strip_prefix(key)?.trim_matches('"')));
    let is_on = value("SELINUX=").is_some_and(|mode| mode != "disabled");
    Ok(is_on.then(|| value("SELINUXTYPE=").unwrap_or("targeted").to_owned()))
}

/// Labels all that is at or below these paths, where SELinux is on.
pub fn label(root: &Root, options: &[&str], paths: &[&Path]) -> Result<()> {
    let Some(policy) = policy(root)? else { return Ok(()) };
    progress("labelling the files for SELinux");
    let skipped = ["-m", "-e", "/proc", "-e", "/sys", "-e", "/dev", "-e", "/run"];
    Chroot::new(root, "setfiles")?
        .args(options.iter().chain(&skipped))
        .args([format!("/etc/selinux/{policy}/contexts/files/file_contexts")])
        .args(paths.iter().filter(|path| root.has(path)))
        .show()
}
