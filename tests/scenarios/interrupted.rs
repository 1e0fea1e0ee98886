//! The agent is killed at each step that changes the host, and the next pass completes the work.
//!
//! strace finds the steps in a run that is left alone, and then delivers SIGKILL at one per run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Host, Lab, STATUS_FILE, eventually, scenario};

use crate::reset::{ensure_cleared, mount_volumes, volume_checksums};
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_join_at_every_step).long().full_only(),
    scenario!(a_reset_at_each_kind_of_step).long(),
    scenario!(a_reset_at_every_step).long().full_only(),
];

/// `?` lets strace pass over a call that this architecture lacks.
const CALLS: &str =
    "?rename,?renameat,renameat2,?symlink,symlinkat,?unlink,unlinkat,?rmdir,umount2,clone,clone3,?vfork";
/// Threads are followed, and child programs are not.
const STRACE: &str = "strace -f -b execve -o /run/trace";
const KILLED: i32 = 128 + 9;

/// For each system call, the turns at which it succeeded. strace counts turns per thread.
type Steps = BTreeMap<String, BTreeSet<usize>>;

fn find_steps(host: &Host, arguments: &str) -> Result<Steps> {
    host.sh(&format!("{STRACE} -e trace={CALLS} muster-agent {arguments}"))?;
    let (mut turns, mut steps) = (BTreeMap::new(), Steps::new());
    let trace = host.read("/run/trace")?;
    for line in trace.lines() {
        let Some((thread, call)) = line.split_once('(').and_then(|(head, _)| head.split_once(' ')) else {
            continue;
        };
        let call = call.trim();
        if CALLS.split(',').any(|known| known.trim_start_matches('?') == call) {
            let turn = turns.entry((thread, call)).and_modify(|turn| *turn += 1).or_insert(1);
            if !line.contains(" = -1 ") {
                steps.entry(call.into()).or_default().insert(*turn);
            }
        }
    }
    ensure!(steps.keys().any(|call| call.starts_with("rename")), "no write was traced:\n{trace}");
    Ok(steps)
}

/// Calls `round` for each step, with the command prefix that kills there. It says whether the kill came.
fn kill_at_each(lab: &Lab, steps: &Steps, mut round: impl FnMut(&str) -> Result<bool>) -> Result<()> {
    let (mut planned, mut kills) = (0, 0);
    for (call, turn) in steps.iter().flat_map(|(call, turns)| turns.iter().map(move |turn| (call, turn))) {
        let killer = format!("{STRACE} -e trace={call} -e inject={call}:signal=KILL:when={turn}");
        kills += usize::from(round(&killer).with_context(|| format!("with a kill at {call} number {turn}"))?);
        planned += 1;
    }
    let by_call: Vec<_> = steps.iter().map(|(call, turns)| format!("{} {call}", turns.len())).collect();
    lab.figure("kills", format_args!("{kills} at {planned} steps ({})", by_call.join(", ")));
    // A run that waits less reports less, and so may end before a late turn comes.
    ensure!(kills * 3 >= planned * 2, "only {kills} of {planned} runs were killed");
    Ok(())
}

fn was_killed(host: &Host, killer: &str, arguments: &str) -> Result<bool> {
    let run = host.try_sh(&format!("{killer} muster-agent {arguments}"))?;
    ensure!(run.code == KILLED || run.code == 0, "it failed by itself: {run}");
    Ok(run.code == KILLED)
}

fn a_join_at_every_step(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let steps = find_steps(&host, "join --node-name traced")?;
    let mut round = 0;
    kill_at_each(lab, &steps, |killer| {
        // Blank again, at a fraction of the cost of a new host.
        host.sh("systemctl disable -q --now kubelet; rm -rf /etc/kubernetes /var/lib/kubelet/* /var/lib/muster /run/muster")?;
        round += 1;
        let name = format!("{}-{round}", host.name());
        let arguments = format!("join --node-name {name} --timeout 2m");
        let killed = was_killed(&host, killer, &arguments)?;

        host.agent(&format!("{arguments} --wait ready"))?.exits(0)?;
        cluster.wait_ready_as(&host, &name)?;
        ensure!(host.is_enabled("kubelet")?, "the kubelet is not enabled");
        host.agent("gate")?.exits(0)?;
        cluster.delete_node(&name)?;
        Ok(killed)
    })
}

/// Takes up to `most` turns of each call, evenly spread, with the first and the last.
fn a_reset_at(lab: &Lab, most: usize) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let pod = cluster.run_pod(&host)?;
    let prepare = || {
        join(&host)?;
        cluster.wait_pod(&host, &pod)?;
        mount_volumes(&host, "volume bottom stacked; volume top stacked; systemctl start kubelet")?;
        volume_checksums(&host)
    };
    prepare()?;
    let mut steps = find_steps(&host, "reset --yes")?;
    ensure!(steps.contains_key("umount2") && steps.contains_key("unlinkat"), "the steps are {steps:?}");
    for turns in steps.values_mut().filter(|turns| turns.len() > most) {
        let all: Vec<_> = turns.iter().copied().collect();
        *turns = (0..most).map(|index| all[index * (all.len() - 1) / (most - 1)]).collect();
    }

    kill_at_each(lab, &steps, |killer| {
        let volumes = prepare()?;
        let killed = was_killed(&host, killer, "reset --yes")?;
        host.sh(&format!("rm -f {STATUS_FILE}; systemctl reset-failed; systemctl start muster-agent"))?;
        let status = eventually("the service to settle", || {
            host.has_reason("Left").or_else(|_| host.has_reason("Ready"))
        })?;
        host.sh("systemctl stop muster-agent")?;
        if status.text("reason") == "Ready" {
            // The kill came before the intent was recorded, so nothing may have happened yet.
            ensure!(
                host.pod_process(&pod)?.is_some() && host.exists(CERTIFICATE)?,
                "half a reset was forgotten"
            );
            host.agent("reset --yes")?.exits(0)?;
        }
        ensure_cleared(&host)?;
        ensure!(containers(&host)?.is_empty(), "containers are left");
        ensure_same("the volumes", &volumes, &volume_checksums(&host)?)?;
        Ok(killed)
    })
}

fn a_reset_at_each_kind_of_step(lab: &Lab) -> Result<()> {
    a_reset_at(lab, 4)
}

fn a_reset_at_every_step(lab: &Lab) -> Result<()> {
    a_reset_at(lab, usize::MAX)
}
