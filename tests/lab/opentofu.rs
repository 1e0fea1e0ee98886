//! OpenTofu, for the example module.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::{CommandExt, command};
use crate::runner::Unavailable;

const VERSION: &str = "1.11.5";

/// The static `tofu` program. The error is [`Unavailable`] where it cannot be had.
pub fn opentofu() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("MUSTER_LAB_TOFU") {
        return std::fs::canonicalize(path).context("MUSTER_LAB_TOFU");
    }
    let dir = cache::entry(&format!("opentofu-{VERSION}"), |dir| {
        let package = format!("opentofu={VERSION}");
        command!("micromamba", "create", "-yq", "-c", "conda-forge", "-p", dir, package).run().map(drop)
    });
    let lack = |error| Unavailable(format!("it needs MUSTER_LAB_TOFU or micromamba: {error:#}"));
    Ok(dir.map_err(lack)?.join("bin/tofu"))
}
