//! A blank host becomes a node.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Lab, RECORD_FILE, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(at_boot_without_kubeadm),
    scenario!(with_the_line_that_kubeadm_prints),
    scenario!(with_settings_from_file_environment_and_flags),
    scenario!(on_a_joined_node_changes_nothing),
    scenario!(survives_a_reboot_without_a_token),
    scenario!(never_takes_the_vip_as_its_address),
];

fn at_boot_without_kubeadm(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.worker()?)?;
    let node = wait_joined(&cluster, &host)?;
    cluster.run_pod(&host)?;

    ensure!(
        node.internal_ip() == Some(&host.address().to_string()),
        "its address is {:?}",
        node.internal_ip()
    );
    ensure!(host.is_enabled("kubelet")?, "the kubelet is not enabled");
    ensure!(host.sh(&format!("stat -c %F {CERTIFICATE}"))? == "symbolic link", "rotation needs a symlink");
    for path in [CERTIFICATE, KUBECONFIG] {
        ensure!(host.sh(&format!("stat -Lc %a {path}"))? == "600", "{path} is not private");
    }
    let served =
        host.sh("openssl s_client -connect 127.0.0.1:10250 </dev/null | openssl x509 -noout -text")?;
    ensure!(served.contains("id-ecPublicKey"), "the kubelet made its own serving certificate:\n{served}");
    cluster.kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/healthz", host.name()))?;
    ensure!(host.unit("kubelet", "NeedDaemonReload")? == "no", "systemd now calls its units outdated");
    ensure!(host.exists(RECORD_FILE)?, "there is no record");
    let lease = cluster.lease(host.name())?;
    ensure!(lease["metadata"]["annotations"]["muster.dev/machine"].is_string(), "no claim in {lease}");
    Ok(())
}

fn with_the_line_that_kubeadm_prints(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.cni())?;
    let line = cluster.host().sh("kubeadm token create --print-join-command")?;
    let joined =
        host.try_sh(&line.replacen("kubeadm", "env time -f %M -o /run/peak muster-agent", 1))?.exits(0)?;
    let peak: u32 = host.read("/run/peak")?.trim().parse()?;
    ensure!(peak < 20_000, "it ran a program as large as the kubelet: {peak} KiB");
    ensure!(cluster.node(host.name())?.boot_id() == host.boot_id()?, "it returned before it was registered");
    ensure!(joined.stderr.lines().count() > 1, "it showed no steps: {joined}");
    cluster.wait_ready(&host)?;
    host.sh(&format!("grep -rq {} /var/lib/muster", cluster.vip))?;

    host.sh("systemctl start muster-agent")?;
    wait_joined(&cluster, &host).map(drop)
}

fn with_settings_from_file_environment_and_flags(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let spec = cluster.blank()?;
    let name = format!("{}-flag", spec.hostname);
    let config =
        format!("server: https://{}\nca-cert-hash: {WRONG_PIN}\nnode-name: file\n", cluster.endpoint());
    let host = lab.boot(spec.config(&config).cni())?;
    let environment =
        format!("MUSTER_TOKEN={} MUSTER_CA_CERT_HASH={} MUSTER_NODE_NAME=env", cluster.token, cluster.pin);
    host.sh(&format!("{environment} muster-agent join --node-name {name} --timeout 2m"))?;

    cluster.wait_ready_as(&host, &name)?;
    let subject = host.sh(&format!("openssl x509 -in {CERTIFICATE} -noout -subject"))?;
    ensure!(subject.contains(&format!("system:node:{name}")), "the certificate has {subject}");
    Ok(())
}

fn on_a_joined_node_changes_nothing(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let workload = Workload::start(&cluster, &host)?;
    let earlier = cluster.requests_from(&host)?.len();

    join(&host)?;
    workload.ensure_untouched()?;
    let requests = cluster.requests_from(&host)?.split_off(earlier);
    let writes: Vec<_> = requests.iter().filter(|r| r.is_from_agent() && r.is_write()).collect();
    ensure!(writes.iter().all(|write| write.uri.contains("/events")), "it wrote {writes:#?}");
    Ok(())
}

fn survives_a_reboot_without_a_token(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let pod = cluster.run_pod(&host)?;
    let (before, certificate) = (cluster.node(host.name())?, host.read(CERTIFICATE)?);
    host.sh(&format!("sed -i /^token:/d {CONFIG_FILE}"))?;

    host.reboot()?;
    let after = wait_joined(&cluster, &host)?;
    cluster.wait_pod(&host, &pod)?;
    ensure!(after.uid() == before.uid(), "the Node was made anew");
    ensure!(host.read(CERTIFICATE)? == certificate, "the certificate was replaced");
    ensure!(certificates_requested(&cluster, &host)? == 1, "it asked for another certificate");
    Ok(())
}

/// The host holds the VIP itself and forwards it, as with keepalived and haproxy.
fn never_takes_the_vip_as_its_address(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let (vip, server) = (cluster.vip, cluster.host().address());
    // It does not announce the VIP, so the other hosts on the network are not misled.
    let route = host.sh(&format!(
        "sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
         ip link add a-vip up type bridge
         ip address add {vip}/32 dev a-vip
         systemd-run -q --socket-property ListenStream={vip}:6443 /usr/lib/systemd/systemd-socket-proxyd {server}:6443
         ip route get {vip}"
    ))?;
    ensure!(route.contains(&format!("src {vip}")), "the route does not tempt: {route}");

    join(&host)?;
    let node = cluster.node(host.name())?;
    ensure!(
        node.internal_ip() == Some(&host.address().to_string()),
        "its address is {:?}",
        node.internal_ip()
    );
    Ok(())
}
