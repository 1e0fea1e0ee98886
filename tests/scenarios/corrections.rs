//! A node that a typo kept from starting joins once that is corrected, and a new address reaches every file.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, Product, Supervisor, eventually, scenario, seconds, within,
};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_typo_in_the_settings),
    scenario!(a_typo_in_the_settings_of_k3s),
    scenario!(a_typo_in_the_clusters_config).long().full_only(),
    scenario!(a_new_address_reaches_every_file),
];

const TYPO: &str = "kubelet-args: [max-pod=50]\n";
const CORRECT: &str = "kubelet-args: [max-pods=50]\n";

/// Waits until the kubelet has failed for a while, so that the backoff of its restarts is long.
fn wait_until_stuck(host: &Host) -> Result<()> {
    host.wait_reason("KubeletFailed")?;
    eventually("systemd to restart it", || {
        ensure!(
            host.sh("systemctl show --property=NRestarts kubelet k3s-agent")?
                .contains(|c| ('1'..='9').contains(&c))
        );
        Ok(())
    })
}

fn ensure_recovers(lab: &Lab, cluster: &Cluster, host: &Host) -> Result<()> {
    let corrected = std::time::Instant::now();
    within(seconds(30), "the node to be ready", || host.has_reason("Ready"))?;
    lab.figure("from the correction to Ready", format_args!("{:.1} s", corrected.elapsed().as_secs_f64()));
    ensure!(cluster.wait_ready(host)?.text("/status/capacity/pods") == "50", "the correction was lost");
    Ok(())
}

fn a_typo_in_the_settings(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?.config(&(cluster.config() + TYPO)))?;
    wait_until_stuck(&host)?;
    host.sh("systemctl stop muster-agent")?;
    host.write(CONFIG_FILE, cluster.config() + CORRECT)?;
    ensure_mentions(&host.agent("plan")?.text()?, "write the kubelet's files anew")?;
    host.reboot()?;
    ensure_recovers(lab, &cluster, &host)
}

fn a_typo_in_the_settings_of_k3s(lab: &Lab) -> Result<()> {
    let supervisor = Supervisor::start(lab, Product::K3s, &lab.shared_cluster()?)?;
    let host = lab.boot(supervisor.worker()?.config(&(supervisor.config() + TYPO)))?;
    wait_until_stuck(&host)?;
    host.write(CONFIG_FILE, supervisor.config() + CORRECT)?;
    ensure_recovers(lab, &supervisor.cluster, &host)
}

fn a_typo_in_the_clusters_config(lab: &Lab) -> Result<()> {
    const PATH: &str = "/api/v1/namespaces/kube-system/configmaps/kubelet-config";
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let whole = cluster.api.get(PATH)?["data"]["kubelet"].as_str().unwrap_or_default().to_owned();
    let publish = |pods: &str| {
        cluster.api.patch(PATH, &json!({ "data": { "kubelet": format!("{whole}maxPods: {pods}\n") } }))
    };
    publish("lots")?;
    let host = lab.boot(cluster.worker()?)?;
    wait_until_stuck(&host)?;
    publish("50")?;
    ensure_recovers(lab, &cluster, &host)
}

fn a_new_address_reaches_every_file(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config() + "kubelet-config: {address: '{node-ip}'}\nlabels: {ip: '{node-ip}'}\n";
    let host = lab.boot(cluster.blank()?.config(&config).cni())?;
    join(&host)?;
    let (old, new) = (host.address(), cluster.network().new_address()?);
    host.write(CONFIG_FILE, config + CORRECT)?;
    host.sh(&format!("ip address del {old}/24 dev eth0; ip address add {new}/24 dev eth0"))?;
    join(&host)?;
    let files = host.sh("cd /var/lib/kubelet; cat config.yaml kubeadm-flags.env muster.conf.d/*")?;
    ensure!(
        files.matches(&new.to_string()).count() == 4 && !files.contains("max-pods"),
        "the files are {files}"
    );
    host.sh(&format!("ss -ltn | grep -F {new}:10250")).map(drop)
}
