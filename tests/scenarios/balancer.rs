//! The local balancer on a cluster of one server. `control_planes.rs` has it choose among three.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, Host, Lab, eventually, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(it_outlives_the_agent_and_boots_without_the_vip),
    scenario!(it_is_switched_on_and_off_on_a_joined_worker),
    scenario!(new_connections_succeed_when_the_vip_falls_silent).alone(),
];

const UNIT: &str = "muster-balance";
const ADDRESS: &str = "https://127.0.0.1:7445";
const LONGEST_OUTAGE_SECONDS: f64 = 3.0;

pub fn boot_balanced(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    let config = cluster.config() + "local-balancer: true\n";
    let host = boot_joined(lab, cluster, cluster.worker()?.config(&config))?;
    ensure_kubelet_uses(&host, ADDRESS)?;
    Ok(host)
}

fn ensure_kubelet_uses(host: &Host, server: &str) -> Result<()> {
    let kubeconfig = host.read(KUBECONFIG)?;
    ensure!(kubeconfig.contains(server), "the kubelet does not use {server}:\n{kubeconfig}");
    Ok(())
}

/// The command that asks for `path` through the balancer, as the node.
fn curl(path: &str) -> String {
    format!(
        "curl -fsSN --cacert /etc/kubernetes/pki/ca.crt --cert {CERTIFICATE} --connect-to ::127.0.0.1:7445 \
         'https://kubernetes.default.svc{path}'"
    )
}

pub fn ask_balancer(host: &Host) -> Result<String> {
    host.sh(&format!("{} --max-time 5", curl("/version")))
}

pub fn wait_until_learnt(host: &Host, servers: &[&Host]) -> Result<()> {
    eventually("the balancer to learn the servers", || {
        let known = host.read("/var/lib/muster/balancer.json")?;
        ensure!(
            servers.iter().all(|server| known.contains(&format!("{}:", server.address()))),
            "it has {known}"
        );
        Ok(())
    })
}

/// Runs the script `fault` on `victim` while `worker` keeps opening connections, and gives the seconds from
/// then until one had succeeded and no later one failed. Fails if that, or any one connection, took over 3 s.
pub fn measure_outage(worker: &Host, victim: &Host, fault: &str) -> Result<f64> {
    worker.write("/run/connections.py", include_str!("connections.py"))?;
    worker.sh("rm -f /run/connections")?;
    let faulted: f64 = std::thread::scope(|scope| {
        let probe = scope.spawn(|| worker.sh("python3 /run/connections.py 9 >/run/connections"));
        eventually("a first connection", || worker.sh("grep -q ' 1$' /run/connections"))?;
        let faulted = victim.sh(&format!("date +%s.%N; {fault}"))?.parse()?;
        probe.join().ok().context("the probe panicked")??;
        anyhow::Ok(faulted)
    })?;

    let log = worker.read("/run/connections")?;
    let mut attempts = Vec::new();
    for line in log.lines() {
        let numbers: Vec<f64> = line.split(' ').map(str::parse).collect::<Result<_, _>>()?;
        attempts.push((numbers[0] - faulted, numbers[1] - faulted, numbers[2] == 1.0));
    }
    let watched = attempts.iter().map(|(began, ..)| *began).fold(0.0, f64::max);
    ensure!(watched > 2.0 * LONGEST_OUTAGE_SECONDS, "connections were tried for only {watched:.1} s");
    let (answered, failed): (Vec<_>, Vec<_>) = attempts.into_iter().partition(|(.., answered)| *answered);
    let last_failure = failed.iter().map(|(began, ..)| *began).fold(0.0, f64::max);
    let later = answered.iter().filter(|(began, ..)| *began > last_failure);
    let recovered = later.map(|(_, ended, _)| *ended).fold(f64::INFINITY, f64::min);
    let outage = answered.iter().map(|(began, ended, _)| ended - began).fold(recovered, f64::max);
    ensure!(outage <= LONGEST_OUTAGE_SECONDS, "it took {outage:.1} s after the fault at {faulted}:\n{log}");
    Ok(outage)
}

/// The shared cluster must keep its VIP, so it is lost to this host alone, and silently.
fn lose_vip(cluster: &Cluster, host: &Host) -> Result<&'static str> {
    let chain = format!("type filter hook output priority 0; ip daddr {} drop;", cluster.vip);
    host.write("/etc/nftables.conf", format!("table ip lab {{\n chain out {{ {chain} }}\n}}\n"))?;
    host.sh("systemctl enable -q nftables")?;
    Ok("nft -f /etc/nftables.conf")
}

fn new_connections_succeed_when_the_vip_falls_silent(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_balanced(lab, &cluster)?;
    wait_until_learnt(&host, &[cluster.host()])?;
    let outage = measure_outage(&host, &host, lose_vip(&cluster, &host)?)?;
    lab.figure("new connections succeeded after", format_args!("{outage:.2} s"));
    Ok(())
}

fn it_outlives_the_agent_and_boots_without_the_vip(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_balanced(lab, &cluster)?;
    let watch = curl(&format!("/api/v1/nodes?watch=1&fieldSelector=metadata.name={}", host.name()));
    host.sh(&format!("systemd-run --quiet --unit watch {watch} -o /run/watched"))?;
    eventually("the watch to begin", || host.sh("grep -q ADDED /run/watched"))?;
    host.sh("systemctl stop muster-agent; rm /run/muster/status.json; systemctl start muster-agent")?;
    host.wait_reason("Ready")?;
    let mark = json!({"metadata": {"annotations": {"lab": "after-the-restart"}}});
    cluster.api.patch(&format!("/api/v1/nodes/{}", host.name()), &mark)?;
    eventually("the same connection to bring news", || host.sh("grep -q after-the-restart /run/watched"))?;

    // Without the agent, so that it is the balancer that finds the way.
    wait_until_learnt(&host, &[cluster.host()])?;
    lose_vip(&cluster, &host)?;
    host.sh("systemctl disable -q muster-agent")?;
    host.reboot()?;
    cluster.wait_ready(&host)?;
    ensure_kubelet_uses(&host, ADDRESS)?;
    let direct = host.try_sh(&format!("curl -sk --max-time 2 https://{}", cluster.endpoint()))?;
    ensure!(direct.code != 0, "the VIP answers, so this proved nothing");
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("Ready").map(drop)
}

fn it_is_switched_on_and_off_on_a_joined_worker(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    ensure!(!host.is_active(UNIT)?, "the balancer runs unasked");
    for (wanted, server) in [(true, ADDRESS.to_owned()), (false, cluster.endpoint())] {
        host.write(CONFIG_FILE, format!("{}local-balancer: {wanted}\n", cluster.config()))?;
        eventually(&format!("the kubelet to connect to {server}"), || {
            ensure_kubelet_uses(&host, &server)?;
            ensure!(host.is_active(UNIT)? == wanted, "the balancer was not switched");
            host.sh(&format!("ss -Htnp dst {} | grep -q kubelet", server.trim_start_matches("https://")))
        })?;
    }
    wait_for_heartbeat(&cluster, &host)?;
    workload.ensure_still_running()
}
