//! What is not there yet is waited for.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    CONFIG_FILE, ClusterSpec, Lab, Network, Token, eventually, scenario, seconds, throughout, within,
};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_host_boots_before_its_control_plane),
    scenario!(a_control_plane_that_returns_is_used_within_15_s).long(),
    scenario!(a_dead_or_silent_first_endpoint_costs_under_a_second).alone(),
    scenario!(names_are_resolved_anew),
    scenario!(proxy_variables_are_ignored),
    scenario!(an_expired_token_then_a_fresh_one),
    scenario!(the_signer_is_waited_for_without_polling),
    scenario!(a_runtime_that_does_not_answer_is_waited_for),
];

/// On the lab's network, and never given to a host.
const VACANT: std::net::Ipv4Addr = Network::address(109);

fn a_host_boots_before_its_control_plane(lab: &Lab) -> Result<()> {
    let cluster = lab.prepare_cluster(ClusterSpec::default())?;
    let host = lab.boot(cluster.worker()?)?;
    host.wait_reason("ServerUnreachable")?;
    host.agent("join --timeout 2s")?.fails_with(1, "ServerUnreachable")?;
    ensure_not_joined(&host)?;

    cluster.init()?;
    wait_joined(&cluster, &host).map(drop)
}

fn a_control_plane_that_returns_is_used_within_15_s(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    disconnect(&host, "reject")?;
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("ServerUnreachable")?;
    // Long enough for a backoff with no cap to pass 15 s.
    throughout(seconds(70), "it keeps trying", || host.has_reason("ServerUnreachable").map(drop))?;
    let attempts = host.status()?.0["attempts"].as_u64().context("no count of attempts")?;
    lab.figure("attempts in 70 s", attempts);
    ensure!((5..40).contains(&attempts), "{attempts} attempts in 70 s are no capped backoff");

    reconnect(&host)?;
    let returned = Instant::now();
    let mut last_seen_waiting = Duration::ZERO;
    eventually("a request to arrive", || {
        let looked = returned.elapsed();
        if cluster.requests_from(&host)?.is_empty() {
            last_seen_waiting = looked;
            anyhow::bail!("none has");
        }
        Ok(())
    })?;
    lab.figure("first request after the return", format_args!("{:.1?}", returned.elapsed()));
    ensure!(last_seen_waiting <= seconds(15), "it still waited after {last_seen_waiting:.1?}");
    wait_joined(&cluster, &host).map(drop)
}

fn a_dead_or_silent_first_endpoint_costs_under_a_second(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let time_join = |fault: &str, first_server: &str| -> Result<Duration> {
        let host = boot_configured(lab, &cluster)?;
        host.sh(fault)?;
        let joined =
            host.agent(&format!("join {first_server} --server {} --timeout 1m", cluster.endpoint()))?;
        cluster.wait_ready(&host)?;
        host.power_off()?;
        Ok(joined.exits(0)?.elapsed)
    };
    let plain = time_join("true", "")?;
    let black_hole = format!("ip neighbour add {VACANT} lladdr 52:54:00:00:00:01 dev eth0");
    let dead = time_join(&black_hole, &format!("--server {VACANT}:6443"))?;
    let listener = "systemd-run -q --socket-property ListenStream=127.0.0.1:7000 sleep infinity";
    let silent = time_join(listener, "--server 127.0.0.1:7000")?;

    lab.figure("join with one endpoint", format_args!("{plain:.2?}"));
    lab.figure("with a black hole first", format_args!("{dead:.2?}"));
    lab.figure("with a silent server first", format_args!("{silent:.2?}"));
    ensure!(dead.max(silent) < plain + seconds(1), "a bad endpoint cost a second or more");
    Ok(())
}

fn names_are_resolved_anew(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    // Every API server's certificate has this name.
    let config = cluster.config().replace(&cluster.vip.to_string(), "kubernetes");
    let host = lab
        .boot(cluster.worker()?.config(&config).prepare(&format!("echo {VACANT} kubernetes >>/etc/hosts")))?;
    host.wait_reason("ServerUnreachable")?;
    host.sh(&format!("sed -i 's/^{VACANT} /{} /' /etc/hosts", cluster.vip))?;
    wait_joined(&cluster, &host).map(drop)
}

fn proxy_variables_are_ignored(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let names = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
    let proxies = names.map(|name| format!("{name}=http://127.0.0.1:9")).join(" ");
    let heeded = host.try_sh(&format!("{proxies} curl -sk https://{}/version", cluster.endpoint()))?;
    ensure!(heeded.code != 0, "the proxy would do no harm: {heeded}");
    host.sh(&format!("{proxies} muster-agent join --wait ready --timeout 2m")).map(drop)
}

fn an_expired_token_then_a_fresh_one(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let expired = cluster.expired_token()?;
    let config = cluster.config().replace(&cluster.token.to_string(), &expired.to_string());
    let host = lab.boot(cluster.worker()?.config(&config))?;
    let status = host.wait_reason("TokenRejected")?;
    ensure!(status.text("next").contains("token"), "no fix in {status}");
    host.agent("join --timeout 2s")?.fails_with(1, "TokenRejected")?;
    ensure_not_joined(&host)?;

    host.write(CONFIG_FILE, cluster.config())?;
    wait_joined(&cluster, &host).map(drop)
}

fn a_runtime_that_does_not_answer_is_waited_for(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    // Frozen, so that its socket is there and takes connections.
    signal_runtime(&host, "STOP")?;
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("RuntimeUnavailable")?;
    ensure!(!host.is_active("kubelet")?, "the kubelet was started without a runtime");

    signal_runtime(&host, "CONT")?;
    wait_joined(&cluster, &host).map(drop)
}

fn the_signer_is_waited_for_without_polling(lab: &Lab) -> Result<()> {
    let mut cluster = lab.shared_cluster()?;
    // This group may ask for a certificate, but nothing approves it.
    let (group, token) = ("system:bootstrappers:unapproved", Token::random()?);
    cluster.kubectl(&format!(
        "create clusterrolebinding unapproved --clusterrole system:node-bootstrapper --group {group}"
    ))?;
    cluster.host().sh(&format!("kubeadm token create --groups {group} {token}"))?;
    cluster.token = token;
    let host = lab.boot(cluster.worker()?)?;
    let status = host.wait_reason("CsrPending")?;
    let request =
        status.text("message").split(' ').find(|word| word.starts_with("muster-")).context("no name")?;

    let sent = cluster.requests_from(&host)?.len();
    throughout(seconds(20), "the agent only listens", || {
        let requests = cluster.requests_from(&host)?.split_off(sent);
        ensure!(requests.is_empty(), "it sent {requests:#?}");
        Ok(())
    })?;
    cluster.kubectl(&format!("delete csr {request}"))?;
    // Both steps are sooner than the agent would look again by itself.
    within(seconds(30), "it to ask again", || cluster.kubectl(&format!("certificate approve {request}")))?;
    within(seconds(30), "credentials", || host.read(KUBECONFIG))?;
    wait_joined(&cluster, &host).map(drop)
}
