//! Control-plane hosts of a kubeadm cluster, joined by Muster.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, HostSpec, Lab, STATUS_FILE, shell_blocks};
use muster_lab::{eventually, scenario, seconds, throughout, within};

use crate::balancer::{boot_balanced, measure_outage, wait_until_learnt};
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_join_needs_a_live_key_and_a_blank_host),
    scenario!(three_hosts_behind_a_vip).alone().full_only(),
];

const KEY_FILE: &str = "/etc/muster/certificate-key";
const KUBEADM_CALLS: &str = "/var/log/kubeadm-calls";
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const CA_KEY: &str = "/etc/kubernetes/pki/ca.key";

fn config(cluster: &Cluster) -> String {
    format!("{}type: control-plane\ncertificate-key-file: {KEY_FILE}\n", cluster.config())
}

/// Joins at boot. Its kubeadm notes the arguments and environment of each call.
fn joining(spec: HostSpec, cluster: &Cluster, key: &str) -> HostSpec {
    let noting = format!(
        "#!/bin/sh\n{{ echo \"$@\"; env; }} >>{KUBEADM_CALLS}\nexec /opt/kubernetes/kubeadm \"$@\"\n"
    );
    spec.spare_control_plane(cluster.vip)
        .config(&config(cluster))
        .file(KEY_FILE, key)
        .file("/root/kubeadm", noting)
        .prepare("rm /usr/bin/kubeadm; install /root/kubeadm /usr/bin/kubeadm")
        .service()
}

/// The key is in its own file, and in no argument, log, Event or other file.
fn ensure_key_hidden(cluster: &Cluster, host: &Host, key: &str) -> Result<()> {
    let files = host
        .sh(&format!("grep -rlsF {key} /etc /tmp /var/tmp /var/log /var/lib/muster /run/muster || true"))?;
    ensure!(files == KEY_FILE, "{} has the key in {files}", host.name());
    let events = cluster.api.get("/api/v1/events")?.to_string();
    for (what, text) in
        [("journal", host.sh("journalctl -qa")?), ("console", host.console()?), ("Events", events)]
    {
        ensure!(!text.contains(key), "the key is in the {what} of {}", host.name());
    }
    Ok(())
}

fn ensure_blank(host: &Host) -> Result<()> {
    for path in [KUBECONFIG, CA_KEY, ETCD_MANIFEST] {
        ensure!(!host.exists(path)?, "{} has {path}", host.name());
    }
    Ok(())
}

/// One scenario, since a cluster holds one upload at a time.
fn a_join_needs_a_live_key_and_a_blank_host(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let key = Cluster::new_certificate_key()?;
    cluster.upload_certificates(&key)?;
    cluster.expire_certificates()?;
    let host = lab.boot(joining(cluster.blank()?, &cluster, &key))?;
    let status = host.wait_reason("CertificateKeyExpired")?;
    ensure!(status.text("next").contains("upload-certs"), "the fix is not named: {status}");

    host.sh("systemctl stop muster-agent")?;
    let next_key = Cluster::new_certificate_key()?;
    cluster.upload_certificates(&next_key)?;
    let refusal = host.agent("join --timeout 1m")?.fails_with(2, "CertificateKeyRejected")?;
    ensure!(!refusal.mentions(&key), "the key is quoted: {refusal}");
    ensure_blank(&host)?;
    ensure!(cluster.find_node(host.name())?.is_none(), "it registered all the same");
    ensure_key_hidden(&cluster, &host, &key)?;

    // With the right key, a worker still stays one: also when it needs new credentials.
    host.write(CONFIG_FILE, cluster.config())?;
    join(&host)?;
    host.write(KEY_FILE, next_key)?;
    host.write(CONFIG_FILE, config(&cluster))?;
    for damage in [":".to_owned(), format!("rm {CERTIFICATE}")] {
        host.sh(&format!(
            "systemctl stop muster-agent; {damage}; rm -f {STATUS_FILE}; systemctl start muster-agent"
        ))?;
        host.wait_reason("ResetRequired")?;
        ensure!(!host.exists(CA_KEY)?, "the worker was promoted");
    }
    Ok(())
}

/// One cluster serves for all of this, since three control planes are slow to make.
fn three_hosts_behind_a_vip(lab: &Lab) -> Result<()> {
    let first = lab.own_cluster(ClusterSpec { leader_election: true, ..ClusterSpec::default() })?;
    first.hand_vip_to_keepalived()?;
    let key = Cluster::new_certificate_key()?;
    first.upload_certificates(&key)?;

    let [second, third] = two_boot_together(lab, &first, &key).context("two hosts boot together")?;
    remove_a_member_by_the_manual(&first).context("a member is removed by hand")?;
    let founder = the_first_is_reimaged(lab, first.host(), &second, &key).context("a host is re-imaged")?;
    let views = [founder, second, third];
    for view in &views {
        ensure_voters(view, &views.each_ref().map(Cluster::host))?;
        ensure_key_hidden(view, view.host(), &key)?;
    }
    a_worker_outlives_the_vip(lab, &views).context("the VIP is gone")
}

/// Gives the cluster as seen through the new host.
fn wait_control_plane(cluster: &Cluster, host: &Host) -> Result<Cluster> {
    within(seconds(300), &format!("{} to join", host.name()), || host.has_reason("Ready"))?;
    let node = cluster.wait_ready(host)?;
    ensure!(
        node.label("node-role.kubernetes.io/control-plane").is_some(),
        "the Node is not marked: {node:?}"
    );
    ensure!(host.read(KUBEADM_CALLS)?.contains("join"), "kubeadm did not do it");
    cluster.through(host)
}

fn ensure_voters(cluster: &Cluster, hosts: &[&Host]) -> Result<()> {
    let members = cluster.etcd_members()?;
    let votes = |host: &&Host| members.iter().any(|it| it["name"] == host.name() && it["isLearner"] != true);
    ensure!(members.len() == hosts.len() && hosts.iter().all(votes), "etcd's members are {members:?}");
    Ok(())
}

fn member_id(cluster: &Cluster, host: &Host) -> Result<u64> {
    let member = cluster.etcd_members()?.into_iter().find(|member| member["name"] == host.name());
    member.and_then(|member| member["ID"].as_u64()).with_context(|| format!("{} is no member", host.name()))
}

fn two_boot_together(lab: &Lab, cluster: &Cluster, key: &str) -> Result<[Cluster; 2]> {
    let install = |name: &str| lab.install(joining(cluster.blank()?.hostname(name), cluster, key));
    let (second, third) = (install("second")?, install("third")?);
    let started = Instant::now();
    std::thread::scope(|scope| {
        let other = scope.spawn(|| second.power_on());
        third.power_on().and(other.join().ok().context("the boot panicked")?)
    })?;
    let views = [wait_control_plane(cluster, &second)?, wait_control_plane(cluster, &third)?];
    lab.figure("two control planes joined in", format_args!("{:.0?}", started.elapsed()));
    ensure_voters(cluster, &[cluster.host(), &second, &third])?;
    Ok(views)
}

/// The member is a learner that never starts, so that the others keep their votes.
fn remove_a_member_by_the_manual(cluster: &Cluster) -> Result<()> {
    let members = cluster.etcd_members()?;
    let add = "member add gone --learner --peer-urls https://192.0.2.1:2380";
    eventually("etcd to take a member", || cluster.etcdctl(add))?;
    let added = cluster.etcd_members()?.into_iter().find(|member| !members.contains(member));
    let id = added.and_then(|member| member["ID"].as_u64()).context("no member was added")?;
    let mut blocks = shell_blocks(include_str!("../../docs/control-planes.md"));
    let lines =
        blocks.find(|block| block.contains("member remove")).context("the manual removes no member")?;
    let lines = lines.replace("cp1", cluster.host().name()).replace("ID", &format!("{id:x}"));
    cluster.host().sh(&format!("export KUBECONFIG=/etc/kubernetes/admin.conf\n{lines}"))?;
    ensure!(cluster.etcd_members()? == members, "etcd's members are not as before");
    Ok(())
}

/// It holds the VIP, which so has to move. On its way back it meets each thing that can hold it up.
fn the_first_is_reimaged(lab: &Lab, old: &Host, cluster: &Cluster, key: &str) -> Result<Cluster> {
    let members = cluster.etcd_members()?;
    let old_id = member_id(cluster, old)?;
    old.power_off()?;
    let host = lab.boot(joining(old.spec().reimaged(), cluster, key))?;
    let status = host.wait_reason("EtcdMemberStale")?;
    ensure!(status.text("next").contains("replace-etcd-member"), "the fix is not named: {status}");
    ensure!(cluster.etcd_members()? == members, "etcd's members changed unasked");
    ensure_blank(&host)?;

    // Without the certificates it could not come back, so it must remove nothing.
    cluster.expire_certificates()?;
    host.write(CONFIG_FILE, config(cluster) + "replace-etcd-member: true\n")?;
    host.wait_reason("CertificateKeyExpired")?;
    ensure!(cluster.etcd_members()? == members, "etcd's members changed");
    cluster.upload_certificates(key)?;

    // Once with the certificates alone, and once as a learner that etcd still waits for.
    for written in [CA_KEY, ETCD_MANIFEST] {
        cut_power_once_written(&host, written)?;
        host.power_on()?;
    }
    let view = wait_control_plane(cluster, &host)?;
    ensure!(member_id(cluster, &host)? != old_id, "the old member is still there");
    let now = cluster.etcd_members()?;
    let mut others = members.iter().filter(|member| member["name"] != host.name());
    ensure!(others.all(|member| now.contains(member)), "another member changed: {members:?} became {now:?}");
    Ok(view)
}

fn cut_power_once_written(host: &Host, path: &str) -> Result<()> {
    host.sh(&format!(
        "until [ -e {path} ] && pgrep -f 'kubeadm [j]oin'; do sleep 0.02; done
         systemctl kill --signal=STOP muster-agent; pgrep -x kubeadm"
    ))
    .with_context(|| format!("kubeadm was not caught after it wrote {path}"))?;
    let status = host.status()?;
    ensure!(!status.facts()?[0], "it claims to be registered halfway: {status}");
    host.power_off()
}

fn a_worker_outlives_the_vip(lab: &Lab, views: &[Cluster; 3]) -> Result<()> {
    let servers = views.each_ref().map(Cluster::host);
    let worker = boot_balanced(lab, &views[0])?;
    let workload = Workload::start(&views[0], &worker)?;
    wait_until_learnt(&worker, &servers)?;
    for server in servers {
        server.sh("systemctl stop keepalived")?;
    }
    for server in servers {
        ensure!(!server.has_address(views[0].vip)?, "{} still has the VIP", server.name());
    }

    for (fate, signal) in [("frozen", "STOP"), ("killed", "KILL")] {
        let in_use = server_in_use(views, &worker)?;
        let (victim, witness) = (servers[in_use], &views[(in_use + 1) % views.len()]);
        // Or the kubelet would start it again.
        let process = victim.sh("systemctl stop kubelet; pgrep -x kube-apiserver")?;
        let outage = measure_outage(&worker, victim, &format!("kill -{signal} {process}"))?;
        lab.figure(&format!("server {fate}, new connections succeeded after"), format_args!("{outage:.2} s"));
        ensure_stays_ready(witness, &worker).with_context(|| format!("with its server {fate}"))?;
        workload.ensure_untouched()?;
        if signal == "STOP" {
            victim.sh(&format!("kill -CONT {process}; systemctl start kubelet"))?;
            eventually("the server to thaw", || views[in_use].api.get("/api/v1/nodes"))?;
        } else {
            worker.reboot()?;
            wait_joined(witness, &worker).context("booting with the VIP and a server gone")?;
        }
    }
    Ok(())
}

/// The one whose audit log gets the kubelet's next heartbeat.
fn server_in_use(views: &[Cluster], worker: &Host) -> Result<usize> {
    let heartbeats = || -> Result<Vec<usize>> {
        let count = |view: &Cluster| {
            let requests = view.requests_from(worker)?;
            Ok(requests
                .iter()
                .filter(|r| r.is_write() && !r.is_from_agent() && r.uri.contains("/leases/"))
                .count())
        };
        views.iter().map(count).collect()
    };
    let before = heartbeats()?;
    eventually("a heartbeat", || {
        heartbeats()?.iter().zip(&before).position(|(now, then)| now > then).context("none has come")
    })
}

/// For longer than the cluster's 50 s of grace. The Lease is watched too: a controller that has just become
/// the leader would forgive a silence.
fn ensure_stays_ready(cluster: &Cluster, worker: &Host) -> Result<()> {
    let mut last = (serde_json::Value::Null, Instant::now());
    throughout(seconds(55), "the worker stays Ready", || {
        ensure!(cluster.node(worker.name())?.is_ready(), "it is not");
        let renewed = cluster.lease(worker.name())?["spec"]["renewTime"].clone();
        if renewed != last.0 {
            last = (renewed, Instant::now());
        }
        ensure!(last.1.elapsed() < seconds(30), "its last heartbeat was at {}", last.0);
        Ok(())
    })
}
