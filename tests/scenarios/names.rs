//! Who gets a node's name.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Lab, eventually, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_reimaged_machine_is_ready_within_3_s).alone(),
    scenario!(new_hardware_at_the_old_address_waits_30_s).long(),
    scenario!(a_dead_machines_name_is_taken_only_on_request).long(),
    scenario!(a_second_live_machine_is_refused).long(),
    scenario!(of_two_racing_machines_one_wins),
    scenario!(a_control_planes_name_is_never_taken),
];

fn a_reimaged_machine_is_ready_within_3_s(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let bystander = boot_joined(lab, &cluster, cluster.worker()?)?;
    let old = boot_joined(lab, &cluster, cluster.worker()?)?;
    let (elsewhere, pod) = (Workload::start(&cluster, &bystander)?, cluster.run_pod(&old)?);
    let earlier = cluster.requests_from(&old)?.len();
    old.power_off()?;
    let host = lab.boot(old.spec().reimaged().config(&cluster.config()).cni())?;
    let (before, boot_id) = (cluster.node(host.name())?, host.boot_id()?);
    ensure!(before.is_ready() && before.boot_id() != boot_id, "the old Node no longer reads Ready");

    let took = host.agent("join --wait ready --timeout 1m")?.exits(0)?.elapsed;
    let after = cluster.node(host.name())?;
    lab.figure("from the command to Ready with the new boot", format_args!("{took:.2?}"));
    ensure!(after.is_ready() && after.boot_id() == boot_id, "`join` believed the old boot's Ready");
    ensure!(took <= seconds(3), "it took {took:.2?}");
    ensure!(after.uid() == before.uid(), "the Node was made anew");
    cluster.wait_pod(&host, &pod)?;

    elsewhere.ensure_untouched()?;
    let own = ["certificatesigningrequests", "/events", "/leases", &format!("/nodes/{}", host.name())];
    for request in cluster.requests_from(&host)?.split_off(earlier).iter().filter(|r| r.is_from_agent()) {
        let harmless = request.verb != "delete" && own.iter().any(|part| request.uri.contains(part));
        ensure!(!request.is_write() || harmless, "it touched the cluster: {request:?}");
    }
    Ok(())
}

fn new_hardware_at_the_old_address_waits_30_s(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let old = boot_joined(lab, &cluster, cluster.worker()?)?;
    old.power_off()?;
    let host = lab
        .boot(cluster.blank()?.hostname(old.name()).address(old.address()).config(&cluster.config()).cni())?;

    let started = Instant::now();
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("WaitingForPredecessor")?;
    eventually("credentials", || host.read(KUBECONFIG))?;
    let waited = started.elapsed();
    lab.figure("waited for the predecessor", format_args!("{waited:.1?}"));
    ensure!(waited >= seconds(30), "it took the name after {waited:.1?}");
    let node = wait_joined(&cluster, &host)?;
    ensure!(node.system_uuid() == host.spec().hardware.uuid, "the Node shows {}", node.system_uuid());
    Ok(())
}

fn a_dead_machines_name_is_taken_only_on_request(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let old = boot_joined(lab, &cluster, cluster.worker()?)?;
    old.power_off()?;
    let host = lab.boot(cluster.blank()?.hostname(old.name()).config(&cluster.config()).cni())?;
    host.agent("join --timeout 40s")?.fails_with(1, "WaitingForPredecessor")?;
    ensure_not_joined(&host)?;
    host.agent("join --take-name --wait ready --timeout 2m")?.exits(0)?;

    // The old machine returns, and must yield.
    old.power_on()?;
    old.wait_reason("NameConflict")?;
    ensure!(!old.is_active("kubelet")?, "the outclaimed kubelet runs");
    cluster.wait_ready(&host).map(drop)
}

fn a_second_live_machine_is_refused(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let owner = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &owner)?;
    let second = lab.boot(cluster.worker()?.hostname(owner.name()))?;
    second.wait_reason("NameConflict")?;
    // Longer than the 30 s rule, and with the flag that asks for it.
    second.agent("join --take-name --timeout 40s")?.fails_with(1, "NameConflict")?;

    ensure_not_joined(&second)?;
    workload.ensure_untouched()?;
    wait_joined(&cluster, &owner).map(drop)
}

fn of_two_racing_machines_one_wins(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let first = lab.boot(cluster.blank()?.service().cni())?;
    let hosts = [lab.boot(cluster.blank()?.service().cni().hostname(first.name()))?, first];
    for host in &hosts {
        host.wait_reason("WaitingForConfig")?;
        // Frozen while the config arrives, so that both start in the same instant.
        host.sh("systemctl kill --signal STOP muster-agent")?;
        host.write(CONFIG_FILE, cluster.config())?;
    }
    std::thread::scope(|scope| {
        let thawing =
            hosts.each_ref().map(|host| scope.spawn(|| host.sh("systemctl kill --signal CONT muster-agent")));
        thawing.into_iter().try_for_each(|thread| thread.join().ok().context("a thread panicked")?.map(drop))
    })?;

    let loser = eventually("a NameConflict", || {
        hosts.iter().position(|host| host.has_reason("NameConflict").is_ok()).context("neither reports one")
    })?;
    let (winner, loser) = (&hosts[1 - loser], &hosts[loser]);
    wait_joined(&cluster, winner)?;
    throughout(seconds(5), "the loser stays out", || ensure_not_joined(loser))?;
    let requests = cluster.requests_from(loser)?;
    ensure!(
        requests.iter().all(|request| request.is_from_agent()),
        "the loser's kubelet spoke: {requests:#?}"
    );
    Ok(())
}

fn a_control_planes_name_is_never_taken(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?.hostname(cluster.host().name()))?;
    let status = host.wait_reason("NameConflict")?;
    ensure!(status.text("message").contains("control"), "it does not say whose name this is: {status}");
    ensure_not_joined(&host)
}
