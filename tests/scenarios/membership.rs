//! Nodes that others joined or removed.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, RECORD_FILE, eventually, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_node_that_kubeadm_joined_is_adopted),
    scenario!(a_deleted_node_returns),
    scenario!(join_brings_a_drained_node_back_beside_the_service),
    scenario!(a_drained_and_deleted_node_stays_out).long(),
    scenario!(after_a_reset_the_running_service_stays_out),
    scenario!(a_stopped_kubelet_is_started),
];

fn a_node_that_kubeadm_joined_is_adopted(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()).kubeadm().cni().enable("kubelet"))?;
    host.sh(&cluster.kubeadm_join())?;
    cluster.wait_ready(&host)?;
    let workload = Workload::start(&cluster, &host)?;

    host.sh("systemctl start muster-agent")?;
    host.wait_reason("Ready")?;
    eventually("the record and the claim", || {
        let lease = cluster.lease(host.name())?;
        ensure!(lease["metadata"]["annotations"]["muster.dev/machine"].is_string(), "the Lease is {lease}");
        host.read(RECORD_FILE)
    })?;
    throughout(seconds(3), "the node is left alone", || workload.ensure_untouched())?;
    ensure!(certificates_requested(&cluster, &host)? == 1, "the agent asked for a certificate");
    Ok(())
}

fn a_deleted_node_returns(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let (old, certificate) = (cluster.node(host.name())?, host.read(CERTIFICATE)?);
    cluster.kubectl(&format!("delete node {}", host.name()))?;

    ensure!(wait_joined(&cluster, &host)?.uid() != old.uid(), "the Node was not deleted");
    ensure!(host.read(CERTIFICATE)? == certificate, "a restart of the kubelet would have done");
    eventually("the claim to be restored", || {
        let lease = cluster.lease(host.name())?;
        ensure!(lease["metadata"]["annotations"]["muster.dev/machine"].is_string(), "the Lease is {lease}");
        Ok(())
    })
}

/// It stays out, through a reboot too, until somebody runs `join`.
fn ensure_stays_out(cluster: &Cluster, host: &Host) -> Result<()> {
    let stays_out = || {
        host.wait_reason("Left")?;
        throughout(seconds(15), "the node stays out", || {
            host.has_reason("Left")?;
            ensure!(!host.is_active("kubelet")?, "its kubelet runs");
            ensure!(cluster.find_node(host.name())?.is_none(), "its Node is back");
            Ok(())
        })
    };
    stays_out()?;
    host.reboot()?;
    stays_out()?;
    join(host)?;
    wait_joined(cluster, host).map(drop)
}

fn join_brings_a_drained_node_back_beside_the_service(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    cluster.kubectl(&format!("cordon {}", host.name()))?;
    eventually("the cordon to be seen", || ensure_mentions(host.status()?.text("message"), "cordoned"))?;
    cluster.delete_node(host.name())?;
    host.wait_reason("Left")?;
    // A slow start leaves the service time to act on what it last heard.
    host.write("/etc/systemd/system/kubelet.service.d/slow.conf", "[Service]\nExecStartPre=sleep 3\n")?;
    host.sh("systemctl daemon-reload")?;
    join(&host)?;
    wait_joined(&cluster, &host).map(drop)
}

fn a_drained_and_deleted_node_stays_out(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    cluster.run_pod(&host)?;
    cluster.kubectl(&format!("drain --force {}", host.name()))?;
    cluster.kubectl(&format!("delete node {}", host.name()))?;
    ensure_stays_out(&cluster, &host)
}

fn after_a_reset_the_running_service_stays_out(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.agent("reset --yes")?.exits(0)?;
    ensure_not_joined(&host)?;
    ensure!(host.is_active("muster-agent")?, "the service was stopped");
    cluster.kubectl(&format!("delete node {} --ignore-not-found", host.name()))?;
    ensure_stays_out(&cluster, &host)
}

fn a_stopped_kubelet_is_started(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh("systemctl stop kubelet; systemctl start muster-agent")?;
    eventually("the kubelet to run", || host.sh("systemctl is-active kubelet"))?;
    wait_for_heartbeat(&cluster, &host)?;
    ensure!(certificates_requested(&cluster, &host)? == 1, "it asked for another certificate");
    workload.ensure_still_running()
}
