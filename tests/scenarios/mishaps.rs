//! Changes on a joined host that are nobody's fault, and other tools at work on it.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Lab, eventually, scenario, seconds, throughout};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_full_disk_a_new_address_and_a_running_kubeadm_reset),
    scenario!(the_controller_sees_the_claim_before_the_first_heartbeat).long(),
    scenario!(a_busy_server_gets_the_rest_that_it_asks_for),
    scenario!(a_node_moves_only_after_a_lasting_loss_and_moves_back).long().full_only(),
];

fn a_full_disk_a_new_address_and_a_running_kubeadm_reset(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?.kubeadm())?;
    let workload = Workload::start(&cluster, &host)?;
    let stop_kubelet_and_look = "systemctl stop kubelet; systemctl restart muster-agent";

    // It waits at its prompt, as it would for a slow runtime after it has stopped the kubelet.
    host.sh("systemd-run -q --unit=rival sh -c 'sleep infinity | kubeadm reset'")?;
    eventually("kubeadm to run", || host.sh("pgrep -x kubeadm"))?;
    host.sh(stop_kubelet_and_look)?;
    host.wait_reason("WaitingForHost")?;
    ensure!(!host.is_active("kubelet")?, "the kubelet would mount volumes for kubeadm to erase");
    host.sh("systemctl stop rival")?;
    host.wait_reason("Ready")?;

    // Without its backoff on record, the agent must write the record at the next start.
    host.sh("systemctl stop muster-agent
         python3 -c \"import json; p = '/var/lib/muster/record.json'; r = json.load(open(p)); del r['kubelet-restarts']; json.dump(r, open('/run/record.json', 'w'))\"
         mount -t tmpfs -o size=64k tmpfs /var/lib/muster
         cp /run/record.json /var/lib/muster/
         ! cat /dev/zero >/var/lib/muster/filler")?;
    host.sh(stop_kubelet_and_look)?;
    eventually("the kubelet to be started", || host.sh("systemctl is-active kubelet"))?;
    ensure!(host.journal("muster-agent")?.contains("No space left"), "the disk was not full");
    host.sh("rm /var/lib/muster/filler")?;

    let (old, new) = (host.address(), cluster.blank()?.address);
    host.change_address(old, new)?;
    host.sh("systemctl restart muster-agent")?;
    eventually("the Node to show the new address", || {
        let addresses = cluster.node(host.name())?.0["status"]["addresses"].to_string();
        ensure!(addresses.contains(&format!("\"{new}\"")), "it shows {addresses}");
        Ok(())
    })?;
    host.wait_reason("Ready")?;
    workload.ensure_still_running()
}

fn a_busy_server_gets_the_rest_that_it_asks_for(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    host.write(
        "/srv/answer",
        "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 12\r\nContent-Length: 0\r\n\r\n",
    )?;
    host.sh("cd /srv
         openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=busy -keyout key -out crt
         mkdir -p api/v1/namespaces/kube-public/configmaps; mv answer api/v1/namespaces/kube-public/configmaps/cluster-info
         systemd-run -q --same-dir --unit=busy openssl s_server -accept 127.0.0.1:7443 -cert crt -key key -HTTP")?;
    eventually("the server", || host.sh("ss -Hltn sport 7443 | grep ."))?;

    // Left to itself, the agent would try at least five times in that span.
    host.agent("join --server 127.0.0.1:7443 --timeout 11s")?.fails_with(1, "429")?;
    let status = host.status()?;
    ensure!(status.0["attempts"] == 1, "it did not wait: {status}");
    Ok(())
}

/// At a join it does so by chance. Here the kubelet is held still until it has.
fn the_controller_sees_the_claim_before_the_first_heartbeat(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let name = host.name();
    // By then the kubelet has posted all of its status, and will not again for minutes.
    (0..3).try_for_each(|_| wait_for_heartbeat(&cluster, &host))?;
    host.sh("systemctl kill --signal=STOP kubelet")?;
    cluster.kubectl(&format!("-n kube-node-lease delete lease {name}"))?;
    host.sh("systemctl restart muster-agent")?;
    eventually("the agent to make the Lease", || cluster.lease(name))?;
    // A new status makes the controller forget the Lease that it knew, as it knows none of a new Node.
    let ready = json!({"type": "Ready", "lastHeartbeatTime": "2001-01-01T00:00:00Z"});
    cluster.kubectl(&format!(
        "patch node {name} --subresource=status -p '{}'",
        json!({"status": {"conditions": [ready]}})
    ))?;
    std::thread::sleep(seconds(12));
    host.sh("systemctl kill --signal=CONT kubelet")?;
    throughout(seconds(60), "the node stays Ready", || {
        let node = cluster.node(name)?;
        ensure!(node.is_ready(), "its conditions are {}", node.0["status"]["conditions"]);
        Ok(())
    })
}

fn a_node_moves_only_after_a_lasting_loss_and_moves_back(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    let (own, floating, new) = (host.address(), cluster.blank()?.address, cluster.blank()?.address);
    let lose_address = format!(
        "ip address del {own}/24 dev eth0; ip route replace 10.77.0.0/24 dev eth0 metric 9
         systemctl restart muster-agent"
    );
    host.sh(&format!("ip address add {floating}/32 dev eth0"))?;
    host.sh(&lose_address)?;
    throughout(seconds(70), "a floating address is not taken", || workload.ensure_untouched())?;
    ensure_mentions(host.status()?.text("message"), &own.to_string())?;

    host.sh(&format!("ip address add {own}/24 dev eth0"))?;
    host.wait_reason("Ready")?;
    host.sh(&format!("{lose_address}; ip address add {new}/24 dev eth0"))?;
    throughout(seconds(20), "a short loss changes nothing", || workload.ensure_untouched())?;
    let shows = |address: std::net::Ipv4Addr| {
        eventually(&format!("the Node to show {address}"), || {
            let node = cluster.node(host.name())?;
            ensure!(node.internal_ip() == Some(&address.to_string()), "it shows {:?}", node.internal_ip());
            Ok(())
        })
    };
    shows(new)?;
    host.sh(&format!("ip address add {own}/24 dev eth0"))?;
    shows(own)?;
    workload.ensure_still_running()
}
