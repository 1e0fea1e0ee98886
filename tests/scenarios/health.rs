//! The status is true: of this kubelet process, and of this moment.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Host, Lab, RECORD_FILE, Status};
use muster_lab::{eventually, scenario, seconds, throughout, within};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_dead_kubelet_is_reported_everywhere_within_5_s).alone(),
    scenario!(a_join_over_a_kubelet_that_cannot_start_fails),
    scenario!(a_panic_is_told_by_its_cause),
    scenario!(a_stale_status_is_not_believed),
    scenario!(a_pending_serving_certificate_is_reported),
    scenario!(a_start_up_taint_can_be_waited_out),
    scenario!(a_newer_record_is_named_beside_the_true_facts),
    scenario!(a_balancer_that_cannot_start_names_itself),
    scenario!(a_step_without_effect_names_itself),
    scenario!(a_restless_file_does_not_spin_the_loop),
    scenario!(a_hung_mount_is_reported_and_a_hung_agent_ended).long(),
    scenario!(a_new_taint_fails_no_machine),
];

const BAD_FLAG: &str = "echo KUBELET_EXTRA_ARGS=--no-such-flag >/etc/default/kubelet";
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

fn asked(host: &Host, prefix: &str) -> Result<Status> {
    Ok(Status(serde_json::from_str(&host.sh(&format!("{prefix} muster-agent status -o json"))?)?))
}

fn a_dead_kubelet_is_reported_everywhere_within_5_s(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let service = Service::boot(lab, &cluster, cluster.blank()?, WITH_KEY)?;
    let config = service.agent_config(service.host.address()) + "status-listen: 9440\n";
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&config))?;
    service.wait_row(host.name(), "ready", "Ready")?;
    let all_say_failed = || {
        let status = asked(&host, "")?;
        ensure!(status.text("reason") == "KubeletFailed" && !status.facts()?[1], "the status is {status}");
        host.agent("wait --for ready --timeout 200ms")?.exits(1)?;
        host.try_sh("curl -sf 127.0.0.1:9440/ready")?.exits(22)?;
        ensure_mentions(&service.fleet()?["machines"].to_string(), "\"failed\"")
    };
    let died = Instant::now();
    host.sh(&format!("{BAD_FLAG}; systemctl kill --signal=KILL kubelet"))?;
    within(seconds(5), "every report to follow", all_say_failed)?;
    lab.figure("from the kubelet's death to the last report", format_args!("{:.1?}", died.elapsed()));
    throughout(seconds(25), "the reports stay so", all_say_failed)?;
    host.agent("join --timeout 5s")?.fails_with(1, "KubeletFailed")?;
    host.sh("rm /etc/default/kubelet")?;
    service.wait_row(host.name(), "ready", "Ready").map(drop)
}

fn a_join_over_a_kubelet_that_cannot_start_fails(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    // The first ends the kubelet at once; the second only after it has reached the API server.
    for setting in [KILLS_THE_KUBELET, "systemReserved: {memory: 100Ti}"] {
        host.agent("reset --yes")?.exits(0)?;
        host.write(CONFIG_FILE, cluster.config() + &format!("kubelet-config: {{{setting}}}\n"))?;
        host.agent("join --timeout 20s")?.fails_with(1, "KubeletFailed")?;
        let status = asked(&host, "")?;
        ensure!(!status.facts()?[1], "the status is {status}");
    }
    Ok(())
}

fn a_panic_is_told_by_its_cause(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.sh("systemctl stop kubelet; echo damaged >/var/lib/kubelet/allocated_pods_state; systemctl start kubelet")?;
    eventually("the cause", || {
        let status = host.has_reason("KubeletFailed")?;
        ensure_mentions(status.text("message"), "panic: ")?;
        ensure_mentions(status.text("message"), "allocated_pods_state")
    })
}

fn a_stale_status_is_not_believed(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    host.sh("mount -t tmpfs -o size=64k tmpfs /run/muster; systemctl start muster-agent")?;
    host.wait_reason("Ready")?;
    let nobody_believes = || {
        for user in ["", AS_NOBODY] {
            host.try_sh(&format!("{user} muster-agent wait --for ready --timeout 2s"))?.exits(1)?;
            let said = host.try_sh(&format!("{user} muster-agent status -o json"))?;
            ensure!(!said.mentions("\"ready\": true"), "{said}");
        }
        Ok(())
    };
    host.sh(&format!("! cat /dev/zero >/run/muster/filler; {BAD_FLAG}; systemctl restart kubelet"))?;
    within(seconds(30), "a status that cannot be written to lapse", nobody_believes)?;

    host.sh("rm /run/muster/filler /etc/default/kubelet")?;
    host.sh(&format!("{AS_NOBODY} muster-agent wait --for ready --timeout 2m"))?;
    host.sh("systemctl kill --signal=STOP muster-agent; systemctl stop kubelet")?;
    within(seconds(30), "a frozen agent's status to lapse", nobody_believes)
}

fn a_pending_serving_certificate_is_reported(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config() + "kubelet-config: {serverTLSBootstrap: true}\n";
    let host = lab.boot(cluster.worker()?.config(&config))?;
    let status = host.wait_reason("ServingCertificatePending")?;
    ensure!(status.facts()? == [true; 3], "the status is {status}");
    let fix =
        status.text("next").split('`').find_map(|part| part.strip_prefix("kubectl certificate approve"));
    cluster.kubectl(&format!("certificate approve {}", fix.unwrap_or_default()))?;
    host.wait_reason("Ready").map(drop)
}

fn a_start_up_taint_can_be_waited_out(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config() + "taints: ['driver:NoSchedule', 'gpu:NoSchedule']\nstatus-listen: 9440\n";
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&config))?;
    let (wait, route) = (
        "wait --for schedulable --without-taint driver",
        "curl -sf '127.0.0.1:9440/schedulable?without-taint=driver'",
    );
    host.agent("wait --for schedulable --timeout 1m")?.exits(0)?;
    host.agent(&format!("{wait} --timeout 2s"))?.fails_with(1, "driver")?;
    host.try_sh(route)?.exits(22)?;
    cluster.kubectl(&format!("taint node {} driver-", host.name()))?;
    host.agent(&format!("{wait} --timeout 1m"))?.exits(0)?;
    host.sh(route).map(drop)
}

fn a_newer_record_is_named_beside_the_true_facts(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let newer = "{\"version\": 99}";
    host.write(RECORD_FILE, newer)?;
    let status = host.wait_reason("HostNotReady")?;
    ensure!(status.facts()? == [true; 3], "the status is {status}");
    ensure_mentions(status.text("message"), "newer")?;
    ensure_mentions(status.text("next"), "muster-agent")?;
    ensure_same("the record", newer, &host.read(RECORD_FILE)?)
}

fn a_balancer_that_cannot_start_names_itself(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh("systemd-run -q --unit=squatter python3 -m http.server --bind 127.0.0.1 7445")?;
    eventually("the port to be taken", || host.sh("ss -Hltn sport 7445 | grep ."))?;
    host.write(CONFIG_FILE, cluster.config() + "local-balancer: true\n")?;
    eventually("the balancer's own error", || {
        let status = host.has_reason("BalancerFailed")?;
        ensure!(status.facts()? == [true; 3], "the status is {status}");
        ensure_mentions(status.text("message"), "in use")
    })?;
    workload.ensure_still_running()?;
    host.sh("systemctl stop squatter")?;
    eventually("the kubelet to use it", || ensure_mentions(&host.read(KUBECONFIG)?, "127.0.0.1:7445"))?;
    host.wait_reason("Ready").map(drop)
}

fn a_step_without_effect_names_itself(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    // Something puts the old record back whenever the agent calls systemctl.
    host.sh(
        "mkdir -p /var/lib/muster; mv /usr/bin/systemctl /usr/bin/systemctl.real
         printf '%s\\n' '#!/bin/sh' 'cp /root/record.json /var/lib/muster/' 'exec systemctl.real \"$@\"' >/usr/bin/systemctl
         chmod +x /usr/bin/systemctl
         echo '{\"version\": 1, \"begun\": {\"install\": true}}' | tee /root/record.json >/var/lib/muster/record.json",
    )?;
    let failed = host.agent("join --timeout 20s")?.fails_with(1, "RepairFailed")?;
    ensure!(failed.mentions("finish the reset or join"), "{failed}");
    Ok(())
}

fn a_restless_file_does_not_spin_the_loop(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.sh(&format!("systemd-run -q sh -c 'while sleep 0.1; do touch {CONFIG_FILE}; done'"))?;
    let sent =
        || Ok::<_, anyhow::Error>(cluster.requests_from(&host)?.iter().filter(|r| r.is_from_agent()).count());
    let before = sent()?;
    std::thread::sleep(seconds(30));
    ensure!(sent()? - before <= 15, "it made {} requests in 30 s", sent()? - before);
    // A pass that waits for the network must end all the same.
    disconnect(&host, "drop")?;
    host.wait_reason("ServerUnreachable").map(drop)
}

fn a_hung_mount_is_reported_and_a_hung_agent_ended(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config().replace(&format!("token: {}", cluster.token), "token-file: /srv/nfs/token");
    let spec = cluster.worker()?.config(&config).file("/srv/nfs/token", cluster.token.to_string());
    let host = boot_joined(lab, &cluster, spec)?;
    // A FUSE mount that nobody serves blocks every call, as a dead NFS server does.
    host.sh(
        "[ -e /dev/fuse ] || mknod /dev/fuse c 10 229
         systemd-run -q sh -c 'exec 3<>/dev/fuse; mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 dead /srv/nfs; sleep infinity'",
    )?;
    eventually("the mount to be named", || {
        ensure_mentions(host.status()?.text("message"), "does not answer")
    })?;
    host.sh(&format!("{BAD_FLAG}; systemctl restart kubelet"))?;
    host.wait_reason("KubeletFailed")?;

    let frozen = host.unit("muster-agent", "InvocationID")?;
    host.sh("systemctl kill --signal=STOP muster-agent")?;
    within(seconds(200), "systemd to start another", || {
        ensure!(host.unit("muster-agent", "InvocationID")? != frozen, "it is still the frozen one");
        Ok(())
    })
}

fn a_new_taint_fails_no_machine(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let service = Service::boot(lab, &cluster, cluster.blank()?, WITH_KEY)?;
    let config = service.agent_config(service.host.address());
    let host = boot_joined(lab, &cluster, cluster.worker()?.config(&config))?;
    host.write(CONFIG_FILE, config + "taints: ['new:NoSchedule']\n")?;
    service.wait_row(host.name(), "ready", "RoleDrift")?;
    ensure_mentions(&service.view("metrics")?, "muster_machines{state=\"failed\"} 0")?;
    ensure_mentions(&service.host.agent("fleet")?.text()?, "kubectl taint")
}
