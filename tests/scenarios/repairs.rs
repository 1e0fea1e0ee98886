//! A repair keeps the node's name and its pods, whatever the settings have come to say.

use anyhow::{Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Lab, eventually, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(new_credentials_keep_the_name_that_the_settings_would_change),
    scenario!(a_node_that_kubeadm_named_keeps_that_name),
    scenario!(a_new_board_waits_for_its_row).long(),
    scenario!(swap_does_not_hold_up_new_credentials),
    scenario!(no_fix_deletes_a_live_control_plane),
    scenario!(a_label_goes_slowly_and_loudly).long(),
];

fn new_credentials_keep_the_name_that_the_settings_would_change(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    let other = format!("{}-renamed", host.name());
    host.write(CONFIG_FILE, cluster.config() + &format!("node-name: {other}\n"))?;
    host.wait_reason("NameChanged")?;
    empty_certificate_and_wait_for_another(&host)?;
    ensure!(cluster.find_node(&other)?.is_none(), "the node was renamed");
    workload.ensure_still_running()?;
    wait_for_heartbeat(&cluster, &host)?;
    host.wait_reason("NameChanged").map(drop)
}

fn a_node_that_kubeadm_named_keeps_that_name(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()).kubeadm().cni().enable("kubelet"))?;
    let (name, long) = (host.name(), format!("{}.example.net", host.name()));
    host.sh(&format!("hostname {long}; {} --node-name {name}", cluster.kubeadm_join()))?;
    cluster.wait_ready(&host)?;
    host.sh(&format!("hostname {name}"))?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh(&format!("hostname {long}"))?;
    empty_certificate_and_wait_for_another(&host)?;
    ensure!(host.wait_reason("Ready")?.text("node") == name, "the node was renamed");
    ensure!(cluster.find_node(&long)?.is_none(), "there is a second Node");
    workload.ensure_still_running()
}

fn a_new_board_waits_for_its_row(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let (spec, board) = (cluster.blank()?, cluster.blank()?.hardware);
    let name = format!("row-{}", spec.hostname);
    let inventory = |mac: &str| format!("name,mac,role\n{name},{mac},gpu\n");
    let site =
        format!("{WITH_KEY}inventory: nodes.csv\nnode: {{roles: {{gpu: {{labels: {{pool: gpu}}}}}}}}\n");
    let service =
        Service::boot(lab, &cluster, cluster.blank()?.file(INVENTORY, inventory(&spec.hardware.mac)), &site)?;
    let old = lab.boot(spec.config(&service.agent_config(service.host.address())).service().cni())?;
    cluster.wait_ready_as(&old, &name)?;
    old.wait_reason("Ready")?;
    old.write(RESET_MARKER, "")?;
    old.power_off()?;

    let host = lab.boot(old.spec().reimaged().hardware(board.clone()).disk_of(&old))?;
    ensure_mentions(host.wait_reason("RoleMissing")?.text("message"), "no row")?;
    // A clone with a hostname of its own needs no row.
    boot_joined(lab, &cluster, cluster.blank()?.disk_of(&old))?;
    ensure!(cluster.find_node(host.name())?.is_none(), "it joined under its hostname");

    service.host.write(INVENTORY, inventory(&board.mac))?;
    ensure!(cluster.wait_ready_as(&host, &name)?.label("pool") == Some("gpu"), "it has no role");
    ensure!(host.exists(RESET_MARKER)?, "it was reset");
    Ok(())
}

fn swap_does_not_hold_up_new_credentials(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh(SWAP_ON)?;
    empty_certificate_and_wait_for_another(&host)?;
    // A kubelet that was restarted would not come up again.
    wait_for_heartbeat(&cluster, &host)?;
    host.wait_reason("Ready")?;
    workload.ensure_still_running()
}

fn no_fix_deletes_a_live_control_plane(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?.hostname(cluster.host().name()))?;
    let status = host.wait_reason("NameConflict")?;
    ensure!(!status.text("next").contains("delete"), "the status is {status}");
    Ok(())
}

fn a_label_goes_slowly_and_loudly(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config =
        |labels: &str| cluster.config() + &format!("remove-labels-after: 30s\nlabels: {{{labels}}}\n");
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&config("pool: gpu, rack: a")))?;
    let has_label = || Ok::<_, anyhow::Error>(cluster.node(host.name())?.label("rack").is_some());
    host.write(CONFIG_FILE, config("pool: gpu"))?;
    eventually("the warning", || ensure_mentions(host.status()?.text("message"), "rack"))?;
    throughout(seconds(10), "the label stays", || ensure_same("it", "true", &has_label()?.to_string()))?;
    eventually("the label to go", || ensure_same("it", "false", &has_label()?.to_string()))?;
    let events =
        format!("get events --field-selector involvedObject.name={},reason=NodeChanged", host.name());
    eventually("the change to be told", || {
        for told in [host.journal("muster-agent")?, cluster.kubectl(&events)?] {
            ensure_mentions(told.lines().rfind(|line| line.contains("rack-")).unwrap_or(&told), CONFIG_FILE)?;
        }
        Ok(())
    })
}
