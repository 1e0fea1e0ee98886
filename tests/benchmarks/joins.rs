//! From the command to a Ready node, as a watch on the API server sees it.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use muster_lab::config_service::Service;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, HostSpec, Lab, Node, scenario, seconds};

use crate::samples::{at_least, at_most, take_turns};
use crate::stand_ins::{self, ARRIVALS, WITHOUT_KUBELET};

pub const SCENARIOS: &[Scenario] =
    &[scenario!(a_new_worker).alone(), scenario!(a_reimaged_worker).alone(), scenario!(by_identity).alone()];

#[derive(Clone, Copy)]
pub enum Tool {
    Muster,
    Kubeadm,
    /// Starts a kubelet whose config and credentials are already there.
    Floor,
    /// The same with the serving certificate too, which is all that Muster writes.
    LowerFloor,
}

impl Tool {
    pub fn command(self, cluster: &Cluster) -> String {
        match self {
            Self::Muster => format!("muster-agent {}", cluster.join_arguments()),
            Self::Kubeadm => cluster.kubeadm_join(),
            Self::Floor | Self::LowerFloor => "systemctl start kubelet".to_owned(),
        }
    }

    /// Boots a host that has what this tool needs, and lets it come to rest.
    pub fn boot(self, lab: &Lab, cluster: &Cluster, spec: HostSpec) -> Result<Host> {
        let without_gate = "rm /usr/lib/systemd/system/kubelet.service.d/20-muster-gate.conf";
        let host = lab.boot(match self {
            Self::Muster => spec.cni(),
            Self::Kubeadm => spec.cni().kubeadm().prepare(without_gate),
            Self::Floor | Self::LowerFloor => stand_ins::install(spec.cni()).prepare(without_gate),
        })?;
        if let Self::Floor | Self::LowerFloor = self {
            host.sh(&format!("{WITHOUT_KUBELET} {} || [ -s {ARRIVALS} ]", Self::Muster.command(cluster)))?;
        }
        if let Self::Floor = self {
            host.sh("rm -f /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet.key")?;
        }
        host.sh("systemctl is-system-running --wait")?;
        std::thread::sleep(seconds(1));
        Ok(host)
    }
}

pub fn retire(cluster: &Cluster, host: &Host) -> Result<()> {
    host.destroy()?;
    cluster.delete_node(host.name()).map(drop)
}

/// A cluster's first join is slower than the rest, and so is the first run of each program.
pub fn warm_cluster(lab: &Lab) -> Result<Cluster> {
    let cluster = lab.shared_cluster()?;
    time_new_worker(lab, &cluster, Tool::Kubeadm)?;
    Ok(cluster)
}

fn seconds_to_ready(cluster: &Cluster, host: &Host, command: &str) -> Result<f64> {
    let boot_id = host.boot_id()?;
    let states =
        cluster.api.watch("/api/v1/nodes", &format!("fieldSelector=metadata.name%3D{}", host.name()))?;
    let started = Instant::now();
    std::thread::scope(|scope| {
        let ready = scope.spawn(|| {
            for state in states {
                let node = Node(state?);
                if node.is_ready() && node.boot_id() == boot_id {
                    return Ok(started.elapsed().as_secs_f64());
                }
            }
            bail!("the watch ended before {} was Ready", host.name())
        });
        host.sh(command)?;
        ready.join().ok().context("the watch panicked")?
    })
}

fn time_new_worker(lab: &Lab, cluster: &Cluster, tool: Tool) -> Result<f64> {
    let host = tool.boot(lab, cluster, cluster.blank()?)?;
    let took = seconds_to_ready(cluster, &host, &tool.command(cluster))?;
    retire(cluster, &host)?;
    Ok(took)
}

fn a_new_worker(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let [muster, kubeadm, floor, lower_floor] =
        take_turns([Tool::Muster, Tool::Kubeadm, Tool::Floor, Tool::LowerFloor], |tool| {
            time_new_worker(lab, &cluster, tool)
        })?;
    lab.figure("muster-agent join, s", &muster);
    lab.figure("kubeadm join, s", &kubeadm);
    lab.figure("the floor, s", &floor);
    lab.figure("the floor with a serving certificate, s", &lower_floor);
    lab.figure("of kubeadm's time", at_most(muster.median() / kubeadm.median(), 0.53));
    lab.figure("of the floor", at_most(muster.median() / floor.median(), 1.1));
    lab.figure("of that lower floor", at_most(muster.median() / lower_floor.median(), 1.15));
    Ok(())
}

fn a_reimaged_worker(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let [muster, kubeadm] = take_turns([Tool::Muster, Tool::Kubeadm], |tool| {
        let join = tool.command(&cluster);
        let old = tool.boot(lab, &cluster, cluster.blank()?)?;
        seconds_to_ready(&cluster, &old, &join)?;
        old.destroy()?;
        let host = tool.boot(lab, &cluster, old.spec().reimaged())?;
        let command = match tool {
            Tool::Kubeadm => format!("until {join}; do kubeadm reset --force; done"),
            _ => join,
        };
        let took = seconds_to_ready(&cluster, &host, &command)?;
        retire(&cluster, &host)?;
        Ok(took)
    })?;
    lab.figure("muster-agent join, s", &muster);
    lab.figure("kubeadm reset and join in a loop, s", &kubeadm);
    lab.figure("times faster", at_least(kubeadm.median() / muster.median(), 25.0));
    Ok(())
}

/// A re-imaged host, which has either a token or only its TPM.
fn by_identity(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", "")?;
    let by_tpm = service.join_command();
    let [identity, token] = take_turns([&by_tpm, &Tool::Muster.command(&cluster)], |join| {
        let old = Tool::Muster.boot(lab, &cluster, cluster.blank()?.tpm())?;
        service.list(&format!("{},{}\n", old.name(), old.fingerprint()?))?;
        seconds_to_ready(&cluster, &old, join)?;
        let blank = old.spec().reimaged().tpm_of(&old)?;
        old.destroy()?;
        let host = Tool::Muster.boot(lab, &cluster, blank)?;
        let took = seconds_to_ready(&cluster, &host, join)?;
        retire(&cluster, &host)?;
        Ok(took)
    })?;
    lab.figure("by its TPM, s", &identity);
    lab.figure("with a token, s", &token);
    lab.figure("of the token's time", at_most(identity.median() / token.median(), 1.5));
    Ok(())
}
