//! What a node tells somebody who has to find out what happened to it.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Lab, eventually, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[scenario!(a_failure_is_remembered_and_bundled_without_secrets)];

const PASSWORD: &str = "hunter2hunter2";

fn a_failure_is_remembered_and_bundled_without_secrets(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = format!("{}proxy: http://nodes:{PASSWORD}@127.0.0.1:3128\n", cluster.config());
    let host = boot_joined(lab, &cluster, cluster.blank()?.config(&config).cni().service())?;
    host.sh("systemctl kill --signal=KILL --kill-whom=main kubelet")?;
    host.wait_reason("KubeletFailed")?;
    host.wait_reason("Ready")?;
    host.sh("systemctl restart muster-agent")?;
    eventually("the status to tell of it", || {
        let status = host.has_reason("Ready")?;
        ensure!(status.0["flaps"] == 1 && status.0["last_failure"]["reason"] == "KubeletFailed", "{status}");
        ensure!(
            ["since", "agent_version", "kubelet_version"].iter().all(|field| !status.text(field).is_empty())
        );
        Ok(())
    })?;
    ensure_mentions(&agent_json(&host, "history", 0)?["entries"].to_string(), "KubeletFailed")?;
    let (plain, verbose) = (host.agent("plan")?.exits(0)?, host.agent("plan --verbose")?.exits(0)?);
    ensure!(verbose.stderr.len() > plain.stderr.len(), "it says no more: {verbose}");

    // Another program has written a secret to a journal that the bundle takes.
    let token = &cluster.token;
    host.sh(&format!(
        "mkdir /etc/systemd/system/crio.service.d; systemd-run --wait --unit crio echo leaked {token} {PASSWORD}
         journalctl --sync"
    ))?;
    host.agent("bundle /root/bundle.tar.gz")?.exits(0)?;
    let all = host.sh("tar -xzOf /root/bundle.tar.gz")? + &verbose.stderr;
    for part in ["KubeletFailed", "leaked", "PRETTY_NAME", "\"proxy\""] {
        ensure!(all.contains(part), "the bundle lacks {part}");
    }
    for secret in [&token.to_string()[7..], PASSWORD, "PRIVATE KEY"] {
        ensure!(!all.contains(secret), "the bundle holds {secret}");
    }
    ensure!(host.sh(&format!("grep -rlF {PASSWORD} /var/lib/muster /run/muster || true"))?.is_empty());
    host.agent("bundle /root/bundle.tar.gz")?.exits(1).map(drop)
}
