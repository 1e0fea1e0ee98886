//! Trouble that is not the node's own costs it nothing.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, scenario, seconds};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_api_server_is_down).long().full_only(),
    scenario!(the_node_is_partitioned).long(),
    scenario!(the_pin_is_wrong_on_a_joined_node).long(),
];

/// Outlasts the agent's 60 s rules. A restart makes it judge the trouble afresh, as it would at boot.
fn endure(host: &Host, workload: &Workload) -> Result<()> {
    host.sh("systemctl restart muster-agent")?;
    std::thread::sleep(seconds(75));
    workload.ensure_untouched()
}

fn ensure_recovered(cluster: &Cluster, host: &Host, workload: &Workload) -> Result<()> {
    wait_for_heartbeat(cluster, host)?;
    wait_joined(cluster, host)?;
    ensure!(certificates_requested(cluster, host)? == 1, "it asked for another certificate");
    workload.ensure_untouched()
}

fn the_api_server_is_down(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    cluster.host().power_off()?;
    endure(&host, &workload)?;
    host.wait_reason("ServerUnreachable")?;

    cluster.host().power_on()?;
    ensure_recovered(&cluster, &host, &workload)
}

fn the_node_is_partitioned(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    disconnect(&host, "drop")?;
    endure(&host, &workload)?;
    host.wait_reason("ServerUnreachable")?;

    reconnect(&host)?;
    ensure_recovered(&cluster, &host, &workload)
}

fn the_pin_is_wrong_on_a_joined_node(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    host.write(CONFIG_FILE, cluster.config().replace(&cluster.pin, WRONG_PIN) + "reset: always\n")?;
    endure(&host, &workload)?;
    let status = host.status()?;
    ensure!(status.facts()? == [true; 3], "the status is {status}");

    host.write(CONFIG_FILE, cluster.config())?;
    ensure_recovered(&cluster, &host, &workload)
}
