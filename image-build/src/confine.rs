//! Runs this program again in PID and mount namespaces of its own. However that run ends, the kernel
//! ends what it started and drops its mounts. The lab shares this file.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::wait;
use nix::unistd::Pid;

/// Gives the exit code once nothing of the run is left. `variable` names `folder` to the run, and
/// `started` gets the id of the process that holds the namespaces.
pub fn run_again(variable: &str, folder: &Path, started: impl FnOnce(u32) -> Result<()>) -> Result<i32> {
    // So that the namespace's PID 1 can be waited for, once `unshare` is gone.
    nix::sys::prctl::set_child_subreaper(true)?;
    let mut child = Command::new("setpriv")
        .args(["--pdeathsig", "KILL", "unshare", "--pid", "--mount-proc", "--kill-child"])
        // The shell stays as PID 1, to reap orphans.
        .args(["sh", "-c", r#"umask 022; "$@"; exit $?"#, "sh"])
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env(variable, folder)
        .spawn()
        .context("cannot run setpriv, of util-linux")?;
    started(child.id())?;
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
    Ok(code)
}
