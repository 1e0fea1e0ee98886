//! A person works on a node: with the agent paused, or to take the node out.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Lab, scenario, seconds, throughout};

use crate::deployment::Deployment;
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_pause_outlasts_a_reboot_and_ends).long(),
    scenario!(a_reset_warns_of_pods_and_can_drain).long(),
];

fn a_pause_outlasts_a_reboot_and_ends(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.agent("pause")?.exits(0)?;
    host.sh("systemctl disable --now kubelet")?;
    host.wait_reason("Paused")?;
    host.reboot()?;
    ensure!(host.wait_reason("Paused")?.0["paused"] == true, "the status does not say so");
    // Longer than a stopped kubelet is otherwise left.
    throughout(seconds(70), "the kubelet stays stopped", || {
        let _: () = ensure!(!host.is_active("kubelet")?);
        Ok(())
    })?;
    host.agent("resume")?.exits(0)?;
    wait_joined(&cluster, &host)?;

    host.agent("pause --for 5s")?.exits(0)?;
    host.sh(&format!("rm {KUBECONFIG}"))?;
    muster_lab::eventually("the repair", || {
        let _: () = ensure!(host.exists(KUBECONFIG)?);
        Ok(())
    })?;
    ensure_mentions(&host.agent("history")?.text()?, "the agent is paused until")
}

fn a_reset_warns_of_pods_and_can_drain(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    ensure!(agent_json(&host, "join --wait ready", 0)?["changed"] == true, "a first join changes the host");
    ensure!(agent_json(&host, "join", 0)?["changed"] == false, "a second join changes nothing");
    let deployment = Deployment::create(&cluster, &host, "web")?;
    let process = deployment.wait_process(&host)?;
    deployment.protect()?;
    let warning = host.agent("reset --dry-run")?.exits(0)?;
    ensure!(warning.mentions("--drain"), "there is no warning: {warning}");

    host.agent("reset --yes --drain --drain-timeout soon")?.exits(2)?;
    host.agent("reset --yes --drain --drain-timeout 30s")?.fails_with(1, "ResetBlocked")?;
    ensure!(deployment.process(&host)? == Some(process), "the budget was not respected");
    ensure!(!is_cordoned(&cluster, &host)?, "the cordon was left");

    deployment.release()?;
    ensure!(agent_json(&host, "reset --yes --drain", 0)?["changed"] == true, "a reset changes the host");
    let pods = deployment.pods()?;
    ensure!(pods.iter().all(|pod| pod["spec"]["nodeName"].is_null()), "the pod was not evicted: {pods:?}");
    ensure!(agent_json(&host, "reset --yes", 0)?["changed"] == false, "a second reset changes nothing");
    ensure_not_joined(&host)
}
