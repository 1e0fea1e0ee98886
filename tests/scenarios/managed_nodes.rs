//! What the config service does to Nodes and their certificates.

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::{Scenario, Unavailable};
use muster_lab::{Cluster, ClusterSpec, Host, Lab, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(roles_and_protected_labels_come_from_the_binding).long(),
    scenario!(logs_work_with_verified_kubelets_and_a_request_for_the_vip_stays_pending).long(),
    scenario!(the_policy_stops_a_retired_name_from_writing_and_renewing).long(),
];

const NODE_RIGHTS: &str = include_str!("../../docs/examples/serve/rbac-manage-nodes.yaml");
const SERVING_RIGHTS: &str = include_str!("../../docs/examples/serve/rbac-approve-serving-certificates.yaml");
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn roles_and_protected_labels_come_from_the_binding(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.tpm().service().cni())?;
    let (name, fingerprint) = (host.name(), host.fingerprint()?);
    let rows = |role: &str| {
        format!(
            "name,identity,role,label:node-restriction.kubernetes.io/zone\n{name},{fingerprint},{role},a\n"
        )
    };
    let config = "manage-nodes: true\nnode:\n  remove-labels-after: 30s\n  roles:
    gpu: {labels: {node-restriction.kubernetes.io/pool: gpu}, taints: ['gpu=true:NoSchedule']}
    web: {taints: ['web=true:NoSchedule']}\n";
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, &rows("gpu"), config)?;
    service.wait_fault("apply rbac-manage-nodes.yaml")?;
    grant(&cluster, service.host.name(), NODE_RIGHTS)?;
    host.write(muster_lab::CONFIG_FILE, service.public_config())?;
    let wait_for = |roles: &str, pool: Option<&str>, taints: &[&str]| {
        eventually("the Node to follow its binding", || {
            let (listed, node) =
                (cluster.kubectl(&format!("get node {name} --no-headers"))?, cluster.node(name)?);
            ensure!(listed.split_whitespace().nth(2) == Some(roles), "kubectl shows {listed}");
            let labels =
                ["zone", "pool"].map(|key| node.label(&format!("node-restriction.kubernetes.io/{key}")));
            let mut found = node.taints();
            found.sort();
            ensure!(labels == [Some("a"), pool] && found == taints, "the Node is {node:?}");
            Ok(())
        })
    };
    wait_joined(&cluster, &host)?;
    wait_for("gpu", Some("gpu"), &["gpu=true:NoSchedule"])?;

    cluster.kubectl(&format!("label node {name} node-role.kubernetes.io/own="))?;
    cluster.kubectl(&format!("taint node {name} own=true:NoSchedule"))?;
    service.host.write(INVENTORY, rows("web"))?;
    wait_for("own,web", None, &["own=true:NoSchedule", "web=true:NoSchedule"])?;
    let events = cluster.kubectl(&format!("get events --field-selector involvedObject.name={name}"))?;
    ensure_mentions(&events, "removed the taint gpu")?;
    ensure!(service.fleet()?["faults"] == json!([]), "a fault is still shown");
    Ok(())
}

/// A request to the API server with the credentials in `pem`. Gives the answer.
fn as_node(
    cluster: &Cluster,
    host: &Host,
    pem: &str,
    method: &str,
    path: &str,
    body: &str,
) -> Result<String> {
    let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
    host.sh(&format!(
        "curl -sSk --cert {pem} -X {method} -H 'Content-Type: application/{kind}' -d '{body}' https://{}{path}",
        cluster.endpoint()
    ))
}

/// A request object for the node's own name.
fn request(host: &Host, name: &str, signer: &str, usage: &str, options: &str) -> Result<String> {
    let request = host.sh(&format!(
        "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout /root/key 2>/dev/null \
           -subj /O=system:nodes/CN=system:node:{} {options} | base64 -w0",
        host.name()
    ))?;
    let spec = json!({"request": request, "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage]});
    Ok(json!({"metadata": {"name": name}, "spec": spec}).to_string())
}

fn logs_work_with_verified_kubelets_and_a_request_for_the_vip_stays_pending(lab: &Lab) -> Result<()> {
    let api_server_args = vec![
        ("kubelet-certificate-authority", "/etc/kubernetes/pki/ca.crt"),
        ("kubelet-preferred-address-types", "InternalIP"),
    ];
    let cluster = lab.own_cluster(ClusterSpec { api_server_args, ..ClusterSpec::default() })?;
    let config = "approve-serving-certificates: true\nnode: {kubelet-config: {serverTLSBootstrap: true}}\n";
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,mac\n", config)?;
    let host = lab.boot(cluster.blank()?.tpm().service().cni().config(&service.public_config()))?;
    service.approve(&host, &format!("--name {}", host.name()))?;
    cluster.wait_ready(&host)?;
    let pod = cluster.run_pod(&host)?;
    service.wait_fault("apply rbac-approve-serving-certificates.yaml")?;
    ensure!(cluster.kubectl(&format!("logs {pod}")).is_err(), "logs work with no certificate");
    grant(&cluster, service.host.name(), SERVING_RIGHTS)?;
    cluster.wait_logs(&pod)?;

    let names = format!("-addext subjectAltName=DNS:{},IP:{}", host.name(), cluster.vip);
    let for_the_vip = request(&host, "vip", "kubelet-serving", "server auth", &names)?;
    as_node(&cluster, &host, CERTIFICATE, "POST", REQUESTS, &for_the_vip)?;
    let reason = format!("stays pending: {} is an address of the API server", cluster.vip);
    eventually("the reason in the view", || ensure_mentions(&service.host.agent("fleet")?.text()?, &reason))?;
    let status = &cluster.api.get(&format!("{REQUESTS}/vip"))?["status"];
    ensure!(*status == json!({}), "its status is {status}");
    ensure_mentions(&service.view("metrics")?, "muster_pending_serving_certificates 1\n")
}

fn the_policy_stops_a_retired_name_from_writing_and_renewing(lab: &Lab) -> Result<()> {
    if lab.kubernetes_minor() < 30 {
        return Err(Unavailable("admission policies take Kubernetes 1.30".into()).into());
    }
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    apply(&cluster, include_str!("../../docs/examples/serve/retired-policy.yaml"))?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let (name, mut attempts) = (host.name(), 0);
    let (node, lease) = (
        format!("/api/v1/nodes/{name}"),
        format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"),
    );
    let mut refusals = || {
        attempts += 1;
        let renewal = request(
            &host,
            &format!("renewal-{attempts}"),
            "kube-apiserver-client-kubelet",
            "client auth",
            "",
        )?;
        let note = json!({"metadata": {"annotations": {"attempt": attempts.to_string()}}}).to_string();
        let writes = [
            ("POST", REQUESTS, &renewal),
            ("PATCH", &node, &note),
            ("PATCH", &format!("{node}/status"), &note),
            ("PATCH", &lease, &note),
        ];
        let answers = writes
            .iter()
            .map(|(method, path, body)| as_node(&cluster, &host, CERTIFICATE, method, path, body));
        Ok::<_, anyhow::Error>(
            answers
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .filter(|answer| answer.contains("Failure"))
                .collect::<Vec<_>>(),
        )
    };
    let before = refusals()?;
    ensure!(before.is_empty(), "a node that is not retired got {before:?}");

    let service = cluster.host();
    service.write(INVENTORY, format!("name,mac\n{name},\n"))?;
    service.write(SERVE_CONFIG, BY_IDENTITY)?;
    let printed = service.agent(&format!("fleet retire {name}"))?.text()?;
    let (_, line) = printed.rsplit_once("kubectl ").context("it printed no command")?;
    cluster.kubectl(line)?;
    eventually("every write to be refused", || {
        let refused = refusals()?;
        ensure!(
            refused.iter().filter(|it| it.contains("this node is retired")).count() == 4,
            "it got {refused:?}"
        );
        Ok(())
    })?;
    wait_for_heartbeat(&cluster, cluster.host())
}
