//! Registered, ready and schedulable are three facts, and each is reported everywhere.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, Status, eventually, scenario};
use serde_json::{Value, json};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_cni_comes_after_the_join),
    scenario!(the_cloud_controller_comes_after_the_join),
    scenario!(the_cni_and_cloud_controller_come_first),
    scenario!(a_cordon_is_seen_through_the_watch),
    scenario!(a_reason_reaches_every_channel),
];

const EXTERNAL_CLOUD: &str = "kubelet-args: [cloud-provider=external]\n";
const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";

fn wait_facts(host: &Host, reason: &str, facts: [bool; 3]) -> Result<()> {
    eventually(&format!("{reason} with registered, ready and schedulable as {facts:?}"), || {
        let status = host.has_reason(reason)?;
        ensure!(status.facts()? == facts, "the status is {status}");
        Ok(())
    })
}

/// Does what a cloud controller would, as soon as the Node asks for it.
fn initialise_node(cluster: &Cluster, host: &Host) -> Result<()> {
    eventually("the cloud provider's taint", || {
        let node = cluster.node(host.name())?;
        let mut taints = node.0["spec"]["taints"].as_array().cloned().unwrap_or_default();
        let position =
            taints.iter().position(|taint| taint["key"] == UNINITIALIZED).context("it is absent")?;
        taints.remove(position);
        let patch = json!({
            "metadata": {"resourceVersion": node.text("/metadata/resourceVersion")},
            "spec": {"taints": taints, "providerID": format!("lab://{}", host.name())},
        });
        cluster.api.patch(&format!("/api/v1/nodes/{}", host.name()), &patch).map(drop)
    })
}

fn the_cni_comes_after_the_join(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()))?;
    host.agent("join --timeout 2m")?.exits(0)?;
    ensure!(!cluster.node(host.name())?.is_ready(), "the Node is Ready without a CNI");
    host.sh("systemctl start muster-agent")?;
    wait_facts(&host, "WaitingForCni", [true, false, false])?;
    host.agent("wait --for registered --timeout 1m")?.exits(0)?;
    host.agent("wait --for ready --timeout 3s")?.fails_with(1, "WaitingForCni")?;

    host.install_cni()?;
    host.agent("wait --for ready --timeout 2m")?.exits(0)?;
    ensure!(cluster.node(host.name())?.is_ready(), "`wait` returned before the Node was Ready");
    wait_facts(&host, "Ready", [true, true, true])
}

fn the_cloud_controller_comes_after_the_join(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&(cluster.config() + EXTERNAL_CLOUD)).cni())?;
    host.agent("join --timeout 2m")?.exits(0)?;
    host.sh("systemctl start muster-agent")?;
    wait_facts(&host, "WaitingForCloudController", [true, true, false])?;
    host.agent("wait --for schedulable --timeout 3s")?.fails_with(1, "WaitingForCloudController")?;

    initialise_node(&cluster, &host)?;
    host.agent("wait --for schedulable --timeout 2m")?.exits(0)?;
    cluster.run_pod(&host).map(drop)
}

fn the_cni_and_cloud_controller_come_first(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&(cluster.config() + EXTERNAL_CLOUD)).cni())?;
    std::thread::scope(|scope| {
        let controller = scope.spawn(|| initialise_node(&cluster, &host));
        host.agent("join --wait schedulable --timeout 2m")?.exits(0)?;
        let taints = cluster.node(host.name())?.taints();
        ensure!(taints.is_empty(), "`join` returned while the Node had {taints:?}");
        controller.join().ok().context("the cloud controller panicked")?
    })?;
    // No change is left to come, so whatever waited for one would hang.
    for goal in ["registered", "ready", "schedulable"] {
        host.agent(&format!("wait --for {goal} --timeout 30s"))?.exits(0)?;
        host.agent(&format!("join --wait {goal} --timeout 30s"))?.exits(0)?;
    }
    Ok(())
}

fn a_cordon_is_seen_through_the_watch(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    for (verb, schedulable) in [("cordon", false), ("uncordon", true), ("cordon", false)] {
        cluster.kubectl(&format!("{verb} {}", host.name()))?;
        // Well under the minute between polls that the service is allowed.
        muster_lab::within(muster_lab::seconds(25), &format!("the {verb} to show"), || {
            let status = host.status()?;
            ensure!(status.facts()? == [true, true, schedulable], "the status is {status}");
            Ok(())
        })?;
    }
    Ok(())
}

fn a_reason_reaches_every_channel(lab: &Lab) -> Result<()> {
    const REASON: &str = "WaitingForCni";
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()).service())?;
    let status = host.wait_reason(REASON)?;
    let server = format!("https://{}", cluster.endpoint());
    ensure!(status.0["version"] == 1 && status.text("node") == host.name(), "the status is {status}");
    ensure!(status.text("server") == server, "the status is {status}");
    ensure!(!status.text("message").is_empty() && !status.text("next").is_empty(), "the status is {status}");

    let printed = Status(serde_json::from_str(&host.agent("status --output json")?.text()?)?);
    ensure!(printed.text("reason") == REASON, "`status` printed {printed}");
    let shows = |place: &str, read: &dyn Fn() -> Result<String>| {
        eventually(&format!("{REASON} in {place}"), || {
            let text = read()?;
            ensure!(text.contains(REASON), "it holds {text}");
            Ok(text)
        })
    };
    shows("`status`", &|| host.agent("status")?.text())?;
    shows("`systemctl status`", &|| host.sh("systemctl status --lines 0 muster-agent"))?;
    shows("the console", &|| host.console())?;

    let entry =
        shows("the journal", &|| host.sh(&format!("journalctl -o json -n 1 MUSTER_REASON={REASON}")))?;
    let entry: Value = serde_json::from_str(&entry)?;
    ensure!(entry["MUSTER_NODE"] == host.name() && entry["MUSTER_NEXT"].is_string(), "the entry is {entry}");

    let about_the_node = format!("involvedObject.kind=Node,involvedObject.name={}", host.name());
    let events =
        format!("/api/v1/namespaces/default/events?fieldSelector={about_the_node},source=muster-agent");
    shows("the Node's Events", &|| {
        Ok(cluster.api.list(&events)?.iter().map(|e| e["reason"].to_string()).collect())
    })?;
    Ok(())
}
