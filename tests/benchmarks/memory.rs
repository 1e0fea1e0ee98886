//! The size of the binary, the memory of a join, and the service's memory over many passes.

use anyhow::{Result, ensure};
use muster_lab::config_service::Service;
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, Lab, scenario, seconds};
use serde_json::json;

use crate::joins::{Tool, retire, warm_cluster};
use crate::samples::{Samples, at_most, take_turns};

pub const SCENARIOS: &[Scenario] = &[
    scenario!(of_a_join).alone(),
    scenario!(with_every_feature).alone(),
    scenario!(over_ten_thousand_passes).alone(),
];

const SERVICE: &str = "muster-agent";
const PASSES: usize = 10_000;
const EVERY_FEATURE: &str = "node:
  apply-changes: drain
  status-listen: 127.0.0.1:9440
  set-hostname: true
  local-balancer: true
  ready-when: {files: [/etc/hostname], units: [dbus.socket]}
  registry-mirrors: {docker.io: 'https://mirror.invalid'}
  proxy: 'http://proxy.invalid:3128'
  labels: {pool: gpu}
  taints: ['gpu=on:PreferNoSchedule']
  kubelet-config: {maxPods: 64}
";

/// The largest of the command's process and its children.
fn peak_with_children(lab: &Lab, cluster: &Cluster, tool: Tool) -> Result<f64> {
    let host = tool.boot(lab, cluster, cluster.blank()?)?;
    host.sh(&format!("env time -f %M -o /run/peak {}", tool.command(cluster)))?;
    let kibibytes: f64 = host.read("/run/peak")?.trim().parse()?;
    retire(cluster, &host)?;
    Ok(kibibytes * 1024.0 / 1e6)
}

/// The service's, since a command's own peak goes with its process.
fn own_peak(lab: &Lab, cluster: &Cluster) -> Result<f64> {
    let host = Tool::Muster.boot(lab, cluster, cluster.blank()?)?;
    host.write(CONFIG_FILE, cluster.config())?;
    host.sh(&format!("systemctl start {SERVICE}"))?;
    host.wait_reason("Ready")?;
    let peak = host.memory(SERVICE, "VmHWM")?;
    retire(cluster, &host)?;
    Ok(peak)
}

fn of_a_join(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let [own, muster, kubeadm] = take_turns([None, Some(Tool::Muster), Some(Tool::Kubeadm)], |tool| {
        tool.map_or_else(|| own_peak(lab, &cluster), |tool| peak_with_children(lab, &cluster, tool))
    })?;
    lab.figure("the agent's own peak, MB", &own);
    lab.figure("its highest", at_most(own.most(), 10.0));
    lab.figure("muster-agent join or its largest child, MB", muster);
    lab.figure("kubeadm join or its largest child, MB", kubeadm);
    let megabytes = |program: &str| -> Result<f64> {
        Ok(cluster.host().sh(&format!("stat -Lc %s /usr/bin/{program}"))?.parse::<f64>()? / 1e6)
    };
    lab.figure("the binary, MB", at_most(megabytes("muster-agent")?, 16.0));
    lab.figure("kubeadm's binary, MB", format_args!("{:.2}", megabytes("kubeadm")?));
    Ok(())
}

/// The service's, admitted by its TPM. The balancer is a process of its own.
fn with_every_feature(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", EVERY_FEATURE)?;
    let (mut at_rest, mut balancer) = (Samples::default(), Samples::default());
    let [peak] = take_turns([Tool::Muster], |tool| {
        let host = tool.boot(lab, &cluster, cluster.blank()?.tpm().config(&service.public_config()))?;
        service.list(&format!("{},{}\n", host.name(), host.fingerprint()?))?;
        host.sh(&format!("systemctl start {SERVICE}"))?;
        host.wait_reason("Ready")?;
        service.wait_row(host.name(), "ready", "Ready")?;
        host.sh("curl -sf 127.0.0.1:9440/metrics")?;
        std::thread::sleep(seconds(10));
        at_rest.0.push(host.memory(SERVICE, "VmRSS")?);
        balancer.0.push(host.memory("muster-balance", "VmHWM")?);
        let peak = host.memory(SERVICE, "VmHWM")?;
        retire(&cluster, &host).map(|()| peak)
    })?;
    lab.figure("the peak, MB", &peak);
    lab.figure("its highest", at_most(peak.most(), 10.0));
    lab.figure("at rest, MB", at_rest);
    lab.figure("the balancer's peak, MB", balancer);
    Ok(())
}

/// Each change of its Node wakes the service for a whole pass, and each pass reads the Lease once.
fn over_ten_thousand_passes(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?)?;
    host.wait_reason("Ready")?;
    let process = host.unit(SERVICE, "MainPID")?;
    let (node, lease) = (format!("/api/v1/nodes/{}", host.name()), format!("/leases/{}\"", host.name()));
    let (mut passes, mut resident) = (0, Vec::new());
    while passes < PASSES {
        let mark = cluster.audit_mark()?;
        for change in 0..500 {
            cluster.api.patch(&node, &json!({"metadata": {"annotations": {"lab": change.to_string()}}}))?;
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let made = cluster.requests_since(mark, &lease)?.iter().filter(|r| r.is_from_agent()).count();
        ensure!(made >= 50, "500 changes led to only {made} passes");
        passes += made;
        resident.push((passes, host.memory(SERVICE, "VmRSS")?));
    }
    ensure!(host.unit(SERVICE, "MainPID")? == process, "the service was restarted");
    for (passes, megabytes) in [0, resident.len() / 2, resident.len() - 1].map(|index| resident[index]) {
        lab.figure(&format!("resident after {passes} passes, MB"), format_args!("{megabytes:.3}"));
    }
    lab.figure("its peak, MB", at_most(host.memory(SERVICE, "VmHWM")?, 10.0));
    Ok(())
}
