//! A working agent gets other settings.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Lab, Product, eventually, scenario};

use super::support::*;
use crate::support::{
    KILLS_THE_KUBELET, boot_joined, container_ids, ensure_mentions, ensure_same, max_pods, wait_change,
};

for_both_products!(a_change_is_applied_and_a_bad_one_rolled_back);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::a_change_is_applied_and_a_bad_one_rolled_back).long(),
    scenario!(rke2::a_change_is_applied_and_a_bad_one_rolled_back).long().full_only(),
];

fn a_change_is_applied_and_a_bad_one_rolled_back(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, config) = (&supervisor.cluster, |more: &str| supervisor.config() + more);
    let host = boot_joined(
        lab,
        cluster,
        supervisor.blank()?.config(&config("kubelet-args: [max-pods=50]\n")).service(),
    )?;
    cluster.run_pod(&host)?;
    let containers = container_ids(&host)?;

    let mirror = "registry-mirrors: {docker.io: 'https://mirror.invalid'}\n";
    host.write(CONFIG_FILE, config(&format!("{mirror}kubelet-config: {{maxPods: 64}}\n")))?;
    wait_change(&host, "held")?;
    host.agent("apply")?.exits(0)?;
    ensure!(max_pods(cluster, &host)? == "64", "the kubelet lacks the setting");
    ensure_mentions(&host.read(&product.etc("registries.yaml"))?, "https://mirror.invalid")?;

    host.write(
        CONFIG_FILE,
        config(&format!("{mirror}kubelet-config: {{maxPods: 70, {KILLS_THE_KUBELET}}}\n")),
    )?;
    ensure_mentions(&host.agent("apply")?.exits(1)?.stderr, "rolled back")?;
    host.wait_reason("Ready")?;
    ensure!(max_pods(cluster, &host)? == "64", "the old config is not back");
    ensure_same("the containers", &containers, &container_ids(&host)?)?;

    // New credentials come with all files anew, and with nothing that is pending.
    host.write(CONFIG_FILE, config(&format!("{mirror}kubelet-config: {{maxPods: 30}}\n")))?;
    wait_change(&host, "held")?;
    let (unit, certificate) = (product.unit("agent"), product.data("agent/client-kubelet.crt"));
    let started = host.unit(&unit, "InvocationID")?;
    host.sh(&format!(": >{certificate}; : >/var/lib/muster/node.pem; systemctl restart muster-agent"))?;
    eventually("the repair", || {
        ensure!(host.unit(&unit, "InvocationID")? != started && !host.read(&certificate)?.is_empty());
        host.has_reason("Ready")
    })?;
    ensure!(max_pods(cluster, &host)? == "64", "the repair brought a setting that needs a drain");
    wait_change(&host, "held").map(drop)
}
