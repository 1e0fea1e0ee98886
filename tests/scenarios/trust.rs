//! The token goes only to a server that has proved itself, and bad input goes nowhere.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, HostSpec, Lab, Token, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_wrong_pin_gets_no_token),
    scenario!(no_pin_gets_no_token_and_shows_the_hash),
    scenario!(a_certificate_without_the_endpoints_name_is_another_reason),
    scenario!(the_token_is_never_shown_or_kept),
    scenario!(bad_input_is_refused_at_once_and_in_full),
];

fn ensure_only_anonymous(cluster: &Cluster, host: &Host) -> Result<()> {
    let requests = cluster.requests_from(host)?;
    ensure!(!requests.is_empty(), "it never asked the server");
    ensure!(requests.iter().all(|r| r.user == "system:anonymous"), "it sent credentials: {requests:#?}");
    ensure_not_joined(host)
}

fn a_wrong_pin_gets_no_token(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?.config(&cluster.config().replace(&cluster.pin, WRONG_PIN)))?;
    let status = host.wait_reason("CaMismatch")?;
    ensure!(status.to_string().contains(&cluster.pin), "it does not show the hash that it saw: {status}");
    let refused = host.agent("join --timeout 2m")?.fails_with(3, "CaMismatch")?;
    ensure!(refused.elapsed.as_secs() < 60, "it kept trying: {refused}");
    ensure_only_anonymous(&cluster, &host)
}

fn no_pin_gets_no_token_and_shows_the_hash(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?)?;
    let refused =
        host.agent(&format!("join {} --token {} --timeout 1m", cluster.endpoint(), cluster.token))?;
    ensure!(refused.mentions(&cluster.pin), "it does not show the hash that it saw: {refused}");
    refused.exits(3)?;
    ensure_only_anonymous(&cluster, &host)
}

fn a_certificate_without_the_endpoints_name_is_another_reason(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config().replace(&cluster.vip.to_string(), "vip.lab.invalid");
    let name_the_vip = format!("echo {} vip.lab.invalid >>/etc/hosts", cluster.vip);
    let host = lab.boot(cluster.worker()?.config(&config).prepare(&name_the_vip))?;
    let status = host.wait_reason("CertificateNameMismatch")?;
    ensure!(status.text("message").contains("vip.lab.invalid"), "the name is not in {status}");
    ensure_only_anonymous(&cluster, &host)
}

fn the_token_is_never_shown_or_kept(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let (good, unknown) = (cluster.new_token()?, Token::random()?);
    let with = |token: &Token| cluster.config().replace(&cluster.token.to_string(), &token.to_string());
    let host = lab.boot(cluster.worker()?.config(&with(&unknown)))?;
    host.wait_reason("TokenRejected")?;
    let mut shown = vec![
        host.agent("join --timeout 2s")?.exits(1)?,
        host.agent(&format!("join --token {unknown}x"))?.exits(2)?,
        host.agent("plan --output json")?,
        host.agent("status --output json")?.exits(0)?,
        host.try_sh("systemctl status muster-agent; systemctl stop muster-agent; rm -r /etc/muster")?
            .exits(0)?,
    ];

    let arguments = cluster.join_arguments().replace(&cluster.token.to_string(), &good.to_string());
    let trace = "strace -f -v -s 4096 -e trace=execve -o /run/trace";
    shown.push(host.try_sh(&format!("{trace} muster-agent {arguments} --wait ready"))?.exits(0)?);
    // The first line is the agent's own start.
    let children = host.try_sh("tail -n +2 /run/trace")?.exits(0)?;
    ensure!(children.mentions("systemctl"), "no child was traced: {children}");
    shown.push(children);
    shown.push(host.try_sh("journalctl --all -o export")?.exits(0)?);
    shown.push(
        host.try_sh("grep -rhas '' /etc/kubernetes /var/lib/muster /run/muster /var/lib/kubelet || true")?,
    );

    let elsewhere = host.console()? + &cluster.api.get("/api/v1/namespaces/default/events")?.to_string();
    for secret in [&good.secret, &unknown.secret] {
        ensure!(!elsewhere.contains(secret), "the console or an Event holds a token");
        for output in &shown {
            ensure!(!output.mentions(secret), "a token is in what `{}` printed", output.command);
        }
    }
    Ok(())
}

fn bad_input_is_refused_at_once_and_in_full(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?)?;
    let state = || listing(&host, "/etc /var/lib/kubelet /var/lib/muster /run/muster");
    let before = state()?;
    let problems = [
        ("--server 10.0.0.0.200", "10.0.0.0.200"),
        ("--server 10.77.0.100:70000", "70000"),
        ("--server http://10.77.0.100:6443", "http://"),
        ("--token short.token", "token"),
        ("--ca-cert-hash sha256:abc", "ca-cert-hash"),
        ("--labels node-role.kubernetes.io/worker=yes", "node-role.kubernetes.io/worker"),
        ("--taints gpu=true:Sometimes", "Sometimes"),
    ];
    for (flag, named) in problems {
        let refused = host.agent(&format!("join --timeout 1m {flag}"))?.exits(2)?;
        ensure!(
            refused.mentions(named) && refused.elapsed.as_secs() < 30,
            "expected {named} at once: {refused}"
        );
    }
    let refused = host.agent(&format!("join {}", problems.map(|(flag, _)| flag).join(" ")))?.exits(2)?;
    for (_, named) in problems {
        ensure!(refused.mentions(named), "{named} is not named: {refused}");
    }
    ensure_same("the disk", &before, &state()?)
}
