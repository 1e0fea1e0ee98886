//! Runs this program again in PID and mount namespaces of its own, and cleans up after it.
//!
//! However a run ends, the kernel then takes its hosts, mounts and networks with it. Only folders and
//! cgroups stay. The supervisor removes them; if it is killed too, the next run does.

use std::env;
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;

use crate::cache;
use crate::cgroups::{self, Cgroup};
use crate::command::{command, random_hex};

/// Names the run's folder to the supervised process.
pub(crate) const RUN_VARIABLE: &str = "MUSTER_LAB_RUN";
const SCOPE_VARIABLE: &str = "MUSTER_LAB_SCOPE";

/// Gives the exit code of the supervised process.
pub(crate) fn supervise() -> Result<i32> {
    ensure!(geteuid().is_root(), "the lab needs root");
    let delegated = env::var_os(SCOPE_VARIABLE).is_some();
    if cgroups::is_v2() && Path::new("/run/systemd/system").exists() && !delegated {
        let error = command!("systemd-run", "--quiet", "--scope", "--collect", "--property=Delegate=yes")
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(SCOPE_VARIABLE, "1")
            .exec();
        return Err(error).context("cannot ask systemd for a cgroup");
    }

    let (run, _in_use) = begin_run(delegated)?;
    let outcome = crate::confine::run_again(RUN_VARIABLE, &run, |unshare| write_enter_script(&run, unshare));
    remove_run(&run)?;
    outcome
}

pub(crate) fn cgroup_of(run: &Path) -> Result<Cgroup> {
    Ok(Cgroup(fs::read_to_string(run.join("cgroups"))?.lines().map(PathBuf::from).collect()))
}

/// Sweeps the runs whose lock nobody holds, then makes and locks a new one.
fn begin_run(delegated: bool) -> Result<(PathBuf, File)> {
    let runs = cache::lab_dir()?.join("runs");
    DirBuilder::new().recursive(true).mode(0o700).create(&runs)?;
    let _sweeping = cache::lock(&runs.with_extension("lock"))?;
    for entry in fs::read_dir(&runs)? {
        let run = entry?.path();
        if File::open(&run).is_ok_and(|folder| folder.try_lock().is_ok())
            && let Err(error) = remove_run(&run)
        {
            eprintln!("lab: cannot sweep {}: {error:#}", run.display());
        }
    }

    let id = random_hex(6)?;
    let run = runs.join(&id);
    fs::create_dir(&run)?;
    let in_use = File::open(&run)?;
    in_use.lock()?;
    let cgroup = Cgroup::parent_of_run(delegated)?.child(&format!("muster-lab-{id}"));
    fs::write(
        run.join("cgroups"),
        cgroup.0.iter().map(|dir| format!("{}\n", dir.display())).collect::<String>(),
    )?;
    cgroup.create()?;
    // As much as a build with a job on each core would get.
    cgroup.favour(crate::pace::cores())?;
    cgroup.hand_down_controllers()?;
    Ok((run, in_use))
}

/// `enter HOST [COMMAND...]` lets a person into a running host.
fn write_enter_script(run: &Path, unshare: u32) -> Result<()> {
    let script = format!(
        "#!/bin/sh\nleader=$(cat \"$(dirname \"$0\")/hosts/$1/leader\") || exit\nshift\n\
         [ $# -gt 0 ] || set -- bash\n\
         exec nsenter --mount=/proc/{unshare}/ns/mnt --pid=/proc/{unshare}/ns/pid_for_children \\\n  \
         nsenter -a -t \"$leader\" env -i PATH=/usr/sbin:/usr/bin HOME=/root TERM=\"$TERM\" \"$@\"\n"
    );
    fs::write(run.join("enter"), script)?;
    Ok(fs::set_permissions(run.join("enter"), Permissions::from_mode(0o700))?)
}

fn remove_run(run: &Path) -> Result<()> {
    if run.join("cgroups").exists() {
        cgroup_of(run)?.remove()?;
    }
    cache::remove_tree(run)
}
