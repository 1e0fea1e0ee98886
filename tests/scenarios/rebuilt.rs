//! The node's state belongs to another cluster than the one that its settings name.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Lab, Network, scenario, seconds, within};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(behind_the_same_vip).long(),
    scenario!(at_a_new_address).long(),
    scenario!(an_image_from_a_cluster_that_is_gone),
    scenario!(a_member_of_a_live_cluster_moves_only_with_reset_always),
];

/// A cluster on the same network as `other`, at another address.
fn beside(lab: &Lab, other: &Cluster, vip: u8) -> Result<Cluster> {
    let (network, vip) = (Some(other.network().clone()), Network::address(vip));
    lab.own_cluster(ClusterSpec { network, vip, ..ClusterSpec::default() })
}

fn behind_the_same_vip(lab: &Lab) -> Result<()> {
    let old = lab.own_cluster(ClusterSpec::default())?;
    let host = boot_joined(lab, &old, old.worker()?)?;
    let workload = Workload::start(&old, &host)?;
    old.host().power_off()?;
    let new =
        lab.own_cluster(ClusterSpec { network: Some(old.network().clone()), ..ClusterSpec::default() })?;

    host.wait_reason("CaMismatch")?;
    workload.ensure_untouched()?;
    host.write(CONFIG_FILE, new.config() + "reset: never\n")?;
    host.wait_reason("ResetRequired")?;
    workload.ensure_untouched()?;

    host.write(CONFIG_FILE, new.config())?;
    wait_joined(&new, &host)?;
    workload.ensure_cleared_from(&host)?;
    new.run_pod(&host).map(drop)
}

fn at_a_new_address(lab: &Lab) -> Result<()> {
    let new = lab.shared_cluster()?;
    let old = beside(lab, &new, 101)?;
    let host = boot_joined(lab, &old, old.worker()?)?;
    let workload = Workload::start(&old, &host)?;

    let silent_since = std::time::Instant::now();
    old.host().power_off()?;
    host.write(CONFIG_FILE, new.config())?;
    within(seconds(200), "the pod to be stopped", || {
        ensure!(host.pod_process(&workload.pod)?.is_none(), "it runs, and the status is {}", host.status()?);
        Ok(())
    })?;
    let waited = silent_since.elapsed();
    lab.figure("waited for the old cluster", format_args!("{waited:.1?}"));
    ensure!(waited >= seconds(60), "it gave the old cluster up after {waited:.1?}");
    wait_joined(&new, &host)?;
    workload.ensure_cleared_from(&host)
}

fn an_image_from_a_cluster_that_is_gone(lab: &Lab) -> Result<()> {
    let old = lab.own_cluster(ClusterSpec::default())?;
    let template = boot_joined(lab, &old, old.worker()?)?;
    let workload = Workload::start(&old, &template)?;
    template.power_off()?;
    old.host().power_off()?;

    let new = lab.shared_cluster()?;
    let host = boot_joined(lab, &new, new.blank()?.disk_of(&template).config(&new.config()))?;
    workload.ensure_cleared_from(&host)?;
    new.run_pod(&host).map(drop)
}

fn a_member_of_a_live_cluster_moves_only_with_reset_always(lab: &Lab) -> Result<()> {
    let new = lab.shared_cluster()?;
    let old = beside(lab, &new, 102)?;
    let host = boot_joined(lab, &old, old.worker()?)?;
    let workload = Workload::start(&old, &host)?;

    host.write(CONFIG_FILE, new.config())?;
    host.wait_reason("MemberOfOtherCluster")?;
    host.agent("join --timeout 1m")?.fails_with(3, "MemberOfOtherCluster")?;
    workload.ensure_untouched()?;

    host.write(CONFIG_FILE, new.config() + "reset: always\n")?;
    wait_joined(&new, &host)?;
    workload.ensure_cleared_from(&host)
}
