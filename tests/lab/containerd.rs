//! Another containerd than the 1.7 of the hosts' Debian.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::cache;
use crate::command::{CommandExt, command};

const VARIABLE: &str = "MUSTER_LAB_CONTAINERD";
pub(crate) const PROGRAMS: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];

/// The programs that the user wants in place of Debian's, if any.
pub(crate) fn chosen() -> Result<Vec<PathBuf>> {
    let dir = match std::env::var_os(VARIABLE) {
        None => return Ok(Vec::new()),
        Some(choice) if choice == "2" => version_2()?.join("bin"),
        Some(dir) => std::fs::canonicalize(dir).context(format!("{VARIABLE} must be 2 or a folder"))?,
    };
    for name in PROGRAMS {
        ensure!(dir.join(name).is_file(), "{VARIABLE}: {} lacks {name}", dir.display());
    }
    Ok(PROGRAMS.map(|name| dir.join(name)).into())
}

/// The `/usr` of Debian 14's package, since upstream's release may be out of reach.
pub(crate) fn version_2() -> Result<PathBuf> {
    // The index of an unreleased Debian lasts a week, and a mirror's may be older. Its signature is still checked.
    let options =
        ["--variant=extract", "--include=containerd", "--aptopt=Acquire::Check-Valid-Until false", "forky"];
    let root =
        cache::entry("containerd-2", |dir| command!("mmdebstrap").args(options).arg(dir).run().map(drop));
    Ok(root?.join("usr"))
}
