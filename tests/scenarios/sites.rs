//! Clusters that differ from what a plain `kubeadm init` leaves, and what stands between them and a node.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Lab, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(another_certificates_directory).long(),
    scenario!(a_control_plane_on_its_own_port_without_anonymous_access).long(),
    scenario!(a_balancer_that_ends_tls_is_named),
];

fn another_certificates_directory(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let path = "/api/v1/namespaces/kube-system/configmaps/kubelet-config";
    let published =
        cluster.api.get(path)?["data"]["kubelet"].as_str().unwrap_or_default().replace("/pki/", "/ssl/");
    ensure_mentions(&published, "/etc/kubernetes/ssl/ca.crt")?;
    cluster.api.patch(path, &json!({"data": {"kubelet": published}}))?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    // The kubelet lets the API server in by that file.
    cluster.kubectl(&format!("logs {}", cluster.run_pod(&host)?))?;
    host.agent("reset --yes")?.exits(0)?;
    join(&host)
}

fn a_control_plane_on_its_own_port_without_anonymous_access(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec { leader_election: true, ..ClusterSpec::default() })?;
    let key = Cluster::new_certificate_key()?;
    cluster.upload_certificates(&key)?;
    cluster.kubectl("delete rolebinding -n kube-public kubeadm:bootstrap-signer-clusterinfo")?;
    let config = format!(
        "server: {}\nca-file: /root/ca.crt\ntoken: {}\ntype: control-plane\ncertificate-key: '{key}'\n\
         apiserver-bind-port: 6444\ncontrol-plane-taint: false\n",
        cluster.endpoint(),
        cluster.token
    );
    // It must not take the VIP, whose port it does not serve.
    let spec =
        cluster.blank()?.spare_control_plane(cluster.vip).prepare("rm /etc/keepalived/keepalived.conf");
    let spec = spec.config(&config);
    let host = lab.boot(spec.file("/root/ca.crt", cluster.host().read("/etc/kubernetes/pki/ca.crt")?))?;
    host.agent("join --wait ready --timeout 4m")?.exits(0)?;
    let own_api = format!("curl -fsS --cacert /root/ca.crt https://{}:6444/livez", host.address());
    eventually("its API server", || host.sh(&own_api))?;
    let node = cluster.node(host.name())?;
    ensure!(node.label("node-role.kubernetes.io/control-plane").is_some(), "it is no control plane");
    ensure!(!node.taints().iter().any(|taint| taint.contains("control-plane")), "it has {:?}", node.taints());
    let left = host.sh(&format!("grep -rlF {} /run/muster /etc/kubernetes || true", cluster.token))?;
    ensure!(left.is_empty(), "the token is left in {left}");
    Ok(())
}

fn a_balancer_that_ends_tls_is_named(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?)?;
    let info = "api/v1/namespaces/kube-public/configmaps/cluster-info";
    host.write(&format!("/root/{info}"), cluster.api.get(&format!("/{info}"))?.to_string())?;
    // The first is a certificate as `openssl req` makes one unasked.
    for (port, is_ca) in [(7001, "TRUE"), (7002, "FALSE")] {
        host.sh(&format!(
            "cd /root; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=balancer \\
               -out {port}.crt -keyout {port}.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:{is_ca}
             systemd-run --same-dir openssl s_server -WWW -accept {port} -cert {port}.crt -key {port}.key"
        ))?;
        host.write(CONFIG_FILE, cluster.config().replace(&cluster.endpoint(), &format!("127.0.0.1:{port}")))?;
        eventually("the balancer to be named", || {
            let refusal = host.agent("join --timeout 3s")?;
            ensure!(refusal.mentions("pass TCP through") && !refusal.mentions("Other("), "{refusal}");
            Ok(())
        })?;
    }
    ensure_not_joined(&host)
}
