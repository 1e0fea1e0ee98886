//! A scratch folder, and namespaces in which mounts cannot outlive the work.
//!
//! The program runs itself again in PID and mount namespaces of its own. However that run ends, the
//! kernel ends its tools, drops its mounts and frees its loop devices. The first process then removes
//! the folder; if it is killed outright, the next build of the same output does.

use std::env;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use crate::confine;
use crate::tool::{self, Run, tool};

/// Names the folder to the confined process.
const INSIDE: &str = "MUSTER_IMAGE_WORKSPACE";

/// Call this before anything is printed or changed: all that came before runs twice.
pub fn confined(dir: &Path, work: impl FnOnce(&Path) -> Result<ExitCode>) -> Result<ExitCode> {
    if let Some(dir) = env::var_os(INSIDE) {
        return work(Path::new(&dir));
    }
    tool::require_root("mounting an image")?;
    tool::require(&["unshare"])?;
    let _lock = claim(dir)?;
    let outcome = confine::run_again(INSIDE, &dir.canonicalize()?, |_| Ok(()));
    remove(dir)?;
    Ok(ExitCode::from(u8::try_from(outcome?).unwrap_or(2)))
}

fn claim(dir: &Path) -> Result<File> {
    let lock = || {
        let folder = File::open(dir)?;
        ensure!(folder.try_lock().is_ok(), "another build is using {}; wait for it", dir.display());
        Ok(folder)
    };
    if dir.exists() {
        let _stale = lock()?;
        remove(dir)?;
    }
    DirBuilder::new().mode(0o700).create(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    lock()
}

fn remove(dir: &Path) -> Result<()> {
    tool!("rm", "-rf", "--one-file-system", "--", dir).read().map(drop)
}
