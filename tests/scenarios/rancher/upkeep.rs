//! What k3s and RKE2 do only at a start: read their config and token, set labels, and renew certificates.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Host, Lab, Product, Supervisor, eventually, scenario};

use super::support::*;
use crate::support::{boot_joined, ensure_mentions, join, wait_joined};

for_both_products!(
    a_start_finds_its_config_and_labels_true,
    a_rotated_ca_costs_no_pod,
    certificates_are_renewed_on_request,
    a_reset_frees_host_ports
);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::a_start_finds_its_config_and_labels_true),
    scenario!(rke2::a_start_finds_its_config_and_labels_true).full_only(),
    scenario!(k3s::a_rotated_ca_costs_no_pod),
    scenario!(rke2::a_rotated_ca_costs_no_pod).full_only(),
    scenario!(k3s::certificates_are_renewed_on_request).full_only(),
    scenario!(rke2::certificates_are_renewed_on_request),
    scenario!(k3s::a_reset_frees_host_ports),
    scenario!(rke2::a_reset_frees_host_ports).full_only(),
    scenario!(a_start_keeps_a_secret_that_only_the_join_was_given),
    scenario!(rke2_may_not_name_the_node_by_itself),
];

/// Fails unless the unit gets as far as signalling readiness.
fn restart(product: Product, host: &Host) -> Result<()> {
    host.sh(&format!("timeout 90 systemctl restart {}", product.unit("agent"))).map(drop)
}

fn a_start_finds_its_config_and_labels_true(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let config =
        |labels: &str| format!("{}kubelet-config: {{maxPods: 99}}\nlabels: {labels}", supervisor.config());
    let spec = supervisor.blank()?.prepare(&format!("mv {} /root/images", product.data("agent/images")));
    let host = lab.boot(spec.prepare("rm -r /var/lib/rancher").config(&config("{old: a, rack: b}")))?;
    join(&host)?;
    let mode = host.sh(&format!("stat -c %a {}", product.data("agent")))?;
    ensure!(mode == if product == Product::K3s { "700" } else { "750" }, "its directory has the mode {mode}");

    let has_new_labels = || {
        let node = supervisor.cluster.node(host.name())?;
        let labels = ["old", "rack"].map(|key| node.label(key));
        ensure!(labels == [None, Some("c")], "the labels are {labels:?}");
        Ok(())
    };
    wait_active(&host, &product.unit("agent"))?;
    host.write(CONFIG_FILE, config("{rack: c}"))?;
    join(&host)?;
    restart(product, &host)?;
    has_new_labels()?;

    // As a power cut can leave it.
    let drop_in = product.etc("config.yaml.d/50-muster.yaml");
    host.sh(&format!(
        "systemctl stop {}; : >{drop_in}; systemctl start muster-agent",
        product.unit("agent")
    ))?;
    wait_active(&host, &product.unit("agent"))?;
    wait_joined(&supervisor.cluster, &host)?;
    host.sh(&format!("rm {drop_in}"))?;
    join(&host)?;
    restart(product, &host)?;
    has_new_labels()
}

fn a_start_keeps_a_secret_that_only_the_join_was_given(lab: &Lab) -> Result<()> {
    let (product, secret) = (Product::K3s, "name=tailscale,joinKey=hunter2");
    let supervisor = supervisor(lab, product)?;
    let config = supervisor.config() + "k3s-config: {flannel-iface: '{node-interface}'}";
    let host = lab.boot(supervisor.blank()?.config(&config))?;
    host.agent(&format!("join --vpn-auth {secret} --timeout 2m"))?.exits(0)?;
    wait_active(&host, &product.unit("agent"))?;
    host.sh(&format!("systemctl stop {}", product.unit("agent")))?;
    join(&host)?;
    ensure_mentions(&host.read(&product.etc("config.yaml.d/50-muster.yaml"))?, secret)
}

fn a_rotated_ca_costs_no_pod(lab: &Lab, product: Product) -> Result<()> {
    let mut supervisor = supervisor(lab, product)?;
    let host = boot_joined(lab, &supervisor.cluster, supervisor.worker()?)?;
    let pod = Pod::start(&supervisor, &host)?;
    let printed = supervisor.rotate_ca()?;
    // With the hash that upstream's script prints, which k3s itself would refuse.
    host.write(CONFIG_FILE, supervisor.config().replace(&supervisor.hash, &printed))?;
    eventually("the token file to have k3s's own hash", || {
        ensure!(host.read(&product.etc("muster-token"))?.contains(&supervisor.hash), "it has another");
        Ok(())
    })?;
    restart(product, &host)?;
    wait_joined(&supervisor.cluster, &host)?;
    pod.ensure_still_running(&host)
}

fn certificates_are_renewed_on_request(lab: &Lab, product: Product) -> Result<()> {
    const LIFETIME: &str = "/etc/lab-certificate-days";
    product.require_stand_in()?;
    let supervisor = supervisor(lab, product)?;
    supervisor.host.write(LIFETIME, "30")?;
    let host = boot_joined(lab, &supervisor.cluster, supervisor.worker()?)?;
    let pod = Pod::start(&supervisor, &host)?;
    supervisor.host.write(LIFETIME, "365")?;
    let lasts = format!("openssl x509 -in {} -checkend 8640000", product.data("agent/client-kubelet.crt"));
    join(&host)?;
    ensure_mentions(host.wait_reason("Ready")?.text("next"), "renew-certificates")?;
    host.try_sh(&lasts)?.exits(1)?;

    host.write(CONFIG_FILE, supervisor.config() + "renew-certificates: true")?;
    join(&host)?;
    eventually("a new certificate", || host.sh(&lasts))?;
    wait_joined(&supervisor.cluster, &host)?;
    pod.ensure_still_running(&host)
}

fn a_reset_frees_host_ports(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let host = boot_joined(lab, &supervisor.cluster, supervisor.worker()?)?;
    for (network, port) in [("cbr0", 8080), ("myapp_default", 8081)] {
        map_port(&host, network, port)?;
    }
    host.agent("reset --yes")?.exits(0)?;
    let rules = host.sh("iptables -t nat -S")?;
    ensure!(!rules.contains("8080") && rules.contains("8081"), "the rules are {rules}");
    Ok(())
}

/// By the real plugin, as for a container of that network.
fn map_port(host: &Host, network: &str, port: u16) -> Result<()> {
    let call = serde_json::json!({
        "cniVersion": "1.0.0", "name": network, "type": "portmap",
        "runtimeConfig": {"portMappings": [{"hostPort": port, "containerPort": 80, "protocol": "tcp"}]},
        "prevResult": {"cniVersion": "1.0.0", "ips": [{"address": "10.42.0.9/24"}]},
    });
    host.sh(&format!(
        "echo '{call}' | CNI_COMMAND=ADD CNI_CONTAINERID=c{port} CNI_NETNS=/none CNI_IFNAME=eth0 CNI_PATH=/usr/lib/cni \
           /usr/lib/cni/portmap"
    ))
    .map(drop)
}

fn rke2_may_not_name_the_node_by_itself(lab: &Lab) -> Result<()> {
    let supervisor = Supervisor::start(lab, Product::Rke2, &lab.shared_cluster()?)?;
    let host = lab.boot(supervisor.blank()?.config(&supervisor.config()))?;
    for (path, text) in [
        ("/etc/muster/config.d/a.yaml", "k3s-config: {cloud-provider-name: aws}"),
        ("/etc/muster/config.d/a.yaml", "k3s-config: {node-name-from-cloud-provider-metadata: true}"),
        ("/etc/rancher/rke2/config.yaml.d/10-site.yaml", "cloud-provider-name: aws"),
        ("/etc/default/rke2-agent", "RKE2_NODE_NAME_FROM_CLOUD_PROVIDER_METADATA=true"),
        ("/etc/default/rke2-agent", "RKE2_CLOUD_PROVIDER_NAME=aws"),
    ] {
        host.write(path, text)?;
        let refusal = host.agent("join --timeout 20s")?.fails_with(2, "InvalidConfig")?;
        ensure!(refusal.mentions(path) && refusal.mentions("node-name"), "{refusal}");
        host.sh(&format!("rm {path}"))?;
    }
    host.agent("join --cloud-provider-name external --timeout 2m")?.exits(0).map(drop)
}
