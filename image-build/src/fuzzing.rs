//! Ways in to private parsers, for the fuzz targets. They are no part of the API.

use std::path::Path;

use anyhow::Result;

use crate::build::fstab;
use crate::root::Root;
use crate::{check, config, os, selinux};

/// Reads what a build would, runs nothing, and gives the faults as `check` prints them.
pub fn read_image(top: &Path) -> Result<String> {
    let root = Root::open(top)?;
    drop(os::Os::detect(&root));
    drop(config::secret_in(&root, None));
    os::installed_by_dpkg(&root.text("/var/lib/dpkg/status")?);
    selinux::policy(&root)?;
    fstab::forget_boot_disk(&root)?;
    Ok(check::faults(&root)?.iter().map(|fault| format!("{fault}\n")).collect())
}

pub fn version(text: &str, edition: &str) -> Result<String> {
    crate::install::options::version(text, edition)
}

pub fn published_sum(listing: &str, file: &str) -> Option<String> {
    crate::install::releases::published_sum(listing, file)
}
