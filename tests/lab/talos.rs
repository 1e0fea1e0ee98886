//! Files from the real talosctl, and a control plane set up from them as Talos does it.
//!
//! Talos OS cannot run as a container of ours, so the API server and controllers are plain processes here.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cache;
use crate::command::{CommandExt, command, random_hex};
use crate::{Api, Cluster, HostSpec, Lab, Network, Stack, Token, conda, eventually};

const VERSION: &str = "1.12.6";
const TOKEN_GROUP: &str = "system:bootstrappers:nodes";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

/// What `talosctl gen config` wrote.
pub struct TalosFiles {
    pub worker: String,
    pub control_plane: String,
    pub talosconfig: String,
}

impl TalosFiles {
    /// With new secrets. Fails with [`crate::runner::Unavailable`] where there is no talosctl.
    pub fn generate(endpoint: &str, arguments: &[&str]) -> Result<Self> {
        let talosctl = conda::program("MUSTER_LAB_TALOSCTL", "talosctl", VERSION, "talosctl")?;
        let dir = std::env::temp_dir().join(format!("muster-lab-{}", random_hex(16)?));
        command!(talosctl, "gen", "config", "lab", endpoint, "--output", &dir).args(arguments).run()?;
        let [worker, control_plane, talosconfig] = ["worker.yaml", "controlplane.yaml", "talosconfig"]
            .map(|name| fs::read_to_string(dir.join(name)));
        cache::remove_tree(&dir)?;
        Ok(Self { worker: worker?, control_plane: control_plane?, talosconfig: talosconfig? })
    }
}

impl Lab {
    /// A cluster at [`Network::VIP`] with the CA and token of these files. It has no pin.
    pub fn talos_cluster(&self, files: &TalosFiles) -> Result<Cluster> {
        let mut spec = HostSpec::new(&self.network()?)?
            .hostname("talos")
            .kubeadm()
            .also_at(Network::VIP)
            .stack(Stack::Dual);
        spec.cpu_share = 4;
        let spec = spec.file("/root/controlplane.yaml", &files.control_plane);
        let host = self.boot(spec.file("/root/start", include_str!("talos-control-plane")))?;
        let token = host.sh(&format!(
            "sh /root/start {} {} {}",
            host.address(),
            Network::VIP,
            Network::ipv6(Network::VIP)
        ))?;
        let (id, secret) = token.split_once('.').context("the script printed no token")?;
        let token = Token { id: id.into(), secret: secret.into() };
        let (vip, stack) = (Network::VIP, Stack::Ipv4);
        let cluster = Cluster { api: Api(host), vip, stack, port: 6443, token, pin: String::new() };
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        eventually("the default service account", || cluster.api.get(account))?;
        for (path, object) in bootstrap_objects(&cluster.token) {
            cluster.api.create(&path, &object)?;
        }
        Ok(cluster)
    }
}

/// The token only authenticates, so nothing is signed with it; and it may not read Nodes.
fn bootstrap_objects(token: &Token) -> Vec<(String, Value)> {
    let secret = json!({
        "metadata": {"name": format!("bootstrap-token-{}", token.id)},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {"token-id": token.id, "token-secret": token.secret,
            "usage-bootstrap-authentication": "true", "auth-extra-groups": TOKEN_GROUP},
    });
    let rule = json!({"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"],
        "verbs": ["get", "list", "watch"]});
    let binding = |name: &str, role: &str, groups: &[&str]| {
        let subjects: Value = groups.iter().map(|group| json!({"kind": "Group", "name": group})).collect();
        let role = json!({"kind": "ClusterRole", "name": role});
        let binding = json!({"metadata": {"name": name}, "subjects": subjects, "roleRef": role});
        (format!("{RBAC}/clusterrolebindings"), binding)
    };
    let approval = |kind: &str| format!("system:certificates.k8s.io:certificatesigningrequests:{kind}");
    vec![
        ("/api/v1/namespaces/kube-system/secrets".into(), secret),
        (
            format!("{RBAC}/clusterroles"),
            json!({"metadata": {"name": "system:talos-nodes"}, "rules": [rule]}),
        ),
        binding("system:talos-nodes", "system:talos-nodes", &["system:nodes"]),
        binding(
            "system-bootstrap-node-bootstrapper",
            "system:node-bootstrapper",
            &[TOKEN_GROUP, "system:nodes"],
        ),
        binding("system-bootstrap-approve-node-client-csr", &approval("nodeclient"), &[TOKEN_GROUP]),
        binding("system-bootstrap-node-renewal", &approval("selfnodeclient"), &["system:nodes"]),
        // Not Talos's, whose API server has this right anyway: here its client certificate is from kubeadm.
        binding("lab-kubelet-client", "system:kubelet-api-admin", &["kubeadm:cluster-admins"]),
    ]
}
