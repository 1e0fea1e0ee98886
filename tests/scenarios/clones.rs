//! A copy of a joined disk boots on other hardware, while the original lives.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Lab, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(with_the_same_hostname_it_stays_out),
    scenario!(with_a_new_hostname_it_resets_and_joins),
    scenario!(without_the_service_the_gate_stops_its_kubelet),
];

fn with_the_same_hostname_it_stays_out(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let original = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &original)?;
    let clone = lab.boot(cluster.blank()?.hostname(original.name()).disk_of(&original))?;
    clone.wait_reason("NameConflict")?;

    ensure!(!clone.is_active("kubelet")?, "the clone's kubelet runs");
    // It may ask for a certificate and look at the Lease, which is how it learns of the conflict.
    for request in cluster.requests_from(&clone)? {
        let speaks = request.is_write() && request.user.starts_with("system:node:");
        ensure!(request.is_from_agent() && !speaks, "the clone spoke as the original: {request:?}");
    }
    workload.ensure_untouched()?;
    wait_joined(&cluster, &original).map(drop)
}

fn with_a_new_hostname_it_resets_and_joins(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let original = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &original)?;
    let clone = boot_joined(lab, &cluster, cluster.blank()?.disk_of(&original))?;
    workload.ensure_cleared_from(&clone)?;
    cluster.run_pod(&clone)?;
    let key = original.sh(&format!("sed -n '/BEGIN.*PRIVATE KEY/{{n;n;p}}' {CERTIFICATE}"))?;
    let copies = clone.sh(&format!("grep -rlF -e '{key}' /var/lib/muster /var/lib/kubelet /etc || true"))?;
    ensure!(copies.is_empty(), "the original's key is in {copies}");

    let identity = format!("system:node:{}", original.name());
    let spoken: Vec<_> = cluster.requests_from(&clone)?.into_iter().filter(|r| r.user == identity).collect();
    ensure!(spoken.is_empty(), "the clone spoke as the original: {spoken:#?}");
    workload.ensure_untouched()?;
    wait_joined(&cluster, &original).map(drop)
}

fn without_the_service_the_gate_stops_its_kubelet(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let original = boot_joined_by_hand(lab, &cluster)?;
    original.agent("gate")?.exits(0)?;
    let spec = cluster.blank()?.hostname(original.name()).disk_of(&original);
    let clone = lab.boot(spec.prepare("systemctl --quiet --root=/ disable muster-agent"))?;
    clone.agent("gate")?.exits(3)?;

    clone.sh("systemctl restart kubelet")?;
    throughout(seconds(5), "the clone is silent", || {
        let requests = cluster.requests_from(&clone)?;
        ensure!(!clone.is_active("kubelet")? && requests.is_empty(), "its kubelet ran: {requests:#?}");
        Ok(())
    })
}
