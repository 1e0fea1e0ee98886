//! Admission by identity: machines whose image holds no secret.

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, ClusterSpec, Host, HostSpec, Lab, eventually, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_machine_with_no_secret_outlasts_a_reimage_a_board_swap_and_the_cluster).long(),
    scenario!(a_rack_is_approved_at_once_and_a_key_on_a_disk_is_worth_less).long(),
    scenario!(a_tpm_that_is_slow_or_has_a_password_is_reported_and_never_cleared).long(),
    scenario!(a_long_wait_for_the_signer_costs_the_cluster_no_request).long(),
    scenario!(a_retired_node_leaves_erases_its_keys_and_can_be_brought_back).long(),
];

const DISK_KEY: &str = "/var/lib/muster/identity.json";

fn image(service: &Service, spec: HostSpec) -> HostSpec {
    spec.service().cni().config(&service.public_config())
}

fn ensure_no_token_was_used(cluster: &Cluster, host: &Host) -> Result<()> {
    let requests = cluster.requests_from(host)?;
    let by_token = requests.iter().find(|request| request.user.starts_with("system:bootstrap:"));
    ensure!(!requests.is_empty() && by_token.is_none(), "it sent {by_token:?}");
    ensure!(certificates_requested(cluster, host)? == 0, "it asked the cluster for a certificate itself");
    Ok(())
}

fn a_machine_with_no_secret_outlasts_a_reimage_a_board_swap_and_the_cluster(lab: &Lab) -> Result<()> {
    let old = lab.own_cluster(ClusterSpec::default())?;
    let roles = "node: {roles: {gpu: {labels: {pool: gpu}}}}\n";
    let service = Service::by_identity(lab, &old, old.blank()?, "name,mac\n", roles)?;
    let user = format!("serve-{}", service.host.name());
    let may = old.kubectl(&format!("auth can-i --list -n kube-system --as {user}"))?;
    ensure!(may.contains("nodeclient") && !may.contains("secrets"), "the service may:\n{may}");

    let first = lab.boot(image(&service, old.blank()?.tpm()))?;
    let fingerprint = first.fingerprint()?;
    first.wait_reason("WaitingForApproval")?;
    eventually("the fingerprint on its console", || ensure_mentions(&first.console()?, &fingerprint))?;
    let row = service.wait_waiting(&fingerprint)?;
    ensure!(row["mac"] == *first.spec().hardware.mac && row["identity_kind"] == "tpm", "its row is {row}");
    ensure_not_joined(&first)?;
    let printed = service.host.agent("fleet")?.text()?;
    let (_, line) = printed.split_once("Next: ").with_context(|| format!("it printed:\n{printed}"))?;
    service.host.sh(&(line.trim().replace("NAME", "gpu1") + " --role gpu"))?;
    let node = old.wait_ready_as(&first, "gpu1")?;
    ensure!(node.label("pool") == Some("gpu"), "the Node is {node:?}");
    service.wait_row("gpu1", "ready", "Ready")?;

    let blank = first.spec().reimaged().tpm_of(&first)?;
    first.destroy()?;
    let second = lab.boot(image(&service, blank))?;
    ensure!(old.wait_ready_as(&second, "gpu1")?.uid() == node.uid(), "the Node was replaced");
    second.wait_reason("Ready")?;

    // A new board under the same disk. The node works on while it waits.
    let kubelet = second.unit("kubelet", "InvocationID")?;
    second.sh("systemctl stop lab-tpm; rm /var/lib/lab-tpm/*; systemctl start lab-tpm; systemctl restart muster-agent")?;
    let swapped = second.fingerprint()?;
    service.wait_waiting(&swapped)?;
    service.host.agent(&format!("fleet approve {swapped} --name gpu1"))?.fails_with(3, "--replace")?;
    service.approve(&second, "--name gpu1 --replace")?;
    eventually("its report as gpu1", || {
        let row = service.wait_row("gpu1", "ready", "Ready")?;
        ensure!(row["identity"] == *swapped && row["role"] == "gpu", "its row is {row}");
        Ok(())
    })?;
    ensure!(second.unit("kubelet", "InvocationID")? == kubelet, "the kubelet was restarted");
    ensure_no_token_was_used(&old, &second)?;

    old.host().power_off()?;
    let new =
        lab.own_cluster(ClusterSpec { network: Some(old.network().clone()), ..ClusterSpec::default() })?;
    service.host.write(SERVE_KUBECONFIG, identity_kubeconfig(&new, service.host.name())?)?;
    new.wait_ready_as(&second, "gpu1")?;
    ensure_no_token_was_used(&new, &second)
}

fn a_rack_is_approved_at_once_and_a_key_on_a_disk_is_worth_less(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let specs = [cluster.blank()?.tpm(), cluster.blank()?];
    let names = specs.clone().map(|spec| format!("rack-{}", spec.hostname));
    let row = |place: usize| format!("{},{},r{place}\n", names[place], specs[place].hardware.serial);
    let rows = format!("name,serial,label:example.net/rack\n{}{}", row(0), row(1));
    let service =
        Service::by_identity(lab, &cluster, cluster.blank()?, &rows, "node: {set-hostname: true}\n")?;
    let rack =
        specs.iter().map(|spec| lab.boot(image(&service, spec.clone()))).collect::<Result<Vec<_>>>()?;
    let fingerprints = rack.iter().map(Host::fingerprint).collect::<Result<Vec<_>>>()?;
    fingerprints.iter().try_for_each(|fingerprint| service.wait_waiting(fingerprint).map(drop))?;

    let shown = service.host.agent("fleet approve --matching")?.fails_with(2, "--yes")?;
    ensure!(fingerprints.iter().all(|it| shown.mentions(it)) && !service.host.exists(APPROVALS)?, "{shown}");
    service.host.agent("fleet approve --matching --yes")?.exits(0)?;
    for (place, (host, name)) in rack.iter().zip(&names).enumerate() {
        let node = cluster.wait_ready_as(host, name)?;
        ensure!(node.label("example.net/rack") == Some(&format!("r{place}")), "the Node is {node:?}");
        ensure!(host.sh("uname -n; cat /etc/hostname")? == format!("{name}\n{name}"), "it kept its hostname");
    }
    ensure!(rack[1].sh(&format!("stat -c %a {DISK_KEY}"))? == "600", "others can read its key");
    let key = rack[1].sh(&format!("grep -o '[A-Za-z0-9+/]\\{{100\\}}' {DISK_KEY} | tail -1"))?;
    let bundled =
        rack[1].sh("muster-agent bundle /root/bundle.tgz >/dev/null; tar -xzOf /root/bundle.tgz")?;
    ensure!(key.len() == 100 && !bundled.contains(&key), "its key is in the bundle");

    let clone = lab.boot(cluster.blank()?.disk_of(&rack[1]))?;
    let own = clone.fingerprint()?;
    ensure!(!fingerprints.contains(&own), "a clone has its original's identity");
    service.wait_waiting(&own)?;
    service.host.agent("fleet approve --matching --yes")?.fails_with(1, "no waiting machine")?;
    let as_the_tpm = format!("fleet approve {own} --name {} --replace", names[0]);
    service.host.agent(&as_the_tpm)?.fails_with(2, "never takes the place of a TPM")?;
    ensure!(!clone.is_active("kubelet")?, "the clone's kubelet runs");
    service
        .host
        .agent(&format!("fleet approve {} --name other", fingerprints[0]))?
        .fails_with(3, &names[0])?;
    Ok(())
}

fn a_tpm_that_is_slow_or_has_a_password_is_reported_and_never_cleared(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.tpm().cni())?;
    let rows = format!("name,identity\n{},{}\n", host.name(), host.fingerprint()?);
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, &rows, "")?;
    let is_locked_out = "tpm2_getcap properties-variable | grep 'inLockout: *1'";
    host.with_tpm_tools(&format!(
        "tpm2_dictionarylockout -s -n 1 -t 9999 -l 9999
         tpm2_createprimary -Q -p right -c parent; ! tpm2_create -Q -C parent -P wrong -u key || exit
         tpm2_flushcontext -t; tpm2_changeauth -c endorsement secret; {is_locked_out}"
    ))?;
    host.write(muster_lab::CONFIG_FILE, service.public_config())?;
    let wait_message = |part: &str| {
        eventually("the TPM's fault", || {
            ensure_mentions(host.has_reason("IdentityUnavailable")?.text("message"), part)
        })
    };
    host.sh("systemctl kill -s STOP lab-tpm; systemctl start muster-agent")?;
    wait_message("has not been ready")?;
    host.sh("systemctl kill -s CONT lab-tpm")?;
    wait_message("has a password")?;
    host.agent("identity")?.fails_with(1, "tpm2_changeauth")?;
    ensure!(!host.exists(DISK_KEY)?, "it fell back on the disk");

    host.with_tpm_tools("tpm2_changeauth -c endorsement -p secret")?;
    wait_joined(&cluster, &host)?;
    let left = host.with_tpm_tools(&format!(
        "{is_locked_out} >/dev/null
         for kind in transient persistent loaded-session; do tpm2_getcap handles-$kind; done"
    ))?;
    ensure!(left.is_empty(), "it has left handles in the TPM: {left}");
    Ok(())
}

fn a_long_wait_for_the_signer_costs_the_cluster_no_request(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", "")?;
    let host = lab.boot(cluster.blank()?.config(&service.public_config()).cni())?;
    service.list(&format!("{},{}\n", host.name(), host.fingerprint()?))?;
    let signer = |signal| cluster.host().sh(&format!("pkill -{signal} -f '^kube-controller-manager'"));
    signer("STOP")?;
    host.sh("systemctl start muster-agent")?;
    let attempts = |count: u64| {
        eventually("the agent to ask again", || {
            let status = host.wait_reason("CsrPending")?;
            ensure!(status.0["attempts"].as_u64() >= Some(count), "the status is {status}");
            Ok(())
        })
    };
    attempts(2)?;
    let mark = cluster.audit_mark()?;
    attempts(4)?;
    let mut requests = cluster.requests_since(mark, "muster-agent/")?;
    requests.retain(|request| {
        request.address == host.address().to_string() || request.uri.contains("signingrequests")
    });
    // A watch is logged again when it ends.
    ensure!(requests.iter().all(|request| request.verb == "watch"), "they asked {requests:#?}");
    signer("CONT")?;
    wait_joined(&cluster, &host).map(drop)
}

fn a_retired_node_leaves_erases_its_keys_and_can_be_brought_back(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,mac\n", "")?;
    let host = lab.boot(image(&service, cluster.blank()?))?;
    let name = host.name();
    service.approve(&host, &format!("--name {name}"))?;
    wait_joined(&cluster, &host)?;
    let workload = Workload::start(&cluster, &host)?;

    // Neither a lost binding nor a mistyped name retires anything.
    let approvals = service.host.read(APPROVALS)?;
    service.host.write(APPROVALS, r#"{"version": 1, "machines": {}}"#)?;
    service.wait_waiting(&host.fingerprint()?)?;
    service.host.write(APPROVALS, approvals)?;
    service.host.agent(&format!("fleet retire {name}x"))?.fails_with(2, "check the name")?;
    workload.ensure_untouched()?;

    service.host.agent(&format!("fleet retire {name}"))?.exits(0)?;
    eventually("the node to leave", || ensure_not_joined(&host))?;
    ensure!(cluster.pod(&workload.pod).is_err() && is_cordoned(&cluster, &host)?, "it was not drained");
    eventually("the reset to end", || workload.ensure_cleared_from(&host))?;
    let keys = host.sh("grep -rl 'PRIVATE KEY' /var/lib/muster /var/lib/kubelet /etc/kubernetes || true")?;
    ensure!(keys.is_empty() && !host.exists(DISK_KEY)?, "it has kept keys: {keys}");
    host.wait_reason("Retired")?;

    // Its key is gone, so it comes back as another machine, although its agent has run all along.
    cluster.delete_node(name)?;
    service.host.agent(&format!("fleet retire --undo {name}"))?.exits(0)?;
    host.agent("join --timeout 10s")?.fails_with(1, "WaitingForApproval")?;
    ensure_mentions(host.wait_reason("WaitingForApproval")?.text("message"), &host.fingerprint()?)?;
    service.approve(&host, &format!("--name {name} --replace"))?;
    wait_joined(&cluster, &host)?;

    service.host.agent(&format!("fleet retire {name}"))?.exits(0)?;
    eventually("the service to know", || ensure_mentions(&service.view("v1/fleet?state=retired")?, name))?;
    host.sh("systemctl restart muster-agent")?;
    eventually("its key to go", || host.sh(&format!("test ! -e {DISK_KEY} -a ! -e {KUBECONFIG}")))?;
    host.reboot()?;
    host.wait_reason("Left")?;
    ensure_mentions(&service.view("v1/fleet?state=retired")?, name)?;
    ensure!(service.fleet()?["counts"].get("waiting").is_none(), "it asks for approval as a new machine");
    Ok(())
}
