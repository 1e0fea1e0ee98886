//! No pod lands on a node until what `ready-when` names is there, at every boot.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, HostSpec, Lab, eventually, scenario, seconds, throughout};

use crate::deployment::Deployment;
use crate::support::*;

pub const SCENARIOS: &[Scenario] =
    &[scenario!(it_holds_at_a_join_a_reboot_and_a_reimage).long(), scenario!(a_persons_cordon_is_not_lifted)];

/// It goes with each boot.
const DRIVER: &str = "/run/driver";

fn gated(cluster: &Cluster, spec: HostSpec, conditions: &str) -> HostSpec {
    let role = format!("taints: [spare=yes:PreferNoSchedule]\nready-when: {conditions}\n");
    spec.config(&(cluster.config() + &role)).cni().service()
}

/// The host is off, and its Node, if it has one, still reads Ready.
fn ensure_held_back(cluster: &Cluster, host: &Host, boot: &str) -> Result<()> {
    let deployment = Deployment::create(cluster, host, boot)?;
    eventually("its pod", || {
        let _: () = ensure!(!deployment.pods()?.is_empty(), "there is none");
        Ok(())
    })?;
    host.power_on()?;
    cluster.wait_ready(host)?;
    ensure_mentions(host.wait_reason("WaitingForConditions")?.text("message"), DRIVER)?;
    throughout(seconds(10), &format!("no pod runs after the {boot}"), || {
        let pods = deployment.pods()?;
        let has_started =
            pods.iter().any(|pod| !pod["status"]["containerStatuses"][0]["containerID"].is_null());
        ensure!(!has_started && deployment.process(host)?.is_none(), "the pods are {pods:?}");
        Ok(())
    })?;
    host.write(DRIVER, "")?;
    deployment.wait_process(host)?;
    host.wait_reason("Ready").map(drop)
}

fn it_holds_at_a_join_a_reboot_and_a_reimage(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let conditions = format!("{{files: [{DRIVER}]}}");
    let host = lab.install(gated(&cluster, cluster.blank()?, &conditions))?;
    ensure_held_back(&cluster, &host, "join")?;
    let node = cluster.node(host.name())?;
    ensure!(node.taints() == ["spare=yes:PreferNoSchedule"], "the taints are {:?}", node.taints());

    host.sh(&format!("rm {DRIVER}"))?;
    throughout(seconds(8), "it has held for this boot", || host.has_reason("Ready").map(drop))?;
    host.power_off()?;
    ensure_held_back(&cluster, &host, "reboot")?;

    host.power_off()?;
    let reimaged = gated(&cluster, host.spec().reimaged(), &conditions);
    ensure_held_back(&cluster, &lab.install(reimaged)?, "reimage")
}

fn a_persons_cordon_is_not_lifted(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(gated(&cluster, cluster.blank()?, "{units: [driver.service]}"))?;
    let start_driver = || host.sh("systemd-run --unit driver sleep inf");
    host.wait_reason("WaitingForConditions")?;
    // The node's own cordon is no farewell.
    cluster.delete_node(host.name())?;
    cluster.wait_ready(&host)?;
    ensure!(is_cordoned(&cluster, &host)?, "it came back open");
    start_driver()?;
    host.wait_reason("Ready")?;

    cluster.kubectl(&format!("cordon {}", host.name()))?;
    host.reboot()?;
    host.wait_reason("WaitingForConditions")?;
    start_driver()?;
    eventually("the condition to hold", || {
        let _: () = ensure!(host.status()?.text("reason") != "WaitingForConditions");
        Ok(())
    })?;
    throughout(seconds(8), "it stays cordoned", || {
        let _: () = ensure!(is_cordoned(&cluster, &host)?, "it is open");
        Ok(())
    })
}
