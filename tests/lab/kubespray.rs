//! What kubespray's defaults make of a kubeadm cluster. kubespray itself is not run.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::kubeadm::INIT_CONFIG;
use crate::{Cluster, Host};

const CERTIFICATES: &str = "/etc/kubernetes/ssl";
/// One certificate is etcd's CA, its server's and its client's.
const ETCD: &str = "/etc/ssl/etcd/ssl/member";

/// The fields of the ClusterConfiguration that differ.
pub(crate) fn configure(config: &mut Value, vip: Ipv4Addr) {
    let (certificate, key) = (format!("{ETCD}.pem"), format!("{ETCD}-key.pem"));
    config["certificatesDir"] = CERTIFICATES.into();
    config["apiServer"]["certSANs"] = json!(["localhost", "127.0.0.1"]);
    config["etcd"] = json!({"external": {
        "endpoints": [format!("https://{vip}:2379")], "caFile": format!("{ETCD}-ca.pem"), "certFile": certificate, "keyFile": key,
    }});
}

/// Starts etcd as a service of the host.
pub(crate) fn prepare(host: &Host, vip: Ipv4Addr) -> Result<()> {
    host.sh(&format!(
        "mkdir -p {CERTIFICATES} $(dirname {ETCD}); ln -s ssl /etc/kubernetes/pki
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=etcd \
           -out {ETCD}.pem -keyout {ETCD}-key.pem -addext subjectAltName=IP:{vip}
         cp {ETCD}.pem {ETCD}-ca.pem
         systemd-run --quiet --unit lab-etcd -p Type=notify etcd --data-dir /var/lib/etcd --unsafe-no-fsync \
           --listen-client-urls https://{vip}:2379 --advertise-client-urls https://{vip}:2379 --client-cert-auth \
           --trusted-ca-file {ETCD}.pem --cert-file {ETCD}.pem --key-file {ETCD}-key.pem"
    ))
    .map(drop)
}

/// Points kube-proxy's kubeconfig at each node's own loopback address. The lab has no image to run it from.
pub(crate) fn finish(cluster: &Cluster) -> Result<()> {
    cluster.host().sh(&format!("kubeadm init phase addon kube-proxy --config {INIT_CONFIG}"))?;
    cluster.api.delete("/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy")?;
    let path = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
    let map = cluster.api.get(path)?;
    let kubeconfig = map["data"]["kubeconfig.conf"].as_str().context("kube-proxy has no kubeconfig")?;
    let kubeconfig = kubeconfig.replace(&cluster.vip.to_string(), "127.0.0.1");
    cluster.api.patch(path, &json!({"data": {"kubeconfig.conf": kubeconfig}})).map(drop)
}
