//! The user's own k3s, in the stand-in's place.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::command::{CommandExt, command};
use crate::{Api, Cluster, Host, HostSpec, Lab, Product, audit, eventually, kubeadm};

const VARIABLE: &str = "MUSTER_LAB_K3S";
const PROGRAM: &str = "opt/k3s";
const K3S: Product = Product::K3s;

/// All servers must agree on these. The lab has no images for the add-ons, and a CNI of its own.
const OF_SERVERS: &str = "disable: [coredns, local-storage, metrics-server, servicelb, traefik]
disable-helm-controller: true
disable-kube-proxy: true
disable-network-policy: true
flannel-backend: none
";
/// The disk is the real machine's: however full it is, nothing may be evicted for it.
const OF_NODES: &str = "kubelet-arg+: ['eviction-hard=nodefs.available<0%', image-gc-high-threshold=100]\n";

pub(crate) fn chosen() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).map(PathBuf::from)
}

pub(crate) fn add_to_layer(layer: &Path) -> Result<()> {
    let install = |program| command!("install", "-D", program, layer.join(PROGRAM)).run().map(drop);
    chosen().map_or(Ok(()), install).context(format!("{VARIABLE} must be the k3s program"))
}

/// The program, whose containerd gets the settings that a lab host needs, for `agent` or `server`.
pub(crate) fn install(spec: HostSpec, command: &str) -> HostSpec {
    let (root, template) = (K3S.data("agent/containerd"), K3S.data("agent/etc/containerd/config.toml.tmpl"));
    let config = if command == "server" { [OF_NODES, OF_SERVERS].concat() } else { OF_NODES.to_owned() };
    spec.file(&K3S.etc("config.yaml.d/00-lab.yaml"), config)
        .file(
            &template,
            format!("root = '{root}'\nstate = '/run/k3s/containerd'\ngrpc.address = '/run/k3s/containerd/containerd.sock'\n"),
        )
        .prepare(&format!(
            r#"ln -sf /{PROGRAM} /usr/local/bin/k3s
               cat /etc/containerd/config.toml >>{template}
               printf '[plugins."io.containerd.grpc.v1.cri".containerd]\nsnapshotter = "native"\n' >>{template}"#
        ))
}

/// Founds a cluster on that machine. It gets the token of `like`, and takes that one's place.
pub(crate) fn found(lab: &Lab, like: &Cluster, spec: HostSpec, password: &str) -> Result<Cluster> {
    let stack = spec.stack;
    let config = json!({
        "cluster-init": true,
        "token": password,
        "node-ip": stack.addresses(spec.address),
        "cluster-cidr": stack.pick("10.42.0.0/16", "fd42::/56"),
        "service-cidr": stack.pick("10.43.0.0/16", "fd43::/112"),
        "kube-apiserver-arg": [format!("audit-policy-file={}", kubeadm::AUDIT_POLICY), format!("audit-log-path={}", audit::LOG)],
    });
    let spec = K3S
        .template(spec.kubeadm().audit_policy(), "server")?
        .file(&K3S.etc("config.yaml.d/10-first.yaml"), config.to_string())
        .prepare(&format!(
            "mkdir -p /etc/kubernetes; ln -s {} /etc/kubernetes/admin.conf",
            K3S.etc("k3s.yaml")
        ));
    let host = lab.boot(spec)?;
    host.sh("systemctl enable -q --now --no-block k3s lab-api")?;
    let cluster = Cluster { api: Api(host.clone()), vip: host.address(), stack, ..like.clone() };
    let account = "/api/v1/namespaces/default/serviceaccounts/default";
    eventually("the k3s server", || cluster.api.get(account))?;
    create_token(&host, &cluster.token.to_string())?;
    Ok(cluster)
}

pub(crate) fn create_token(server: &Host, token: &str) -> Result<()> {
    server.sh(&format!("/usr/local/bin/k3s token create {token}")).map(drop)
}
