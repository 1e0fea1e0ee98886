//! The first release's agent with this config service, and this agent with the first release's service.

use anyhow::{Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, HostSpec, Lab, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(an_old_agent_joins_through_a_new_service),
    scenario!(a_new_agent_joins_through_an_old_service),
];

fn with_release(spec: HostSpec) -> Result<HostSpec> {
    Ok(spec.file("/usr/bin/muster-agent", released_agent()?).prepare("chmod +x /usr/bin/muster-agent"))
}

fn worker(cluster: &Cluster, service: &Service) -> Result<HostSpec> {
    let config = service.agent_config(service.host.address()) + &format!("server: {}\n", cluster.endpoint());
    Ok(cluster.blank()?.config(&config).cni().service())
}

fn ensure_released(host: &Host) -> Result<()> {
    host.agent("history")?.exits(2).map(drop)
}

fn an_old_agent_joins_through_a_new_service(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let role = "node:
  drain-timeout: 5m
  remove-labels-after: 10m
  roles:
    all:
      match: {hostname: '*'}
      kubelet-config: {maxPods: 64}
      apply-changes: drain
      ready-when: {files: [/etc/hostname]}
      registry-mirrors: {docker.io: 'https://mirror.invalid'}
      proxy: 'http://proxy.invalid:3128'\n";
    let config = format!("{WITH_KEY}rollout: {{max-unavailable: 10%}}\n{role}");
    let service = Service::boot(lab, &cluster, cluster.blank()?, &config)?;
    let host = boot_joined(lab, &cluster, with_release(worker(&cluster, &service)?)?)?;
    ensure_released(&host)?;
    ensure!(max_pods(&cluster, &host)? == "64", "it lacks the settings that it understands");
    let withheld = service.wait_row(host.name(), "ready", "Ready")?["withheld"].to_string();
    for key in
        ["apply-changes", "drain-timeout", "proxy", "ready-when", "registry-mirrors", "remove-labels-after"]
    {
        ensure_mentions(&withheld, key)?;
    }
    ensure_mentions(&service.host.agent("fleet")?.text()?, "ready-when")
}

fn a_new_agent_joins_through_an_old_service(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = |count: u32| format!("{WITH_KEY}node: {{kubelet-config: {{maxPods: {count}}}}}\n");
    let service = Service::boot(lab, &cluster, with_release(cluster.blank()?)?, &config(64))?;
    ensure_released(&service.host)?;
    let host = boot_joined(lab, &cluster, worker(&cluster, &service)?)?;
    service.wait_row(host.name(), "ready", "Ready")?;

    service.configure(&config(70))?;
    muster_lab::eventually("the edit to be served", || host.agent("plan --exit-code")?.exits(4))?;
    host.agent("apply")?.exits(0)?;
    ensure!(max_pods(&cluster, &host)? == "70", "the change was not made");
    ensure!(!host.journal("muster-agent")?.contains("could not be posted"), "a report was refused");
    service.wait_row(host.name(), "ready", "Ready").map(drop)
}
