//! Nodes that the first release joined, or was killed on, are carried on by this agent.

use std::env;

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    Cluster, Host, HostSpec, Lab, Product, RECORD_FILE, Supervisor, scenario, seconds, throughout,
};
use serde_json::{Map, json};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[scenario!(of_kubeadm).long(), scenario!(of_k3s).long()];

const ROLE: &str =
    "labels: {pool: gpu}\nkubelet-args: [max-pods=64]\nkubelet-config: {systemReserved: {cpu: 100m}}\n";
const RENAME: &str = "?rename,?renameat,renameat2";

struct Distribution<'a> {
    name: &'a str,
    unit: &'a str,
    /// What a join writes, and a running kubelet leaves alone.
    files: &'a str,
    /// Where a join stages its last file.
    last_file: &'a str,
    blank: &'a dyn Fn() -> Result<HostSpec>,
}

fn of_kubeadm(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let files = "/etc/kubernetes /var/lib/kubelet/pki /var/lib/kubelet/*.yaml /var/lib/kubelet/*.env /var/lib/kubelet/*.d";
    let blank = || Ok(cluster.blank()?.config(&(cluster.config() + ROLE)).cni());
    let last_file = "/etc/kubernetes/.kubelet.conf.muster-new";
    upgrade(
        lab,
        &cluster,
        &Distribution { name: "kubeadm", unit: "kubelet", files, last_file, blank: &blank },
    )
}

fn of_k3s(lab: &Lab) -> Result<()> {
    let supervisor = Supervisor::start(lab, Product::K3s, &lab.shared_cluster()?)?;
    let files = "/etc/rancher /var/lib/rancher/k3s/agent/client-kubelet.* /var/lib/rancher/k3s/agent/server-ca.crt \
                 /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-muster.conf";
    let blank = || Ok(supervisor.blank()?.config(&(supervisor.config() + ROLE)));
    let last_file = "/var/lib/muster/.node.pem.muster-new";
    upgrade(
        lab,
        &supervisor.cluster,
        &Distribution { name: "k3s", unit: "k3s-agent", files, last_file, blank: &blank },
    )
}

fn upgrade(lab: &Lab, cluster: &Cluster, distribution: &Distribution<'_>) -> Result<()> {
    let released = released_agent()?;
    let boot = || {
        let host = lab.boot((distribution.blank)()?.file("/opt/released", &released))?;
        host.sh("chmod +x /opt/released; mount --bind /opt/released /usr/bin/muster-agent").map(|_| host)
    };
    let take_over = |host: &Host, state: &str| {
        keep_fixture(host, distribution, state)?;
        host.sh("umount /usr/bin/muster-agent; rm -f /run/muster/status.json; systemctl start muster-agent")
    };

    let host = boot()?;
    join(&host)?;
    let pod = cluster.run_pod(&host)?;
    let process = cluster.wait_pod(&host, &pod)?;
    let look = || {
        Ok::<_, anyhow::Error>(
            listing(&host, distribution.files)? + &host.unit(distribution.unit, "InvocationID")?,
        )
    };
    let before = look()?;
    take_over(&host, "joined")?;
    wait_joined(cluster, &host)?;
    join(&host)?;
    throughout(seconds(20), "the node is untouched", || ensure_same("the node", &before, &look()?))?;
    ensure!(host.pod_process(&pod)? == Some(process), "the pod was restarted");

    // The release also opens what this agent has stored since.
    host.sh("systemctl stop muster-agent; mount --bind /opt/released /usr/bin/muster-agent")?;
    host.write(RESET_MARKER, "")?;
    kill(&host, "-e trace=unlinkat -e inject=unlinkat:signal=KILL:when=3", "reset --yes", "\"reset\": true")?;
    take_over(&host, "mid-reset")?;
    host.wait_reason("Left")?;
    ensure!(!host.exists(RESET_MARKER)? && host.pod_process(&pod)?.is_none(), "the reset was not finished");

    let host = boot()?;
    let at_last_file =
        format!("-P {} -e trace={RENAME} -e inject={RENAME}:signal=KILL", distribution.last_file);
    kill(&host, &at_last_file, "join", "\"install\": true")?;
    take_over(&host, "mid-join")?;
    ensure!(wait_joined(cluster, &host)?.text("/status/capacity/pods") == "64", "the staged files were lost");
    Ok(())
}

fn kill(host: &Host, when: &str, command: &str, recorded: &str) -> Result<()> {
    host.try_sh(&format!("strace -f -b execve -o /run/trace {when} muster-agent {command}"))?
        .exits(128 + 9)?;
    ensure_mentions(&host.read(RECORD_FILE)?, recorded)
}

/// Writes what the release stored to the folder `MUSTER_LAB_FIXTURES`, if that is set, without its keys.
fn keep_fixture(host: &Host, distribution: &Distribution<'_>, state: &str) -> Result<()> {
    let Ok(folder) = env::var("MUSTER_LAB_FIXTURES") else { return Ok(()) };
    let (record, mut files) = (host.read(RECORD_FILE)?, Map::new());
    let machine = "/sys/class/dmi/id/product_uuid /proc/sys/kernel/hostname /var/lib/muster/*.*";
    for path in host
        .sh(&format!("find -L {machine} {} -type f ! -name '.*' 2>/dev/null || true", distribution.files))?
        .lines()
    {
        let text = host.read(path)?;
        let mut parts = text.split("-----BEGIN ");
        let mut kept = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (block, end) = part.split_once("-----END ").unwrap_or_default();
            let rest = end.split_once("-----").unwrap_or_default().1;
            let is_ca = block.get(20..70).is_some_and(|start| record.contains(start));
            kept += &match block.starts_with("CERTIFICATE") {
                true if is_ca => format!("-----BEGIN {part}"),
                true => format!("<certificate>{rest}"),
                false => format!("<key>{rest}"),
            };
        }
        files.insert(path.to_owned(), kept.into());
    }
    Ok(std::fs::write(
        format!("{folder}/{}-{state}.json", distribution.name),
        format!("{:#}\n", json!(files)),
    )?)
}
