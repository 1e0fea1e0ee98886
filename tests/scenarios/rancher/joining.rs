//! A first join: the settings, the token forms, and servers that are wrong or not ready.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Host, Lab, Product, Supervisor, Token, eventually, scenario};
use serde_json::Value;

use super::support::*;
use crate::support::{ensure_same, join, listing, wait_joined};

for_both_products!(with_every_setting, with_each_token_form, through_wrong_settings_and_a_slow_start);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::with_every_setting),
    scenario!(rke2::with_every_setting).full_only(),
    scenario!(k3s::with_each_token_form).long().full_only(),
    scenario!(rke2::with_each_token_form).long(),
    scenario!(k3s::through_wrong_settings_and_a_slow_start).long(),
    scenario!(rke2::through_wrong_settings_and_a_slow_start).long().full_only(),
];

/// Loses to the drop-in where both set a key, and adds to it where that has a list.
const USERS_CONFIG: &str = "# Mine\nsnapshotter: overlayfs\nnode-label: [mine=kept]\n";
const SECOND_ADDRESS: &str = "10.78.0.5";

fn with_every_setting(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let host = lab.boot(supervisor.blank()?.file(&product.etc("config.yaml"), USERS_CONFIG))?;
    // These are the host's private copies: the real ones cannot be written from it.
    host.sh("echo 0 >/proc/sys/kernel/panic; echo 0 >/proc/sys/vm/overcommit_memory")?;
    host.sh(&format!("ip address add {SECOND_ADDRESS}/24 dev eth0"))?;
    host.write("/root/token", supervisor.token())?;
    let flags = format!(
        "--server {} --token-file /root/token --node-ip 10.78.0.0/24 --node-external-ip 192.0.2.7 \
         --node-label pool=gpu --node-label version=1.10 --node-taint gpu=on:PreferNoSchedule \
         --kubelet-arg max-pods=64 --kubelet-config '{{systemReserved: {{cpu: 100m}}}}' \
         --protect-kernel-defaults --snapshotter native",
        supervisor.url()
    );
    let plan = read_only(&supervisor, &host, &format!("plan {flags}"))?;
    ensure!(plan.contains(&format!("get a certificate for {}", host.name())), "the plan is {plan}");
    read_only(&supervisor, &host, &format!("doctor {flags}"))?;

    host.agent(&format!("join {flags} --wait ready --timeout 3m"))?.exits(0)?;
    // It annotates its Node just before it signals readiness.
    let unit = product.unit("agent");
    wait_active(&host, &unit)?;
    let node = supervisor.cluster.wait_ready(&host)?;
    let labels = ["pool", "version", "mine"].map(|key| node.label(key));
    ensure!(labels == ["gpu", "1.10", "kept"].map(Some), "the labels are {labels:?}");
    ensure!(node.taints().contains(&"gpu=on:PreferNoSchedule".into()), "the taints are {:?}", node.taints());
    ensure!(node.internal_ip() == Some(SECOND_ADDRESS), "the address is {:?}", node.internal_ip());
    ensure!(
        node.annotation(&format!("{product}.io/external-ip")) == Some("192.0.2.7"),
        "no external address"
    );
    ensure!(node.text("/status/capacity/pods") == "64", "the kubelet's argument was lost");
    ensure!(node.text("/status/allocatable/cpu").ends_with("900m"), "the kubelet's config was lost");
    ensure!(host.read(&product.etc("config.yaml"))? == USERS_CONFIG, "the user's file was changed");
    ensure_kernel_is_protected(product, &host)?;
    let pod = Pod::start(&supervisor, &host)?;
    ensure_token_is_private(&supervisor, &host)?;

    let started = host.unit(&unit, "InvocationID")?;
    host.sh("systemctl start muster-agent")?;
    join(&host)?;
    let status: Value = serde_json::from_str(&host.agent("status --output json")?.text()?)?;
    ensure!(status["reason"] == "Ready" && status["node"] == host.name(), "the status is {status}");
    ensure!(read_only(&supervisor, &host, "plan")? != plan, "the plan is still that for a blank host");
    read_only(&supervisor, &host, "doctor")?;
    ensure!(host.unit(&unit, "InvocationID")? == started, "a joined node's unit was restarted");
    pod.ensure_still_running(&host)
}

/// Runs a command that must succeed and write nothing, on the host or through the supervisor.
fn read_only(supervisor: &Supervisor, host: &Host, arguments: &str) -> Result<String> {
    let state = || -> Result<String> {
        let requests = supervisor.requests_from(host)?;
        let enrolments = requests.iter().filter(|(request, _)| request.uri.ends_with("-kubelet.crt")).count();
        Ok(format!("{}\n{enrolments} certificates", listing(host, "/etc")?))
    };
    let before = state()?;
    let printed = host.agent(arguments)?.text()?;
    ensure_same(&format!("with `{arguments}`, the host or cluster"), &before, &state()?)?;
    Ok(printed)
}

fn ensure_kernel_is_protected(product: Product, host: &Host) -> Result<()> {
    let defaults =
        host.read(&product.data(&format!("agent/etc/kubelet.conf.d/00-{product}-defaults.conf")))?;
    ensure!(defaults.contains(r#""protectKernelDefaults": true"#), "the kubelet has {defaults}");
    let at_boot = host.sh("cat /etc/sysctl.d/*muster*")?.replace(' ', "");
    for setting in ["kernel.panic=10", "vm.overcommit_memory=1", "kernel.keys.root_maxbytes=25000000"] {
        ensure!(at_boot.lines().any(|line| line == setting), "the next boot lacks {setting}: {at_boot}");
    }
    Ok(())
}

fn ensure_token_is_private(supervisor: &Supervisor, host: &Host) -> Result<()> {
    let (token_file, password) = (supervisor.product.etc("muster-token"), &supervisor.password);
    host.write("/root/password", password)?;
    let holders = host
        .sh("journalctl --all -o cat >/run/muster/journal.txt; ps -eo args >/run/muster/processes.txt
         grep -rlFf /root/password /etc /var/lib/muster /run/muster | xargs stat -c '%a %U %n'")?;
    ensure!(holders == format!("600 root {token_file}"), "the token is in:\n{holders}");
    Ok(())
}

fn with_each_token_form(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let host = lab.boot(supervisor.blank()?)?;
    let (password, bootstrap) = (&supervisor.password, supervisor.cluster.token.to_string());
    let join_with = |token: &str, flags: &str| {
        host.agent(&format!("join -s {} -t '{token}' {flags} --no-save --timeout 3m", supervisor.url()))
    };
    for short in [password, &bootstrap] {
        let refusal = join_with(short, "")?;
        ensure!(refusal.code > 1 && refusal.mentions(&supervisor.hash), "it must show the hash: {refusal}");
        ensure!(!refusal.mentions(short), "it shows the token: {refusal}");
    }
    ensure_no_secret_sent(&supervisor, &host)?;

    for (token, flags) in [
        (supervisor.token(), ""),
        (supervisor.pinned(&bootstrap), ""),
        (password.clone(), "--trust-on-first-use"),
        (bootstrap.clone(), "--trust-on-first-use"),
    ] {
        join_with(&token, flags)?.exits(0)?;
        ensure!(supervisor.cluster.node(host.name())?.boot_id() == host.boot_id()?, "it has not registered");
        let written = host.read(&product.etc("muster-token"))?;
        ensure!(written.starts_with(&supervisor.pinned("")), "{product} itself was given no pin");
        host.agent("reset --yes")?.exits(0)?;
        ensure_out(product, &host)?;
        delete_node(&supervisor, &host)?;
        eventually("the node password to go", || {
            ensure!(!supervisor.knows_password_of(host.name())?, "it is still there");
            Ok(())
        })?;
    }
    Ok(())
}

fn through_wrong_settings_and_a_slow_start(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let wrong_hash = supervisor.token().replace(&supervisor.hash, &"5a".repeat(32));
    let host = lab.boot(supervisor.blank()?.config(&supervisor.config_with(&wrong_hash)).service())?;
    let status = wait_for_fix(&host, "CaMismatch", "token")?;
    ensure!(status.to_string().contains(&supervisor.hash), "it does not show the hash that it saw: {status}");
    host.agent("join --timeout 1m")?.fails_with(3, "CaMismatch")?;
    ensure!(host.agent("doctor")?.exits(1)?.mentions(&supervisor.hash), "doctor does not show the hash");
    ensure_no_secret_sent(&supervisor, &host)?;

    for wrong in ["node:wrong".to_owned(), Token::random()?.to_string()] {
        host.write(CONFIG_FILE, supervisor.config_with(&supervisor.pinned(&wrong)))?;
        let refusal = host.agent("join --timeout 5s")?;
        ensure!(refusal.code != 0 && refusal.mentions("TokenRejected"), "expected TokenRejected: {refusal}");
    }
    wait_for_fix(&host, "TokenRejected", "token")?;

    // Until its API is up a server answers 403 to a good bootstrap token, which must not be blamed.
    supervisor.stall("starting")?;
    let bootstrap = supervisor.config_with(&supervisor.pinned(&supervisor.cluster.token.to_string()));
    for (stage, config) in [
        ("starting", &bootstrap),
        ("runtime core not ready", &supervisor.config()),
        ("runtime core not ready", &bootstrap),
    ] {
        supervisor.stall(stage)?;
        host.write(CONFIG_FILE, config)?;
        host.agent("join --timeout 4s")?.fails_with(1, "ServerUnreachable")?;
    }
    host.wait_reason("ServerUnreachable")?;
    ensure_out(product, &host)?;
    ensure!(!supervisor.knows_password_of(host.name())?, "a check of the token stored a node password");

    supervisor.finish_starting()?;
    wait_joined(&supervisor.cluster, &host).map(drop)
}
