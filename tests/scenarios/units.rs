//! The systemd units.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, HostSpec, Lab, Network, Token, eventually, scenario, seconds, throughout};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_service_never_holds_up_a_boot),
    scenario!(the_targets_are_reached_in_turn),
    scenario!(they_verify_and_make_no_cycle_with_cloud_init),
    scenario!(the_kubelet_starts_with_the_agent_gone_hung_or_confused),
];

fn the_service_never_holds_up_a_boot(lab: &Lab) -> Result<()> {
    let config =
        format!("server: {}\nca-cert-hash: {WRONG_PIN}\ntoken: {}\n", Network::VIP, Token::random()?);
    let host = lab.boot(HostSpec::new(&lab.network()?)?.config(&config).service())?;
    host.sh("timeout 60 systemctl is-system-running --wait")?;
    ensure!(host.is_active("muster-agent")?, "the service is not active");
    host.wait_reason("ServerUnreachable").map(drop)
}

fn the_targets_are_reached_in_turn(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let mut spec = cluster.blank()?.service();
    for stage in ["registered", "ready"] {
        let unit = format!(
            "[Unit]\nWants=muster-{stage}.target\nAfter=muster-{stage}.target\n\
             [Service]\nExecStart=touch /run/after-{stage}\n[Install]\nWantedBy=multi-user.target\n"
        );
        let name = format!("after-{stage}.service");
        spec = spec.file(&format!("/etc/systemd/system/{name}"), unit).enable(&name);
    }
    let host = lab.boot(spec)?;
    let have_run = |expected: [bool; 2]| {
        let found = [host.exists("/run/after-registered")?, host.exists("/run/after-ready")?];
        ensure!(found == expected, "the units after the two targets have run: {found:?}");
        Ok(())
    };
    host.wait_reason("WaitingForConfig")?;
    throughout(seconds(3), "no target is reached", || have_run([false, false]))?;

    host.write(CONFIG_FILE, cluster.config())?;
    eventually("muster-registered.target", || have_run([true, false]))?;
    cluster.node(host.name())?;
    throughout(seconds(3), "only one target is reached", || have_run([true, false]))?;

    host.install_cni()?;
    eventually("muster-ready.target", || have_run([true, true]))?;
    ensure!(cluster.node(host.name())?.is_ready(), "the target was reached before the Node was Ready");
    Ok(())
}

fn they_verify_and_make_no_cycle_with_cloud_init(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    // A user's script that waits for the node would deadlock if the service waited for cloud-init.
    let user_data = json!({
        "write_files": [{"path": CONFIG_FILE, "content": cluster.config()}],
        "runcmd": ["muster-agent wait --for ready --timeout 2m && touch /run/waited"],
    });
    let spec = cluster.blank()?.service().cni().cloud_init(&format!("#cloud-config\n{user_data}\n"));
    let host = boot_joined(lab, &cluster, spec)?;
    eventually("cloud-init's command to end", || host.read("/run/waited"))?;
    let journal = host.sh("journalctl -o cat _PID=1")? + &host.console()?;
    ensure!(!journal.contains("ordering cycle"), "systemd broke a cycle: {journal}");

    let units = "muster-agent.service muster-wait@ready.service muster-registered.target muster-ready.target";
    let verified =
        host.try_sh(&format!("systemd-analyze verify --man=no {units} kubelet.service"))?.exits(0)?;
    ensure!(verified.stdout.is_empty() && verified.stderr.is_empty(), "there are warnings: {verified}");
    // Both in one transaction, as at boot. A cycle is only a warning there.
    let boot =
        host.try_sh("SYSTEMD_LOG_LEVEL=info systemd-analyze verify --man=no --generators multi-user.target")?;
    ensure!(!boot.mentions("cycle"), "there is a cycle: {boot}");
    Ok(())
}

fn the_kubelet_starts_with_the_agent_gone_hung_or_confused(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()).cni())?;
    host.agent("join --wait ready --timeout 2m")?.exits(0)?;
    host.sh("mv /usr/bin/muster-agent /root/")?;
    for script in [None, Some("sleep 600"), Some("exit 1"), Some("kill -SEGV $$")] {
        if let Some(script) = script {
            host.write("/usr/bin/muster-agent", format!("#!/bin/sh\n{script}\n"))?;
            host.sh("chmod +x /usr/bin/muster-agent")?;
        }
        host.sh("timeout 60 systemctl restart kubelet")?;
        ensure!(host.is_active("kubelet")?, "the kubelet did not start with the agent as {script:?}");
    }
    Ok(())
}
