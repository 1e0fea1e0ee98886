//! Programs that Debian lacks: the user's own, or conda-forge's.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache;
use crate::command::{CommandExt, command};
use crate::runner::Unavailable;

/// The file that `variable` names, or else `name` from that package. The error is [`Unavailable`] without either.
pub(crate) fn program(variable: &str, package: &str, version: &str, name: &str) -> Result<PathBuf> {
    if let Some(path) = std::env::var_os(variable) {
        return std::fs::canonicalize(path).context(variable.to_owned());
    }
    let dir = cache::entry(&format!("{package}-{version}"), |dir| {
        let package = format!("{package}={version}");
        command!("micromamba", "create", "-yq", "-c", "conda-forge", "-p", dir, package).run().map(drop)
    });
    let lack = |error| Unavailable(format!("it needs {variable} or micromamba: {error:#}"));
    Ok(dir.map_err(lack)?.join("bin").join(name))
}

/// The static `tofu` program, for the example module.
pub fn opentofu() -> Result<PathBuf> {
    program("MUSTER_LAB_TOFU", "opentofu", "1.11.5", "tofu")
}
