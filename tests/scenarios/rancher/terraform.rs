//! The example module for Proxmox, as far as OpenTofu goes without providers.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Host, Lab, Product, opentofu, scenario};
use serde_json::{Value, json};

use super::support::*;

for_both_products!(apply_ends_when_the_node_has_registered);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::apply_ends_when_the_node_has_registered),
    scenario!(rke2::apply_ends_when_the_node_has_registered).full_only(),
];

fn install_module(workstation: &Host, tofu: &Path) -> Result<()> {
    workstation.write("/usr/bin/tofu", std::fs::read(tofu)?)?;
    let module = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/examples/proxmox");
    for file in ["main.tf", "variables.tf", "nodes/main.tf", "registered/main.tf"] {
        workstation.write(&format!("/root/module/{file}"), std::fs::read(module.join(file))?)?;
    }
    // The top module needs its provider for more than being parsed and loaded.
    workstation
        .sh("chmod +x /usr/bin/tofu; cd /root/module; tofu fmt -check -recursive; tofu get; tofu providers")
        .map(drop)
}

/// The command that applies one of the inner modules with these variables.
fn apply(workstation: &Host, module: &str, variables: &Value) -> Result<String> {
    workstation.write(&format!("/root/module/{module}/terraform.tfvars.json"), variables.to_string())?;
    Ok(format!("cd /root/module/{module}; tofu apply -auto-approve -no-color -input=false"))
}

fn apply_ends_when_the_node_has_registered(lab: &Lab, product: Product) -> Result<()> {
    let tofu = opentofu()?;
    let supervisor = supervisor(lab, product)?;
    let (workstation, spec) = (&supervisor.host, supervisor.blank()?);
    install_module(workstation, &tofu)?;
    let pool = format!("gpu{}", spec.address.octets()[3]);
    let mut variables = json!({
        "server": supervisor.url(), "token": supervisor.password, "subnet": "10.77.0.0/24",
        "node_password_seed": "a seed: with \"odd\" ${characters}",
        "pools": {&pool: {
            "size": 1, "first_host": spec.address.octets()[3], "labels": {"version": "1.10"},
            "taints": ["gpu=true:NoSchedule"], "kubelet_args": ["max-pods=64"],
            "k3s_config": {"protect-kernel-defaults": true, "snapshotter": "native"},
        }},
    });
    let unpinned = workstation.try_sh(&apply(workstation, "nodes", &variables)?)?.exits(1)?;
    ensure!(unpinned.mentions("does not pin"), "a short token needs a word from the user: {unpinned}");
    variables["trust_on_first_use"] = true.into();
    let printed = workstation.sh(&apply(workstation, "nodes", &variables)?)?;
    ensure!(!printed.contains(&supervisor.password), "apply prints the token");
    let outputs: Value = serde_json::from_str(&workstation.sh("cd /root/module/nodes; tofu output -json")?)?;

    // As Proxmox does it: the name in the user data, and ours as vendor data. No CNI has come yet.
    let name = format!("{pool}-1");
    let vendor_data = outputs["cloud_config"]["value"][&pool].as_str().context("no cloud-config")?;
    let spec = spec.hostname(&name).cloud_init(&format!("#cloud-config\nhostname: {name}\n")).service();
    let spec = spec.prepare(&format!("rm {} {}", Host::CNI_CONFIG, product.etc("config.yaml")));
    supervisor.stall("starting")?;
    let host = lab.boot(spec.file("/var/lib/cloud/seed/nocloud/vendor-data", vendor_data))?;
    host.wait_reason("ServerUnreachable")?;

    let url = &outputs["machines"]["value"][&name]["status_url"];
    let wait = |limit: u32| {
        workstation.try_sh(&apply(
            workstation,
            "registered",
            &json!({"url": url, "machine": "1", "timeout_seconds": limit}),
        )?)
    };
    let early = wait(2)?.exits(1)?;
    ensure!(early.mentions("ServerUnreachable"), "apply does not say why it failed: {early}");
    supervisor.finish_starting()?;
    let done = wait(200)?.exits(0)?;
    ensure!(
        ![early, done].iter().any(|run| run.mentions(&supervisor.password)),
        "the status shows the token"
    );

    let node = supervisor.cluster.node(&name)?;
    ensure!(node.boot_id() == host.boot_id()? && !node.is_ready(), "the Node is {node:?}");
    ensure!(
        [node.label("pool"), node.label("version")] == [Some(&*pool), Some("1.10")],
        "the Node is {node:?}"
    );
    ensure!(node.taints().contains(&"gpu=true:NoSchedule".into()), "the taints are {:?}", node.taints());
    ensure!(node.text("/status/capacity/pods") == "64", "the kubelet's argument was lost");
    host.wait_reason("WaitingForCni")?;
    host.install_cni()?;
    host.wait_reason("Ready").map(drop)
}
