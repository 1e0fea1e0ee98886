//! An operator's slip harms no pod, alone or while the API server is down.

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab};
use muster_lab::{eventually, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_service_gets_another_clusters_kubeconfig).long().full_only(),
    scenario!(the_inventory_is_cut_in_half).long(),
    scenario!(names_are_shifted_by_one_row).long().full_only(),
    scenario!(a_role_is_renamed).long().full_only(),
    scenario!(a_config_file_is_emptied).long().full_only(),
];

/// The shortest wait that the settings allow, so that a label which may go does so within a scenario.
const SITE: &str = "enrolment-key-file: key
inventory: nodes.csv
node:
  remove-labels-after: 30s
  roles: {gpu: {labels: {pool: gpu}}, web: {labels: {tier: web}}}
";
const RACK_FILE: &str = "/etc/muster/config.d/rack.yaml";

/// Three workers that a config service names, each with pods that live by its labels.
struct Fleet {
    cluster: Cluster,
    service: Service,
    workers: Vec<Host>,
    containers: Vec<String>,
}

impl Fleet {
    fn start(lab: &Lab, cluster: Cluster) -> Result<Self> {
        let specs = [cluster.blank()?, cluster.blank()?, cluster.blank()?];
        let inventory = three_rows(&specs.each_ref().map(|spec| spec.hardware.mac.clone()), 0);
        let service = Service::boot(lab, &cluster, cluster.blank()?.file(INVENTORY, inventory), SITE)?;
        let config = service.agent_config(service.host.address());
        let boot = |spec: muster_lab::HostSpec| {
            lab.boot(spec.config(&config).file(RACK_FILE, "labels: {rack: a}\n").service().cni())
        };
        let workers = specs.into_iter().map(boot).collect::<Result<Vec<_>>>()?;
        for (key, value) in [("pool", "gpu"), ("tier", "web"), ("rack", "a")] {
            daemon_set(&cluster, key, value)?;
        }
        let mut fleet = Self { cluster, service, workers, containers: Vec::new() };
        for (host, name) in fleet.workers.iter().zip(NAMES) {
            fleet.cluster.wait_ready_as(host, name)?;
            host.wait_reason("Ready")?;
        }
        fleet.containers = eventually("two pods on each worker", || {
            let running = fleet.running()?;
            ensure!(running.len() == 12, "these sandboxes and containers run: {running:?}");
            Ok(running)
        })?;
        Ok(fleet)
    }

    fn running(&self) -> Result<Vec<String>> {
        let lists = self.workers.iter().map(container_ids).collect::<Result<Vec<_>>>()?;
        Ok(lists.iter().flat_map(|list| list.lines()).map(String::from).collect())
    }

    fn on_workers(&self, script: &str) -> Result<()> {
        self.workers.iter().try_for_each(|host| host.sh(script).map(drop))
    }

    fn ensure_unharmed_for(&self, span: u64) -> Result<()> {
        for _ in 0..span / 15 {
            std::thread::sleep(seconds(15));
            ensure_same("the containers", &self.containers.join("\n"), &self.running()?.join("\n"))?;
        }
        Ok(())
    }

    /// The slip, which has been made, lasts alone, then through an outage, and past that.
    fn endure(&self, noticed: impl Fn() -> Result<()>) -> Result<()> {
        // The service reads its files within a second, and agents at rest fetch once a minute.
        std::thread::sleep(seconds(3));
        self.on_workers("systemctl restart muster-agent")?;
        self.ensure_unharmed_for(45).context("with the slip alone")?;
        eventually("the slip to be reported", &noticed)?;
        stop_static_pods(&self.cluster, &["kube-apiserver"])?;
        self.on_workers("systemctl restart muster-agent")?;
        self.ensure_unharmed_for(180).context("during the outage")?;
        start_static_pods(&self.cluster)?;
        for host in &self.workers {
            eventually("the node to be ready", || {
                let status = host.status()?;
                ensure!(status.0["ready"] == true, "the status is {status}");
                Ok(())
            })?;
        }
        self.ensure_unharmed_for(15).context("after the outage")?;
        for (name, key) in NAMES.into_iter().zip(["pool", "pool", "tier"]) {
            let node = self.cluster.node(name)?;
            let labels = &node.0["metadata"]["labels"];
            ensure!(node.label(key).and(node.label("rack")).is_some(), "{name} has the labels {labels}");
        }
        Ok(())
    }
}

fn own_fleet(lab: &Lab) -> Result<Fleet> {
    Fleet::start(lab, lab.own_cluster(ClusterSpec::default())?)
}

fn the_service_gets_another_clusters_kubeconfig(lab: &Lab) -> Result<()> {
    let other = lab.shared_cluster()?;
    let fleet = Fleet::start(lab, beside(lab, &other, 104)?)?;
    fleet.service.host.write(SERVE_KUBECONFIG, least_kubeconfig(&other)?)?;
    eventually("the service to follow", || {
        let served = fleet.service.get("")?.document()?;
        ensure_same(
            "the CA",
            other.host().read("/etc/kubernetes/pki/ca.crt")?.trim(),
            served["ca"].as_str().unwrap_or_default().trim(),
        )
    })?;
    fleet.endure(|| {
        fleet.workers.iter().try_for_each(|host| host.has_reason("MemberOfOtherCluster").map(drop))
    })?;

    // After a reboot no pod runs, but the node remembers that both clusters were alive.
    let host = &fleet.workers[0];
    let kubeconfig = host.read(KUBECONFIG)?;
    fleet.cluster.host().power_off()?;
    host.reboot()?;
    throughout(seconds(80), "the node stays", || {
        ensure_same("its cluster", &kubeconfig, &host.read(KUBECONFIG)?)
    })
}

fn the_inventory_is_cut_in_half(lab: &Lab) -> Result<()> {
    let fleet = own_fleet(lab)?;
    // The second row keeps its name, with a mistyped MAC; the third is gone.
    fleet.service.host.sh(&format!("sed -i -e '3s/,52:/,5e:/' -e '4d' {INVENTORY}"))?;
    fleet.endure(|| {
        let view = fleet.service.fleet()?;
        ensure!(view["machines"].as_array().map(Vec::len) == Some(3), "the view is {view}");
        for (host, name) in fleet.workers.iter().zip(NAMES).skip(1) {
            ensure_mentions(host.has_reason("RoleMissing")?.text("message"), "no row")?;
            ensure_mentions(&fleet.service.wait_row(name, "ready", "RoleMissing")?.to_string(), "no row")?;
        }
        Ok(())
    })
}

fn names_are_shifted_by_one_row(lab: &Lab) -> Result<()> {
    let fleet = own_fleet(lab)?;
    let macs: Vec<_> = fleet.workers.iter().map(|host| host.spec().hardware.mac.clone()).collect();
    fleet.service.host.write(INVENTORY, three_rows(&macs, 1))?;
    fleet.endure(|| fleet.workers.iter().try_for_each(|host| host.has_reason("NameChanged").map(drop)))
}

fn a_role_is_renamed(lab: &Lab) -> Result<()> {
    let fleet = own_fleet(lab)?;
    // The service refuses the edit while rows have the old name, so the operator clears those cells.
    fleet.service.configure(&SITE.replace("{gpu:", "{accelerated:"))?;
    fleet.service.wait_fault("gpu")?;
    fleet.service.host.sh(&format!("sed -i 's/,gpu$/,/' {INVENTORY}"))?;
    fleet.endure(|| fleet.workers[..2].iter().try_for_each(|host| host.has_reason("RoleMissing").map(drop)))
}

fn a_config_file_is_emptied(lab: &Lab) -> Result<()> {
    let fleet = own_fleet(lab)?;
    fleet.workers[0].write(CONFIG_FILE, "")?;
    fleet.workers[1].write(RACK_FILE, "")?;
    fleet.workers[2].sh(&format!("rm {RACK_FILE}"))?;
    fleet.endure(|| {
        let names_it = |host: &Host| ensure_mentions(host.status()?.text("message"), RACK_FILE);
        fleet.workers[1..].iter().try_for_each(names_it)
    })
}
