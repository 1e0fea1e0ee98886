//! The node's state belongs to another cluster than the one that its settings name.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, ClusterSpec, Lab, PAUSE, eventually, scenario, seconds, within};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(behind_the_same_vip).long(),
    scenario!(at_a_new_address).long().full_only(),
    scenario!(damaged_credentials_do_not_carry_a_node_to_the_other_cluster),
    scenario!(an_image_from_a_cluster_that_is_gone),
    scenario!(a_member_of_a_live_cluster_moves_only_with_reset_always),
];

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
    let [idle, busy] = [lab.boot(old.worker()?)?, lab.boot(old.worker()?)?];
    // A static pod is the image's, and no work of the old cluster's.
    idle.write("/etc/kubernetes/manifests/site.yaml", static_pod())?;
    wait_joined(&old, &idle)?;
    eventually("the static pod", || idle.sh("pgrep -f 'sleep 3600$'"))?;
    wait_joined(&old, &busy)?;
    let workload = Workload::start(&old, &busy)?;
    let silent_since = std::time::Instant::now();
    old.host().power_off()?;
    for host in [&idle, &busy] {
        host.write(CONFIG_FILE, new.config())?;
    }
    within(seconds(200), "the idle node to move", || new.node(idle.name()))?;
    let waited = silent_since.elapsed();
    lab.figure("waited for the old cluster", format_args!("{waited:.1?}"));
    ensure!(waited >= seconds(60), "it gave the old cluster up after {waited:.1?}");

    ensure_mentions(busy.wait_reason("ResetRequired")?.text("next"), "muster-agent join")?;
    workload.ensure_untouched()?;
    busy.write(CONFIG_FILE, new.config() + "reset: always\n")?;
    wait_joined(&new, &busy)?;
    workload.ensure_cleared_from(&busy)
}

fn static_pod() -> String {
    let command = ["/bin/sh", "-c", "while :; do sleep 3600; done"];
    let container = json!({"name": "main", "image": PAUSE, "imagePullPolicy": "Never", "command": command});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "site"}, "spec": {"containers": [container]}})
        .to_string()
}

fn damaged_credentials_do_not_carry_a_node_to_the_other_cluster(lab: &Lab) -> Result<()> {
    let other = lab.shared_cluster()?;
    let own = beside(lab, &other, 103)?;
    let host = boot_joined(lab, &own, own.worker()?)?;
    let workload = Workload::start(&own, &host)?;
    host.write(CONFIG_FILE, other.config())?;
    host.wait_reason("MemberOfOtherCluster")?;
    host.sh(&format!(": >{CERTIFICATE}; systemctl restart muster-agent"))?;
    host.wait_reason("ResetRequired")?;
    workload.ensure_still_running()?;
    host.write(CONFIG_FILE, own.config())?;
    wait_joined(&own, &host)?;
    workload.ensure_still_running()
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
