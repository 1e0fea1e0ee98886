//! What the scenarios of k3s and RKE2 share.

use anyhow::{Result, ensure};
use muster_lab::{Host, Lab, Product, Status, Supervisor, eventually};

pub const NODE_PASSWORD: &str = "/etc/rancher/node/password";
pub const SEED: &str = "node-password-seed: 9d1c6f0b7e2a48d3b5a4\n";

/// A supervisor of this scenario's own, in front of the shared cluster.
pub fn supervisor(lab: &Lab, product: Product) -> Result<Supervisor> {
    Supervisor::start(lab, product, &lab.shared_cluster()?)
}

/// Fails if the host has credentials, or the product runs or will at the next boot.
pub fn ensure_out(product: Product, host: &Host) -> Result<()> {
    for path in [product.data("agent/client-kubelet.crt"), product.etc("muster-token")] {
        ensure!(!host.exists(&path)?, "{} has {path}", host.name());
    }
    for unit in ["agent", "server"].map(|command| product.unit(command)) {
        let state = host.unit(&unit, "ActiveState")?;
        let at_boot = host.sh(&format!("systemctl is-enabled {unit} || true"))?;
        ensure!(!state.starts_with("activ") && at_boot != "enabled", "{unit} is {state} and {at_boot}");
    }
    Ok(())
}

pub fn ensure_no_secret_sent(supervisor: &Supervisor, host: &Host) -> Result<()> {
    let requests = supervisor.requests_from(host)?;
    ensure!(!requests.is_empty(), "the host never called");
    ensure!(!requests.iter().any(|(_, has_secret)| *has_secret), "a secret was sent: {requests:#?}");
    Ok(())
}

/// Waits for `reason`, whose fix must hold `fix`.
pub fn wait_for_fix(host: &Host, reason: &str, fix: &str) -> Result<Status> {
    let status = host.wait_reason(reason)?;
    ensure!(status.text("next").contains(fix), "the fix does not say {fix:?}: {status}");
    Ok(status)
}

pub fn wait_active(host: &Host, unit: &str) -> Result<()> {
    eventually(&format!("{unit} to be up"), || host.sh(&format!("systemctl is-active {unit}")).map(drop))
}

pub fn delete_node(supervisor: &Supervisor, host: &Host) -> Result<()> {
    ensure!(supervisor.cluster.delete_node(host.name())?, "there was no Node");
    Ok(())
}

/// A pod, and the means to tell later what has happened to it.
pub struct Pod {
    name: String,
    process: u32,
}

impl Pod {
    pub fn start(supervisor: &Supervisor, host: &Host) -> Result<Self> {
        let name = supervisor.cluster.run_pod(host)?;
        Ok(Self { process: supervisor.cluster.wait_pod(host, &name)?, name })
    }

    pub fn ensure_still_running(&self, host: &Host) -> Result<()> {
        let process = host.pod_process(&self.name)?;
        ensure!(process == Some(self.process), "the pod's process was {} and is {process:?}", self.process);
        Ok(())
    }

    pub fn ensure_gone(&self, host: &Host) -> Result<()> {
        ensure!(host.pod_process(&self.name)?.is_none(), "the old pod still runs");
        Ok(())
    }
}
