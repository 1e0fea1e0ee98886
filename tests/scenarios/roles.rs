//! Labels, taints and kubelet settings reach the node, and stay.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, WAIVED_CHECKS, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(settings_arrive),
    scenario!(settings_survive_kubeadm_upgrade_node),
    scenario!(after_a_reimage_labels_follow_and_taints_are_reported),
];

const ROLE: &str = "labels: {pool: gpu}
taints: ['gpu=true:NoSchedule']
kubelet-args: [max-pods=64]
kubelet-config: {containerLogMaxFiles: 7}
";

fn ensure_role(cluster: &Cluster, host: &Host, log_files: u32) -> Result<()> {
    let node = cluster.wait_ready(host)?;
    ensure!(node.label("pool") == Some("gpu"), "the labels are {}", node.0["metadata"]["labels"]);
    ensure!(node.taints().contains(&"gpu=true:NoSchedule".into()), "the taints are {:?}", node.taints());
    let path = format!("/api/v1/nodes/{}/proxy/configz", host.name());
    let running = &eventually("the kubelet's own config", || cluster.api.get(&path))?["kubeletconfig"];
    let expected = [
        ("maxPods", json!(64)),
        ("containerLogMaxFiles", json!(log_files)),
        // These two are the cluster's.
        ("imageGCHighThresholdPercent", json!(100)),
        ("rotateCertificates", json!(true)),
    ];
    for (key, value) in expected {
        ensure!(running[key] == value, "the kubelet runs with {key}: {}", running[key]);
    }
    Ok(())
}

fn settings_arrive(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&(cluster.config() + ROLE)))?;
    ensure_role(&cluster, &host, 7)?;
    // The role's own taint does not count against it.
    host.agent("wait --for schedulable --timeout 2m")?.exits(0).map(drop)
}

fn settings_survive_kubeadm_upgrade_node(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&(cluster.config() + ROLE)).kubeadm())?;
    let before = listing(&host, "/var/lib/kubelet/config.yaml")?;

    // Stopped, so that the agent cannot put back what the upgrade takes away.
    host.sh("systemctl stop muster-agent")?;
    host.sh(&format!("kubeadm upgrade node --ignore-preflight-errors {}", WAIVED_CHECKS.join(",")))?;
    ensure!(listing(&host, "/var/lib/kubelet/config.yaml")? != before, "kubeadm wrote no config");
    host.sh("systemctl restart kubelet")?;
    // The kubelet of 1.29 reads no drop-ins, so there kubelet-config gives way to the default.
    ensure_role(&cluster, &host, if lab.kubernetes_minor() == 29 { 5 } else { 7 })?;
    wait_for_heartbeat(&cluster, &host)
}

fn after_a_reimage_labels_follow_and_taints_are_reported(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = |role: &str| cluster.config() + role;
    let old_role = config("labels: {pool: gpu, rack: a}\ntaints: ['gpu=true:NoSchedule']\n");
    let old = boot_joined(lab, &cluster, cluster.worker()?.config(&old_role))?;
    cluster.kubectl(&format!("label node {} owner=admin", old.name()))?;
    old.power_off()?;

    let new_role = config("labels: {pool: web, tier: front}\ntaints: ['web=true:NoSchedule']\n");
    let host = lab.boot(old.spec().reimaged().config(&new_role).service().cni())?;
    cluster.wait_ready(&host)?;
    let status = host.wait_reason("RoleDrift")?;
    eventually("the labels to follow", || {
        let node = cluster.node(host.name())?;
        let labels = ["pool", "tier", "rack", "owner"].map(|key| node.label(key));
        ensure!(labels == [Some("web"), Some("front"), None, Some("admin")], "they are {labels:?}");
        let listed = node.annotation("muster.dev/labels");
        ensure!(listed == Some("pool,tier"), "the annotation lists {listed:?}");
        Ok(())
    })?;

    let Some((_, fix)) = status.text("next").split_once("kubectl taint") else {
        anyhow::bail!("no fix in {status}");
    };
    cluster.kubectl(&format!("taint {}", fix.split('`').next().unwrap_or_default()))?;
    let taints = cluster.node(host.name())?.taints();
    ensure!(taints.contains(&"web=true:NoSchedule".into()), "the fix left {taints:?}");
    ensure!(!taints.contains(&"gpu=true:NoSchedule".into()), "the fix left {taints:?}");
    host.wait_reason("Ready").map(drop)
}
