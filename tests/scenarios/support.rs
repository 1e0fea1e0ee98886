//! Starting points and checks that several themes share.

use anyhow::{Result, ensure};
use muster_lab::runner::Unavailable;
use muster_lab::{Cluster, ClusterSpec, Host, HostSpec, Lab, Network, Node, PAUSE, eventually, runtime};
use serde_json::{Value, json};

pub const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const SERVING_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
pub const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const WRONG_PIN: &str = "sha256:5a0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1";

/// A field of the right type, on which the kubelet exits at once.
pub const KILLS_THE_KUBELET: &str = "containerLogMaxFiles: 1";

/// What a join writes, and a running kubelet leaves alone.
const NODE_FILES: &str = "/etc/kubernetes /etc/cni /etc/systemd /var/lib/kubelet/pki \
                          /var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env";
/// Only a reset would remove this.
pub const RESET_MARKER: &str = "/var/lib/kubelet/pods/lab-marker";

/// Boots a host and waits until both the cluster and its service say that it is Ready.
pub fn boot_joined(lab: &Lab, cluster: &Cluster, spec: HostSpec) -> Result<Host> {
    let host = lab.boot(spec)?;
    wait_joined(cluster, &host)?;
    Ok(host)
}

pub fn wait_joined(cluster: &Cluster, host: &Host) -> Result<Node> {
    let node = cluster.wait_ready(host)?;
    host.wait_reason("Ready")?;
    Ok(node)
}

/// A host that has its config and a CNI, and waits for a command.
pub fn boot_configured(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    lab.boot(cluster.blank()?.config(&cluster.config()).cni())
}

/// A Ready host that was joined by the command, and whose service does not run.
pub fn boot_joined_by_hand(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    let host = boot_configured(lab, cluster)?;
    join(&host)?;
    Ok(host)
}

pub fn join(host: &Host) -> Result<()> {
    host.agent("join --wait ready --timeout 2m")?.exits(0).map(drop)
}

/// Lists every file below the space-separated `paths`, so that any write changes the listing.
pub fn listing(host: &Host, paths: &str) -> Result<String> {
    host.sh(&format!(
        "for path in {paths}; do
           [ ! -e $path ] || find $path -type d -printf '%p\\n' -o -printf '%p %i %s %m %T@ %l\\n'
         done | sort"
    ))
}

pub fn ensure_same(what: &str, before: &str, after: &str) -> Result<()> {
    let only_in = |one: &str, other: &str, sign: char| -> String {
        let lines = one.lines().filter(|line| !other.lines().any(|same| same == *line));
        lines.map(|line| format!("\n{sign} {line}")).collect()
    };
    ensure!(before == after, "{what} changed:{}{}", only_in(before, after, '-'), only_in(after, before, '+'));
    Ok(())
}

/// Fails if the host has credentials or a running kubelet.
pub fn ensure_not_joined(host: &Host) -> Result<()> {
    for path in [KUBECONFIG, CERTIFICATE] {
        ensure!(!host.exists(path)?, "{} has {path}", host.name());
    }
    ensure!(!host.is_active("kubelet")?, "the kubelet of {} runs", host.name());
    Ok(())
}

pub fn containers(host: &Host) -> Result<Vec<String>> {
    Ok(host.sh("lab-runtime containers")?.lines().map(String::from).collect())
}

/// A pod on each node that has this label, which ends if the label goes.
pub fn daemon_set(cluster: &Cluster, key: &str, value: &str) -> Result<()> {
    let command = ["/bin/sh", "-c", "while :; do sleep 3600; done"];
    let pod = json!({
        "nodeSelector": {key: value},
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": PAUSE, "imagePullPolicy": "Never", "command": command}],
    });
    let labels = json!({"app": value});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    let set = json!({"metadata": {"name": value}, "spec": spec});
    cluster.api.create("/apis/apps/v1/namespaces/default/daemonsets", &set).map(drop)
}

pub fn certificates_requested(cluster: &Cluster, host: &Host) -> Result<usize> {
    let requests = cluster.requests_from(host)?;
    Ok(requests.iter().filter(|r| r.is_write() && r.uri.contains("certificatesigningrequests")).count())
}

/// Waits for the node's Lease to be renewed, since a Node reads Ready long after its kubelet is gone.
pub fn wait_for_heartbeat(cluster: &Cluster, host: &Host) -> Result<()> {
    let renewed = || cluster.lease(host.name()).map(|lease| lease["spec"]["renewTime"].clone());
    let before = eventually("the Lease", renewed)?;
    eventually("the kubelet to renew its Lease", || {
        ensure!(renewed()? != before, "it was last renewed at {before}");
        Ok(())
    })
}

/// Drops, or rejects, all that the host sends to an API server's port, until [`reconnect`].
pub fn disconnect(host: &Host, verdict: &str) -> Result<()> {
    host.sh(&format!(
        "nft 'add table ip lab; add chain ip lab out {{ type filter hook output priority 0; }}'
         nft 'add rule ip lab out tcp dport 6443 {verdict}'"
    ))
    .map(drop)
}

pub fn reconnect(host: &Host) -> Result<()> {
    host.sh("nft delete table ip lab").map(drop)
}

/// A cluster on the same network as `other`, at another address.
pub fn beside(lab: &Lab, other: &Cluster, vip: u8) -> Result<Cluster> {
    let (network, vip) = (Some(other.network().clone()), Network::address(vip));
    lab.own_cluster(ClusterSpec { network, vip, ..ClusterSpec::default() })
}

/// Takes static pods down as an administrator does, by moving their manifests away.
pub fn stop_static_pods(cluster: &Cluster, names: &[&str]) -> Result<()> {
    for name in names {
        cluster.host().sh(&format!("mv /etc/kubernetes/manifests/{name}.yaml /root/"))?;
    }
    eventually("the kubelet to stop them", || {
        // The API server would spend a minute on its open watches.
        cluster.host().sh(
            "[ -e /etc/kubernetes/manifests/kube-apiserver.yaml ] || pkill -KILL -x kube-apiserver || true",
        )?;
        let listed = cluster.host().sh("lab-runtime pods")?;
        ensure!(names.iter().all(|name| !listed.contains(&format!("{name}-"))), "there are still {listed}");
        Ok(())
    })
}

pub fn start_static_pods(cluster: &Cluster) -> Result<()> {
    cluster.host().sh("mv /root/*.yaml /etc/kubernetes/manifests/")?;
    eventually("the API server", || cluster.api.get("/api/v1/nodes").map(drop))
}

/// Empties the kubelet's client certificate, and waits until the agent has replaced it.
pub fn empty_certificate_and_wait_for_another(host: &Host) -> Result<()> {
    host.sh(&format!(": >{CERTIFICATE}; systemctl restart muster-agent"))?;
    eventually("a new certificate", || host.sh(&format!("openssl x509 -in {CERTIFICATE} -noout")).map(drop))
}

pub fn ensure_mentions(text: &str, part: &str) -> Result<()> {
    ensure!(text.contains(part), "{part:?} is not in: {text}");
    Ok(())
}

/// `STOP` freezes the runtime, and `CONT` thaws it.
pub fn signal_runtime(host: &Host, signal: &str) -> Result<()> {
    host.sh(&format!("systemctl kill --kill-whom=main --signal={signal} {}", runtime::name())).map(drop)
}

/// A pod on a node, and the means to tell later what has happened to both.
pub struct Workload {
    host: Host,
    pub pod: String,
    process: u32,
    containers: Vec<String>,
    files: String,
    kubelet: String,
}

impl Workload {
    pub fn start(cluster: &Cluster, host: &Host) -> Result<Self> {
        let pod = cluster.run_pod(host)?;
        host.write(RESET_MARKER, "")?;
        Ok(Self {
            process: cluster.wait_pod(host, &pod)?,
            containers: containers(host)?,
            files: listing(host, NODE_FILES)?,
            kubelet: host.unit("kubelet", "InvocationID")?,
            host: host.clone(),
            pod,
        })
    }

    /// There was no reset, and the pod was never restarted.
    pub fn ensure_still_running(&self) -> Result<()> {
        ensure!(self.host.exists(RESET_MARKER)?, "the kubelet's directory was cleared");
        let process = self.host.pod_process(&self.pod)?;
        ensure!(process == Some(self.process), "the pod's process was {} and is {process:?}", self.process);
        Ok(())
    }

    /// Nor was the kubelet restarted, or any of its files written.
    pub fn ensure_untouched(&self) -> Result<()> {
        self.ensure_still_running()?;
        ensure!(self.host.is_active("kubelet")?, "the kubelet was stopped");
        ensure!(self.host.unit("kubelet", "InvocationID")? == self.kubelet, "the kubelet was restarted");
        ensure_same("the node's files", &self.files, &listing(&self.host, NODE_FILES)?)
    }

    /// `host`, which is the workload's own or has a copy of its disk, was reset.
    pub fn ensure_cleared_from(&self, host: &Host) -> Result<()> {
        ensure!(!host.exists(RESET_MARKER)?, "the kubelet's directory was not cleared");
        ensure!(host.pod_process(&self.pod)?.is_none(), "the old pod still runs");
        let left: Vec<_> = containers(host)?.into_iter().filter(|id| self.containers.contains(id)).collect();
        ensure!(left.is_empty(), "old containers are left: {left:?}");
        Ok(())
    }
}

pub const SWAP_ON: &str =
    "printf 'Filename Type Size Used Priority\\n/swapfile file 1024 0 -2\\n' >/run/swaps
                           mount --bind /run/swaps /proc/swaps";

pub fn container_ids(host: &Host) -> Result<String> {
    host.sh("lab-runtime running")
}

/// The `maxPods` that the node's kubelet has told the cluster.
pub fn max_pods(cluster: &Cluster, host: &Host) -> Result<String> {
    Ok(cluster.node(host.name())?.text("/status/capacity/pods").to_owned())
}

pub fn is_cordoned(cluster: &Cluster, host: &Host) -> Result<bool> {
    Ok(cluster.node(host.name())?.0["spec"]["unschedulable"] == true)
}

/// Waits until the pending change is in this state, and gives the status.
pub fn wait_change(host: &Host, state: &str) -> Result<Value> {
    eventually(&format!("the change to be {state}"), || {
        let status = host.status()?.0;
        ensure!(status["change"]["state"] == state, "the status is {status}");
        Ok(status)
    })
}

/// Runs the agent with `--output json`, and gives the document.
pub fn agent_json(host: &Host, arguments: &str, code: i32) -> Result<Value> {
    Ok(serde_json::from_str(&host.agent(&format!("{arguments} --output json"))?.exits(code)?.stdout)?)
}

/// The bytes of the first release's agent.
pub fn released_agent() -> Result<Vec<u8>> {
    let path = std::env::var_os("MUSTER_LAB_RELEASED_AGENT");
    Ok(std::fs::read(path.ok_or_else(|| Unavailable("the git history lacks the first release".into()))?)?)
}
