//! A role's settings are edited in the config service, which paces the change across the role's nodes.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, eventually, scenario, seconds, throughout, within};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_higher_max_pods_reaches_three_workers_in_turn).long(),
    scenario!(a_value_that_kills_the_kubelet_touches_one_node).long(),
];

/// Three workers of one role, each with a pod.
struct Fleet {
    cluster: Cluster,
    service: Service,
    role: &'static str,
    hosts: Vec<Host>,
    containers: Vec<String>,
}

fn site(role: &str, fields: &str) -> String {
    let role =
        format!("{role}: {{match: {{hostname: '*'}}, apply-changes: restart, kubelet-config: {{{fields}}}}}");
    format!("{WITH_KEY}node: {{roles: {{{role}}}}}\n")
}

impl Fleet {
    fn boot(lab: &Lab, role: &'static str) -> Result<Self> {
        let cluster = lab.shared_cluster()?;
        let service = Service::boot(lab, &cluster, cluster.blank()?, &site(role, "maxPods: 50"))?;
        let config =
            service.agent_config(service.host.address()) + &format!("server: {}\n", cluster.endpoint());
        let boot = |_| boot_joined(lab, &cluster, cluster.blank()?.config(&config).cni().service());
        let hosts = (0..3).map(boot).collect::<Result<Vec<_>>>()?;
        let with_pod = |host| cluster.run_pod(host).and_then(|_| container_ids(host));
        let containers = hosts.iter().map(with_pod).collect::<Result<_>>()?;
        Ok(Self { cluster, service, role, hosts, containers })
    }

    fn edit(&self, fields: &str) -> Result<()> {
        self.service.configure(&site(self.role, fields))
    }

    fn kubelets(&self) -> Result<Vec<String>> {
        self.hosts.iter().map(|host| host.unit("kubelet", "InvocationID")).collect()
    }

    /// Waits until each has this `maxPods` and nothing pending, and gives the most that were changing at once.
    fn wait_for(&self, count: &str) -> Result<usize> {
        let mut most = 0;
        within(seconds(300), "the change to reach every node", || {
            let is_changing =
                |host: &&Host| host.status().is_ok_and(|it| it.0["change"]["state"] == "applying");
            // Twice, since one may end and another begin between two looks.
            let changing: Vec<_> = self.hosts.iter().filter(is_changing).collect();
            most = most.max(changing.into_iter().filter(is_changing).count());
            for host in &self.hosts {
                let status = host.status()?;
                ensure!(max_pods(&self.cluster, host)? == count && status.0["change"].is_null(), "{status}");
            }
            Ok(())
        })?;
        for (host, before) in self.hosts.iter().zip(&self.containers) {
            ensure!(before.lines().count() == 2, "a sandbox and a container should run: {before}");
            ensure_same("the containers", before, &container_ids(host)?)?;
        }
        Ok(most)
    }
}

fn a_higher_max_pods_reaches_three_workers_in_turn(lab: &Lab) -> Result<()> {
    let fleet = Fleet::boot(lab, "raised")?;
    let (service, kubelets) = (&fleet.service, fleet.kubelets()?);
    service.host.agent("fleet --exit-code")?.exits(0)?;

    service.host.sh(&format!("cp {SERVE_CONFIG} /etc/muster/before.yaml"))?;
    service.configure(&(site(fleet.role, "maxPods: 60") + "rollout: {paused: true}\n"))?;
    let impact = service.host.agent("serve --check --against /etc/muster/before.yaml")?.text()?;
    ensure_mentions(&impact, "kubelet-config.maxPods: 50 -> 60 (needs a restart)")?;
    within(seconds(150), "the view to show the paused rollout", || {
        let rollout = &service.fleet()?["rollouts"][0];
        ensure!(
            rollout["pending"] == 3 && rollout["halted"].to_string().contains("paused"),
            "it is {rollout}"
        );
        Ok(())
    })?;
    ensure_mentions(&service.host.agent("fleet --exit-code")?.exits(4)?.stdout, "paused")?;
    ensure_mentions(&service.view("metrics")?, "muster_pending_machines{role=\"raised\"} 3")?;
    throughout(seconds(10), "no kubelet is restarted", || {
        ensure_same("the kubelets", &kubelets.join("\n"), &fleet.kubelets()?.join("\n"))
    })?;

    let began = Instant::now();
    fleet.edit("maxPods: 60")?;
    let most = fleet.wait_for("60")?;
    lab.figure("a rollout to three workers", format_args!("{:.0?}", began.elapsed()));
    ensure!(most == 1, "{most} were changing at once");
    eventually("the view to show one revision", || {
        service.host.agent("fleet --exit-code")?.exits(0)?;
        let rows = service.fleet()?["machines"].take();
        let revisions: BTreeSet<_> = (0..3).map(|row| rows[row]["revision"].as_str()).collect();
        ensure!(revisions.len() == 1 && !revisions.contains(&None), "it shows {rows}");
        Ok(())
    })
}

fn a_value_that_kills_the_kubelet_touches_one_node(lab: &Lab) -> Result<()> {
    let fleet = Fleet::boot(lab, "killed")?;
    let (service, before) = (&fleet.service, fleet.kubelets()?);
    let touched = || -> Result<Vec<&Host>> {
        let now = fleet.kubelets()?;
        Ok((0..3).filter(|index| now[*index] != before[*index]).map(|index| &fleet.hosts[index]).collect())
    };
    fleet.edit(&format!("maxPods: 60, {KILLS_THE_KUBELET}"))?;
    service.host.agent("serve --check")?.exits(0)?;
    let victim = within(seconds(150), "a node to try it", || touched()?.pop().context("none has"))?;
    let began = Instant::now();
    within(seconds(60), "it to be Ready on its old config", || {
        let status = victim.has_reason("Ready")?;
        ensure!(status.0["change"]["state"] == "failed", "the status is {status}");
        Ok(())
    })?;
    lab.figure("from a kubelet's death to Ready on its old config", format_args!("{:.1?}", began.elapsed()));
    ensure!(max_pods(&fleet.cluster, victim)? == "50", "it kept part of the change");

    let ensure_halted = || {
        let halted = service.fleet()?["rollouts"][0]["halted"].to_string();
        ensure!(
            halted.contains(victim.name()) && halted.contains("containerLogMaxFiles"),
            "it says {halted}"
        );
        Ok(())
    };
    eventually("the view to say why", ensure_halted)?;
    ensure_mentions(&service.view("")?, "containerLogMaxFiles")?;
    // The halt and the machine's history outlast the service.
    let rolled_back = victim.unit("kubelet", "InvocationID")?;
    service.host.sh(&format!("systemctl restart {UNIT}"))?;
    eventually("the view to say why again", ensure_halted)?;
    ensure_mentions(&service.view(&format!("machine?name={}", victim.name()))?, "rolled back")?;
    for host in fleet.hosts.iter().filter(|host| host.name() != victim.name()) {
        eventually("the others to wait", || {
            ensure_mentions(&host.status()?.0["change"].to_string(), "halted")
        })?;
    }
    throughout(seconds(20), "the rollout stays halted", || {
        ensure!(touched()?.len() == 1, "another node was touched");
        ensure_same("the kubelet", &rolled_back, &victim.unit("kubelet", "InvocationID")?)
    })?;

    fleet.edit("maxPods: 60, containerLogMaxFiles: 3")?;
    let most = fleet.wait_for("60")?;
    ensure!(most == 1, "{most} were changing at once");
    Ok(())
}
