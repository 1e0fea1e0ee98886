//! A cluster, its config service and three workers, taken through an operator's mistakes and the site's troubles.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::{CONFIG_FILE, Cluster, Host, HostSpec, Lab, Network, eventually, seconds, within};

use super::plan::{Blow, Sequence};
use super::site::{Admission, Site};
use crate::support::*;

/// A repair may be held back for five minutes, and a rollout comes after it.
const TIME_TO_SETTLE: Duration = seconds(600);
const CONTROL_PLANE: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Rollout,
    Revert,
    ChangeAddress,
    KillKubelet,
    EmptyCertificate,
    RestoreEtcd,
    RebuildCluster,
    // These last until the sequence ends.
    BadRollout,
    WrongServer,
    WrongKubeconfig,
    WrongPin,
    RenameRole,
    CutSettings,
    CutInventory,
    CutWorkerConfig,
    ShiftNames,
    StopService,
    StopApiServer,
    LoseTpm,
}

impl Fault {
    pub const ALL: [Self; 19] = [
        Self::Rollout,
        Self::Revert,
        Self::ChangeAddress,
        Self::KillKubelet,
        Self::EmptyCertificate,
        Self::RestoreEtcd,
        Self::RebuildCluster,
        Self::BadRollout,
        Self::WrongServer,
        Self::WrongKubeconfig,
        Self::WrongPin,
        Self::RenameRole,
        Self::CutSettings,
        Self::CutInventory,
        Self::CutWorkerConfig,
        Self::ShiftNames,
        Self::StopService,
        Self::StopApiServer,
        Self::LoseTpm,
    ];
}

struct Worker {
    host: Host,
    name: &'static str,
    address: Ipv4Addr,
    spare_address: Ipv4Addr,
    /// Its running sandbox and container, when it last settled.
    containers: String,
}

pub struct Fleet<'a> {
    lab: &'a Lab,
    /// A live cluster that the fleet must never move to.
    other: &'a Cluster,
    cluster: Cluster,
    site: Site,
    kubeconfig: String,
    wrong_kubeconfig: String,
    workers: Vec<Worker>,
    api_stopped: bool,
    /// The workers whose TPM is a new one, which a person must approve.
    new_tpms: BTreeSet<usize>,
}

impl<'a> Fleet<'a> {
    pub fn boot(lab: &'a Lab, other: &'a Cluster, vip: u8, admission: Admission) -> Result<Self> {
        let cluster = found(lab, other, vip)?;
        let specs = NAMES.iter().map(|_| cluster.blank()).collect::<Result<Vec<_>>>()?;
        let site = Site::boot(lab, &cluster, admission, &specs)?;
        let boot = |(spec, name): (HostSpec, _)| {
            let host = lab.boot(spec.config(&site.worker_config()).tpm().service().cni())?;
            if admission == Admission::Identity {
                site.service.approve(&host, &format!("--name {name}"))?;
            }
            let (address, spare_address) = (host.address(), cluster.network().new_address()?);
            Ok(Worker { host, name, address, spare_address, containers: String::new() })
        };
        let mut fleet = Self {
            workers: specs.into_iter().zip(NAMES).map(boot).collect::<Result<_>>()?,
            kubeconfig: site.kubeconfig(&cluster)?,
            wrong_kubeconfig: site.kubeconfig(other)?,
            api_stopped: false,
            new_tpms: BTreeSet::new(),
            lab,
            other,
            cluster,
            site,
        };
        fleet.settle_with_new_pods()?;
        Ok(fleet)
    }

    /// Gives the time that each sequence took to settle. The first that fails is printed, and ends the run.
    pub fn run(mut self, sequences: &[Sequence<Fault>]) -> Result<Vec<Duration>> {
        let endure = |sequence| {
            self.endure(sequence).inspect_err(|error| {
                let report =
                    |it: &Worker| format!("==== {} at {}\n{}", it.name, it.address, it.host.report());
                let reports: String = self.workers.iter().map(report).collect();
                let view = self.site.service.host.try_sh("muster-agent fleet").map(|it| it.stdout);
                println!(
                    "FAILED   {:?} {sequence:?}\n{error:#}\n{}\n{reports}==== end of that sequence",
                    self.site.admission,
                    view.unwrap_or_default()
                );
            })
        };
        sequences.iter().map(endure).collect()
    }

    fn endure(&mut self, sequence: &Sequence<Fault>) -> Result<Duration> {
        if sequence.has(Fault::RestoreEtcd) {
            // Frozen, so that the copy is one that a power cut could have left.
            self.cluster.host().sh(
                "rm -rf /root/snapshot; pkill -STOP -x etcd; cp -a /var/lib/etcd/member /root/snapshot; pkill -CONT -x etcd",
            )?;
        }
        for blow in &sequence.blows {
            self.strike(blow).with_context(|| format!("at {:?}", blow.fault))?;
            sleep(blow.then_wait);
        }
        sleep(sequence.hold);
        self.ensure_no_container_stopped()?;
        // Last, since a rebuild is the proof on which a node follows even a wrong kubeconfig.
        if sequence.has(Fault::RebuildCluster) {
            return self.rebuild();
        }
        self.mend()?;
        let after = self.settle()?;
        self.ensure_no_container_stopped()?;
        Ok(after)
    }

    fn strike(&mut self, &Blow { fault, variant, .. }: &Blow<Fault>) -> Result<()> {
        let place = usize::from(variant) % NAMES.len();
        let host = self.workers[place].host.clone();
        let cut = |text: String| text[..text.len() * usize::from(variant) / 256].to_owned();
        match fault {
            Fault::Rollout => self.site.log_files += 1,
            Fault::Revert => self.site.log_files = (self.site.log_files - 1).max(2),
            _ => {}
        }
        let (site, service) = (&self.site, &self.site.service);
        match fault {
            Fault::Rollout | Fault::Revert => service.configure(&site.settings()),
            Fault::BadRollout => service.configure(&site.settings_that_kill_the_kubelet()),
            Fault::WrongServer => {
                service.configure(&format!("{}  server: {}\n", site.settings(), Network::GATEWAY))
            }
            Fault::RenameRole => service.configure(&site.settings().replace("gpu:", "accelerated:")),
            Fault::CutSettings => service.configure(&cut(site.settings())),
            Fault::CutInventory => service.host.write(INVENTORY, cut(site.inventory(0))),
            Fault::ShiftNames => service.host.write(INVENTORY, site.inventory(1)),
            Fault::WrongKubeconfig => service.host.write(SERVE_KUBECONFIG, &self.wrong_kubeconfig),
            Fault::WrongPin => host.write(CONFIG_FILE, site.worker_config().replace(&service.pin, WRONG_PIN)),
            Fault::CutWorkerConfig => host.write(CONFIG_FILE, cut(site.worker_config())),
            Fault::StopService => service.host.sh(&format!("systemctl stop {UNIT}")).map(drop),
            Fault::KillKubelet => host.sh("pkill -KILL -x kubelet || [ $? = 1 ]").map(drop),
            Fault::EmptyCertificate => host.sh(&format!(": >{CERTIFICATE}")).map(drop),
            Fault::ChangeAddress => self.workers[place].change_address(),
            Fault::LoseTpm => self.lose_tpm(place, variant < 128),
            Fault::StopApiServer => self.stop_api_server(),
            Fault::RestoreEtcd => self.restore_etcd(),
            Fault::RebuildCluster => Ok(()),
        }?;
        // At rest an agent asks the service about once a minute, and would miss most mistakes.
        if variant % 2 == 0 {
            sleep(seconds(2));
            for worker in &self.workers {
                worker.host.sh("systemctl reset-failed muster-agent; systemctl restart muster-agent")?;
            }
        }
        Ok(())
    }

    fn lose_tpm(&mut self, place: usize, for_good: bool) -> Result<()> {
        let host = &self.workers[place].host;
        host.sh("systemctl stop lab-tpm")?;
        if for_good && self.site.admission == Admission::Identity {
            host.sh("rm -f /var/lib/lab-tpm/*; systemctl start lab-tpm; systemctl restart muster-agent")?;
            self.new_tpms.insert(place);
        }
        Ok(())
    }

    fn stop_api_server(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.api_stopped, true) {
            return Ok(());
        }
        stop_static_pods(&self.cluster, &CONTROL_PLANE[..1])
    }

    /// To the start of the sequence. It ends an outage.
    fn restore_etcd(&mut self) -> Result<()> {
        let running = &CONTROL_PLANE[usize::from(std::mem::take(&mut self.api_stopped))..];
        stop_static_pods(&self.cluster, running)?;
        self.cluster.host().sh("rm -r /var/lib/etcd/member; cp -a /root/snapshot /var/lib/etcd/member")?;
        start_static_pods(&self.cluster)
    }

    fn rebuild(&mut self) -> Result<Duration> {
        self.site.service.host.write(SERVE_KUBECONFIG, &self.kubeconfig)?;
        self.cluster.host().destroy()?;
        self.api_stopped = false;
        self.cluster = found(self.lab, self.other, self.cluster.vip.octets()[3])?;
        self.kubeconfig = self.site.kubeconfig(&self.cluster)?;
        self.mend()?;
        self.settle_with_new_pods()
    }

    /// The operator puts the files right, and starts what was stopped. No agent or kubelet is restarted.
    fn mend(&mut self) -> Result<()> {
        let (site, service) = (&self.site, &self.site.service);
        if std::mem::take(&mut self.api_stopped) {
            start_static_pods(&self.cluster)?;
        }
        service.host.write(SERVE_KUBECONFIG, &self.kubeconfig)?;
        service.host.write(INVENTORY, site.inventory(0))?;
        service.configure(&site.settings())?;
        service.host.sh(&format!("systemctl start {UNIT}"))?;
        for Worker { host, .. } in &self.workers {
            host.sh("systemctl start lab-tpm")?;
            if host.read(CONFIG_FILE)? != site.worker_config() {
                host.write(CONFIG_FILE, site.worker_config())?;
            }
        }
        for place in std::mem::take(&mut self.new_tpms) {
            let Worker { host, name, .. } = &self.workers[place];
            eventually("the new TPM to be approved", || {
                service.approve(host, &format!("--name {name} --replace"))
            })?;
        }
        Ok(())
    }

    fn settle(&self) -> Result<Duration> {
        let started = Instant::now();
        within(TIME_TO_SETTLE, "the fleet to settle", || {
            // Asked again and again by several fleets, the questions below would take the CPUs from the nodes.
            sleep(seconds(2));
            for worker in &self.workers {
                self.ensure_works(worker).context(worker.name)?;
            }
            self.site.service.host.agent("fleet --exit-code")?.exits(0).map(drop)
        })?;
        Ok(started.elapsed())
    }

    fn settle_with_new_pods(&mut self) -> Result<Duration> {
        let after = self.settle()?;
        for Worker { host, containers, .. } in &mut self.workers {
            *containers = eventually("a pod", || {
                let running = container_ids(host)?;
                ensure!(running.lines().count() == 2, "these run: {running}");
                Ok(running)
            })?;
        }
        Ok(after)
    }

    fn ensure_works(&self, Worker { host, name, address, .. }: &Worker) -> Result<()> {
        let status = host.has_reason("Ready")?;
        ensure!(status.0["change"].is_null(), "the status is {status}");
        let node = self.cluster.node(name)?;
        ensure!(
            node.is_ready() && node.boot_id() == host.boot_id()?,
            "the Node is not Ready on this machine"
        );
        ensure!(node.label("pool") == Some(role_of(name)), "its labels are {}", node.0["metadata"]["labels"]);
        ensure_same("its address", &address.to_string(), node.text("/status/addresses/0/address"))?;
        let config = self.cluster.api.get(&format!("/api/v1/nodes/{name}/proxy/configz"))?;
        let log_files = &config["kubeletconfig"]["containerLogMaxFiles"];
        ensure!(*log_files == self.site.log_files, "its kubelet keeps {log_files} logs");
        Ok(())
    }

    fn ensure_no_container_stopped(&self) -> Result<()> {
        for Worker { host, name, containers, .. } in &self.workers {
            ensure_same(&format!("the containers of {name}"), containers, &container_ids(host)?)?;
        }
        Ok(())
    }
}

impl Worker {
    fn change_address(&mut self) -> Result<()> {
        std::mem::swap(&mut self.address, &mut self.spare_address);
        self.host.change_address(self.spare_address, self.address)
    }
}

/// A cluster whose pods live by their nodes' labels.
fn found(lab: &Lab, other: &Cluster, vip: u8) -> Result<Cluster> {
    let cluster = beside(lab, other, vip)?;
    for value in ["gpu", "web"] {
        daemon_set(&cluster, "pool", value)?;
    }
    Ok(cluster)
}
