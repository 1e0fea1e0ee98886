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
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::wait;
use nix::unistd::Pid;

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
    let outcome = supervise(&dir.canonicalize()?);
    remove(dir)?;
    outcome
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

fn supervise(dir: &Path) -> Result<ExitCode> {
    // So that the namespace's PID 1 can be waited for, once `unshare` is gone.
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut child =
        tool!("setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--mount-proc", "--kill-child")
            // The shell stays as PID 1, to reap orphans.
            .args(["sh", "-c", r#"umask 022; "$@"; exit $?"#, "sh"])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(INSIDE, dir)
            .spawn()
            .context("cannot run setpriv, of util-linux")?;
    // Blocked only now, since a child would inherit the mask.
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGCHLD]);
    signals.thread_block()?;
    let code = loop {
        if let Some(status) = child.try_wait()? {
            break status.code().unwrap_or(130);
        }
        let signal = signals.wait()?;
        if signal != Signal::SIGCHLD {
            kill(Pid::from_raw(child.id().try_into()?), Signal::SIGKILL)?;
            break 128 + signal as i32;
        }
    };
    while wait().is_ok() {}
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(2)))
}
