//! Failures whose cause lies outside Muster's settings, and must be named all the same.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, ClusterSpec, Host, Lab, Token, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_sites_own_kubelet_flags).long(),
    scenario!(a_ready_node_that_cannot_start_pods),
    scenario!(a_small_mtu_and_a_name_that_leads_nowhere),
    scenario!(a_token_that_signs_nothing_is_tried_under_a_pin),
    scenario!(another_ca_in_cluster_info).long(),
    scenario!(a_balancer_that_ends_tls),
    scenario!(a_bridge_with_an_old_pod_range),
];

const SITE_FLAGS: &str = "/etc/default/kubelet";

fn ensure_says(host: &Host, arguments: &str, code: i32, parts: &[&str]) -> Result<()> {
    let output = host.agent(arguments)?.exits(code)?;
    ensure!(parts.iter().all(|part| output.mentions(part)), "it should say {parts:?}: {output}");
    Ok(())
}

fn the_sites_own_kubelet_flags(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    for flag in [
        "--hostname-override other",
        "--node-ip=10.99.0.1",
        "--kubeconfig=/etc/site.conf",
        "--register-node=false",
        "--container-runtime-endpoint=unix:///run/gone.sock",
        "--network-plugin=cni",
    ] {
        host.write(SITE_FLAGS, format!("# ours\nKUBELET_EXTRA_ARGS=\"--v=1 {flag}\"\n"))?;
        let name = flag.split([' ', '=']).next().unwrap_or_default();
        ensure_says(&host, "doctor", 1, &[SITE_FLAGS, name])?;
        ensure_says(&host, "join --timeout 20s", 1, &["HostNotReady", SITE_FLAGS, name])?;
        ensure_not_joined(&host)?;
    }
    // What agrees with the settings, or makes up for the host, holds nothing up.
    host.sh(SWAP_ON)?;
    host.write(
        SITE_FLAGS,
        format!("KUBELET_EXTRA_ARGS=--hostname-override={} --fail-swap-on=false", host.name()),
    )?;
    host.agent("doctor")?.exits(0)?;

    host.write(SITE_FLAGS, "KUBELET_EXTRA_ARGS=--hostname-override=other --fail-swap-on=false")?;
    host.write(CONFIG_FILE, cluster.config() + "ignore-checks: kubelet-flags")?;
    host.sh("systemctl start muster-agent")?;
    // The reason itself lasts only until the agent has restarted the kubelet.
    eventually("the failure to be explained", || {
        let failure = host.status()?.0["last_failure"].to_string();
        ["KubeletFailed", "is forbidden", SITE_FLAGS]
            .iter()
            .try_for_each(|part| ensure_mentions(&failure, part))
    })
}

fn a_ready_node_that_cannot_start_pods(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    // As Talos's flannel leaves it: a config, and no plugin.
    let flannel =
        json!({"cniVersion": "1.0.0", "name": "cbr0", "plugins": [{"type": "flannel"}, {"type": "portmap"}]});
    host.write(Host::CNI_CONFIG, flannel.to_string())?;
    let status = host.wait_reason("PodsCannotStart")?;
    ensure_mentions(status.text("message"), "flannel")?;
    ensure_says(&host, "doctor", 0, &["/usr/lib/cni", "flannel"])?;
    host.install_cni()?;
    host.wait_reason("Ready")?;

    host.write(SITE_FLAGS, "KUBELET_EXTRA_ARGS=--resolv-conf=/run/systemd/resolve/resolv.conf")?;
    host.reboot()?;
    ensure_mentions(host.wait_reason("PodsCannotStart")?.text("message"), SITE_FLAGS)
}

fn a_small_mtu_and_a_name_that_leads_nowhere(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    host.sh("nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }'
             nft 'add rule ip lab in meta length > 1199 drop'")?;
    ensure_says(&host, "join --timeout 8s", 1, &["ServerUnreachable", "MTU"])?;
    ensure_says(&host, "doctor", 1, &["MTU"])?;

    let nowhere = cluster.network().new_address()?.to_string();
    host.sh(&format!("echo {nowhere} api.lab.test >>/etc/hosts"))?;
    let output = host.agent("join --server api.lab.test --timeout 8s")?.exits(1)?;
    ensure!(output.mentions(&nowhere) && !output.mentions("MTU"), "{output}");
    Ok(())
}

fn a_token_that_signs_nothing_is_tried_under_a_pin(lab: &Lab) -> Result<()> {
    let (cluster, token) = (lab.shared_cluster()?, Token::random()?);
    cluster.host().sh(&format!("kubeadm token create {token} --usages authentication"))?;
    let host = lab.boot(cluster.blank()?.cni())?;
    let line = format!("{} --token {token}", cluster.endpoint());
    ensure_says(
        &host,
        &format!("join {line} --trust-on-first-use --timeout 3s"),
        1,
        &["expired", "signing"],
    )?;
    host.agent(&format!("doctor --server {line} --ca-cert-hash {}", cluster.pin))?.exits(0)?;
    host.agent(&format!("join {line} --ca-cert-hash {} --timeout 1m", cluster.pin))?.exits(0).map(drop)
}

fn another_ca_in_cluster_info(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let encoded = |name: &str| cluster.host().sh(&format!("base64 -w0 /etc/kubernetes/pki/{name}.crt"));
    let path = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
    let info = cluster.api.get(path)?;
    let kubeconfig = info["data"]["kubeconfig"].as_str().context("there is no kubeconfig")?;
    let kubeconfig = kubeconfig.replace(&encoded("ca")?, &encoded("front-proxy-ca")?);
    cluster.api.patch(path, &json!({"data": {"kubeconfig": kubeconfig}}))?;
    let host = boot_configured(lab, &cluster)?;
    ensure_says(&host, "join", 3, &["CaMismatch", "cluster-info"])?;
    host.write(CONFIG_FILE, cluster.config().replace(&format!("ca-cert-hash: {}", cluster.pin), ""))?;
    ensure_says(&host, "join --trust-on-first-use", 3, &["CaMismatch", "cluster-info"])
}

fn a_balancer_that_ends_tls(lab: &Lab) -> Result<()> {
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

fn a_bridge_with_an_old_pod_range(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    // What a pod network does when the Node has come back with another range.
    host.write(Host::CNI_CONFIG, host.read(Host::CNI_CONFIG)?.replace("10.244.", "10.245."))?;
    ensure_mentions(host.wait_reason("PodsCannotStart")?.text("message"), "cni0")?;
    workload.ensure_still_running()?;

    cluster.delete_pod(&workload.pod)?;
    host.wait_reason("Ready")?;
    let pod = cluster.pod(&cluster.run_pod(&host)?)?;
    ensure_mentions(pod["status"]["podIP"].as_str().unwrap_or_default(), "10.245.")
}
