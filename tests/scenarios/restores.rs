//! etcd is emptied or restored from a snapshot, under nodes that work.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, ClusterSpec, Host, Lab, eventually, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_only_control_plane_keeps_its_kubelet_over_an_empty_etcd).long(),
    scenario!(workers_outlive_a_restore).long().full_only(),
];

/// Runs a script while etcd and the API server are down.
fn with_etcd_down(cluster: &Cluster, script: &str) -> Result<()> {
    stop_static_pods(cluster, &["kube-apiserver", "etcd"])?;
    cluster.host().sh(script)?;
    start_static_pods(cluster)
}

fn ensure_kubelet_stays(hosts: &[&Host], span: u64) -> Result<()> {
    throughout(seconds(span), "no kubelet is stopped", || {
        for host in hosts {
            let status = host.status()?;
            ensure!(status.text("reason") != "Left", "{} has left", host.name());
            ensure!(status.text("reason") != "WaitingForPredecessor", "{} has lost its name", host.name());
            ensure!(!host.journal("muster-agent")?.contains("stop the kubelet"), "{}'s was", host.name());
        }
        Ok(())
    })
}

fn the_only_control_plane_keeps_its_kubelet_over_an_empty_etcd(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let host = cluster.host();
    host.install_cni()?;
    host.sh("systemctl start muster-agent")?;
    wait_joined(&cluster, host)?;

    stop_static_pods(&cluster, &["kube-apiserver", "etcd"])?;
    host.sh("mv /var/lib/etcd/member /root/member")?;
    host.sh("mv /root/*.yaml /etc/kubernetes/manifests/")?;
    eventually("the empty cluster", || host.sh("curl -sk https://127.0.0.1:6443/readyz | grep -x ok"))?;
    ensure_kubelet_stays(&[host], 25)?;

    stop_static_pods(&cluster, &["kube-apiserver", "etcd"])?;
    host.sh("rm -r /var/lib/etcd/member")?;
    // With the manifests and the data both set aside, it is still a control plane.
    host.agent("reset --yes")?.fails_with(3, "HoldsDatastore")?;
    host.sh("mv /root/member /var/lib/etcd/")?;
    start_static_pods(&cluster)?;
    wait_joined(&cluster, host)?;

    // Even a real deletion leaves etcd's kubelet running, and a Node that returns is a member.
    cluster.delete_node(host.name())?;
    host.wait_reason("Left")?;
    ensure!(host.is_active("kubelet")?, "the kubelet was stopped");
    host.sh("systemctl restart kubelet")?;
    wait_joined(&cluster, host).map(drop)
}

fn workers_outlive_a_restore(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let before = boot_joined(lab, &cluster, cluster.worker()?)?;
    with_etcd_down(&cluster, "cp -a /var/lib/etcd/member /root/snapshot")?;

    before.power_off()?;
    let reimaged =
        boot_joined(lab, &cluster, before.spec().reimaged().config(&cluster.config()).service().cni())?;
    let cordoned = boot_joined(lab, &cluster, cluster.worker()?)?;
    cluster.kubectl(&format!("cordon {}", cordoned.name()))?;
    eventually("the cordon to be seen", || ensure_mentions(cordoned.status()?.text("message"), "cordoned"))?;

    with_etcd_down(&cluster, "rm -r /var/lib/etcd/member; mv /root/snapshot /var/lib/etcd/member")?;
    ensure_kubelet_stays(&[&reimaged, &cordoned], 25)?;
    for host in [&reimaged, &cordoned] {
        wait_joined(&cluster, host)?;
        ensure!(certificates_requested(&cluster, host)? <= 2, "{} asked for a certificate", host.name());
    }
    ensure_kubelet_stays(&[&reimaged, &cordoned], 1)
}
