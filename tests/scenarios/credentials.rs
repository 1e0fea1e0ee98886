//! Certificates rotate, and broken ones are replaced without a reset.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, eventually, scenario, seconds, within};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_short_lived_certificate_rotates).long(),
    scenario!(the_clusters_ca_is_rotated).long(),
    scenario!(an_expired_certificate_is_replaced),
    scenario!(a_truncated_certificate_is_replaced),
    scenario!(a_half_written_certificate_is_replaced),
    scenario!(a_lost_ca_file_and_an_empty_serving_certificate_need_no_token),
    scenario!(the_leavings_of_a_failed_kubeadm_join_are_no_obstacle),
];

fn a_short_lived_certificate_rotates(lab: &Lab) -> Result<()> {
    // Certificates are backdated by 5 minutes, so the kubelet renews this one within 80 s.
    let controller_manager_args = vec![("cluster-signing-duration", "2m")];
    let cluster = lab.own_cluster(ClusterSpec { controller_manager_args, ..ClusterSpec::default() })?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let (first, kubelet) = (host.read(CERTIFICATE)?, host.unit("kubelet", "InvocationID")?);

    within(seconds(150), "a new certificate", || {
        ensure!(host.read(CERTIFICATE)? != first, "it is still the first");
        Ok(())
    })?;
    let requests = cluster.requests_from(&host)?;
    let by_agent = requests.iter().filter(|r| r.is_from_agent() && r.is_write() && r.uri.contains("signing"));
    ensure!(by_agent.count() == 1, "the agent, not the kubelet, renewed it");
    ensure!(host.unit("kubelet", "InvocationID")? == kubelet, "the kubelet was restarted");
    wait_for_heartbeat(&cluster, &host)?;
    host.wait_reason("Ready").map(drop)
}

fn the_clusters_ca_is_rotated(lab: &Lab) -> Result<()> {
    let mut cluster = lab.own_cluster(ClusterSpec::default())?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    let uid = cluster.node(host.name())?.uid().to_owned();

    cluster.rotate_ca()?;
    host.wait_reason("CaMismatch")?;
    workload.ensure_untouched()?;

    host.write(CONFIG_FILE, cluster.config())?;
    wait_for_heartbeat(&cluster, &host)?;
    ensure!(wait_joined(&cluster, &host)?.uid() == uid, "the Node was made anew");
    let ca = "/etc/kubernetes/pki/ca.crt";
    ensure!(host.read(ca)?.trim() == cluster.host().read(ca)?.trim(), "the node has the old CA");
    workload.ensure_still_running()
}

/// The latter is what a kubelet leaves if the disk is full when it makes its own.
fn a_lost_ca_file_and_an_empty_serving_certificate_need_no_token(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.sh(&format!(
        ": >{SERVING_CERTIFICATE}; rm /etc/kubernetes/pki/ca.crt; sed -i /^token:/d {CONFIG_FILE}"
    ))?;
    host.reboot()?;
    wait_joined(&cluster, &host).map(drop)
}

/// Puts what `damage` gives in place of the certificate while the kubelet and agent are stopped.
fn repaired_after(lab: &Lab, damage: impl Fn(&Cluster, &Host) -> Result<String>) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh("systemctl stop muster-agent kubelet")?;
    let damaged = damage(&cluster, &host)?;
    host.write(&host.sh(&format!("readlink -f {CERTIFICATE}"))?, &damaged)?;

    host.sh("systemctl start --no-block kubelet muster-agent")?;
    eventually("a valid certificate and key", || {
        host.sh(&format!(
            "openssl x509 -in {CERTIFICATE} -checkend 3600; openssl pkey -in {CERTIFICATE} -noout"
        ))
    })?;
    wait_for_heartbeat(&cluster, &host)?;
    wait_joined(&cluster, &host)?;
    workload.ensure_still_running()
}

fn an_expired_certificate_is_replaced(lab: &Lab) -> Result<()> {
    repaired_after(lab, |cluster, host| {
        cluster.host().sh(&format!(
            "cd $(mktemp -d)
             openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key \
               -subj /O=system:nodes/CN=system:node:{} |
             openssl x509 -req -CA /etc/kubernetes/pki/ca.crt -CAkey /etc/kubernetes/pki/ca.key \
               -not_before 20200101000000Z -not_after 20210101000000Z
             cat key",
            host.name()
        ))
    })
}

fn a_truncated_certificate_is_replaced(lab: &Lab) -> Result<()> {
    repaired_after(lab, |_, host| host.sh(&format!("head -c 200 {CERTIFICATE}")))
}

/// The certificate is whole, and the key is cut short.
fn a_half_written_certificate_is_replaced(lab: &Lab) -> Result<()> {
    repaired_after(lab, |_, host| {
        host.sh(&format!("openssl x509 -in {CERTIFICATE}; openssl pkey -in {CERTIFICATE} | head -2"))
    })
}

fn the_leavings_of_a_failed_kubeadm_join_are_no_obstacle(lab: &Lab) -> Result<()> {
    const BOOTSTRAP: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.config(&cluster.config()).cni().kubeadm())?;
    let kubeadm = cluster.kubeadm_join();
    // It refuses a name that is taken, but only after it has written files.
    host.try_sh(&format!("{kubeadm} --node-name {}", cluster.host().name()))?.exits(1)?;
    let retried = host.try_sh(&kubeadm)?.exits(1)?;
    let left = if lab.kubernetes_minor() < 34 { "/etc/kubernetes/pki/ca.crt" } else { BOOTSTRAP };
    ensure!(retried.mentions(left), "kubeadm left nothing in its own way: {retried}");
    host.write(RESET_MARKER, "")?;

    join(&host)?;
    ensure!(host.exists(RESET_MARKER)?, "the host was reset");
    ensure!(!host.exists(BOOTSTRAP)?, "kubeadm's copy of the token is still there");
    cluster.run_pod(&host).map(drop)
}
