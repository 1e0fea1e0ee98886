//! A reset clears the node's state and nothing else; `plan` and `--dry-run` clear nothing.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{ClusterSpec, Host, Lab, Output, eventually, runtime, scenario, seconds};
use serde_json::Value;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(every_byte_of_every_volume_survives),
    scenario!(a_busy_volume_survives),
    scenario!(clears_what_pods_left_and_keeps_the_hosts_own),
    scenario!(a_hung_runtime_ends_in_a_reason).long(),
    scenario!(a_hung_unmount_ends_in_a_reason).long(),
    scenario!(a_host_with_a_datastore_is_refused),
    scenario!(plan_and_dry_run_change_nothing),
    scenario!(a_sites_own_disks_stay_mounted),
    scenario!(a_datastore_that_appears_meanwhile_ends_the_reset),
];

/// On the same file system as the kubelet's directory, so device numbers do not give a mount away.
const VOLUMES: &str = "/var/lib/containerd/lab-volumes";
const POD_DIR: &str = "/var/lib/kubelet/pods/lab/volumes";

/// Runs `script` with `volume NAME TARGET`, which fills a volume and binds it below [`POD_DIR`].
pub fn mount_volumes(host: &Host, script: &str) -> Result<()> {
    // The kubelet would tidy up after a pod that it does not know.
    host.sh("systemctl stop kubelet")?;
    mount_volumes_now(host, script)
}

pub fn mount_volumes_now(host: &Host, script: &str) -> Result<()> {
    host.sh(&format!(
        r#"fill() {{ mkdir -p {VOLUMES}/$1/sub; for f in data sub/data; do head -c 4096 /dev/urandom >{VOLUMES}/$1/$f; done; }}
           volume() {{ fill $1; mkdir -p "$2"; mount --bind --make-private {VOLUMES}/$1 "$2"; }}
           mkdir -p {POD_DIR}; cd {POD_DIR}
           {script}"#
    ))
    .map(drop)
}

pub fn volume_checksums(host: &Host) -> Result<String> {
    host.sh(&format!("find {VOLUMES} -type f -exec sha256sum {{}} + | sort"))
}

pub fn ensure_cleared(host: &Host) -> Result<()> {
    ensure_not_joined(host)?;
    let left = host.sh("grep ' /var/lib/kubelet/' /proc/self/mountinfo || true
         find /var/lib/kubelet -type f -o -path '*/pods/*' -o -path '*/pki/*'")?;
    ensure!(left.is_empty(), "the kubelet's directory still has:\n{left}");
    Ok(())
}

fn every_byte_of_every_volume_survives(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    cluster.run_pod(&host)?;
    mount_volumes(
        &host,
        &format!(
            r#"volume plain plain
               volume bottom stacked; volume middle stacked; volume top stacked
               volume outer nested; volume inner nested/sub
               volume hidden covered/below; volume cover covered
               volume space 'a space'; volume slash 'back\040slash'; volume deleted 'gone (deleted)'
               volume control "$(printf 'new\nline\ttab')"; volume binary "$(printf 'not\377utf8')"
               volume plugin /var/lib/kubelet/plugins/csi/globalmount
               fill file; touch file; mount --bind {VOLUMES}/file/data file
               mkdir {VOLUMES}/other-disk; mount -t tmpfs tmpfs {VOLUMES}/other-disk; volume other-disk other-disk
               fill linked
               for dir in . /var/lib/kubelet /var/lib/kubelet/pki /etc/kubernetes/pki /var/lib/cni/networks; do
                 ln -s {VOLUMES}/linked $dir/to-folder; ln -s {VOLUMES}/linked/data $dir/to-file
               done
               cd /var/lib/kubelet; rm -r device-plugins; ln -s ../containerd/lab-volumes device-plugins"#
        ),
    )?;
    let before = volume_checksums(&host)?;
    ensure!(before.lines().count() == 34, "not every volume was filled:\n{before}");

    let reset = host.agent("reset --yes")?;
    ensure_same("the volumes", &before, &volume_checksums(&host)?)?;
    reset.exits(0)?;
    ensure_cleared(&host)
}

/// The reset gave up in good time, said why, and deleted nothing.
fn ensure_blocked(host: &Host, reset: Output) -> Result<()> {
    ensure!(reset.elapsed < seconds(200), "it hung: {reset}");
    reset.fails_with(1, "ResetBlocked")?;
    ensure!(host.exists("/var/lib/kubelet/config.yaml")?, "a blocked reset deleted files");
    Ok(())
}

fn a_busy_volume_survives(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let user = format!(
        "systemd-run -q -u user --service-type exec --working-directory {POD_DIR}/busy sleep infinity"
    );
    mount_volumes(&host, &format!("volume busy busy; {user}"))?;
    ensure!(host.try_sh(&format!("umount {POD_DIR}/busy"))?.mentions("target is busy"), "it is not busy");
    let before = volume_checksums(&host)?;

    // Detaching a busy mount is as safe as waiting for it, so both outcomes are right.
    let reset = host.agent("reset --yes")?;
    ensure_same("the volume", &before, &volume_checksums(&host)?)?;
    if reset.code != 0 {
        ensure_blocked(&host, reset)?;
        host.sh("systemctl stop user; systemctl start muster-agent")?;
        host.wait_reason("Left")?;
    }
    ensure_cleared(&host)?;
    ensure_same("the volume", &before, &volume_checksums(&host)?)
}

fn clears_what_pods_left_and_keeps_the_hosts_own(lab: &Lab) -> Result<()> {
    const LATER: &str = "/etc/cni/net.d/20-later.conflist";
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let workload = Workload::start(&cluster, &host)?;
    host.sh(&format!(
        "cp {} {LATER}
         ip link add site0 type bridge; ip link add site1 type veth peer name site2
         iptables -A INPUT -p tcp --dport 2222 -j DROP
         nft 'add table ip site; add chain ip site in; add rule ip site in tcp dport 2223 drop'",
        Host::CNI_CONFIG
    ))?;
    let pods_own = || {
        host.sh("ls /sys/class/net | grep -E '^(cni0|veth)' || true; ip netns list; find /var/lib/cni -name '10.244.*' || true")
    };
    let hosts_own = || {
        host.sh(&format!(
            "ip -br address | grep -E '^(eth0|site)'; ip route show default; iptables -S INPUT; nft list table ip site
             lab-runtime images; ls /usr/lib/cni; cat {}",
            Host::CNI_CONFIG
        ))
    };
    let (made, kept) = (pods_own()?, hosts_own()?);
    // CRI-O names a pod's network namespace by a UUID alone.
    let namespace = if runtime::is_crio() { "(id: " } else { "cni-" };
    ensure!(
        ["cni0", "veth", namespace, "10.244."].iter().all(|part| made.contains(part)),
        "the pod made only {made}"
    );

    host.agent("reset --yes")?.exits(0)?;
    ensure_cleared(&host)?;
    workload.ensure_cleared_from(&host)?;
    eventually("the pod's network to go", || ensure_same("what is left", "", &pods_own()?))?;
    ensure!(!host.exists(LATER)?, "a CNI config from after the join is left");
    ensure_same("the host's own set-up", &kept, &hosts_own()?)?;

    join(&host)?;
    cluster.wait_pod(&host, &workload.pod).map(drop)
}

fn a_hung_runtime_ends_in_a_reason(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let workload = Workload::start(&cluster, &host)?;
    signal_runtime(&host, "STOP")?;
    ensure_blocked(&host, host.agent("reset --yes")?)?;

    signal_runtime(&host, "CONT")?;
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("Left")?;
    workload.ensure_cleared_from(&host)
}

fn a_hung_unmount_ends_in_a_reason(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    mount_volumes(&host, "volume stuck stuck")?;
    let before = volume_checksums(&host)?;
    // The call does not return, as on a dead NFS server. With -D the agent's exit is not held up by strace's.
    let hang = "strace -D -f -b execve -o /dev/null -e trace=umount2 -e inject=umount2:delay_enter=280s";
    let log = "/run/reset.log";
    host.sh(&format!("systemd-run -q -u reset -p StandardError=file:{log} {hang} muster-agent reset --yes"))?;
    eventually("the reset to give up", || {
        let printed = host.read(log)?;
        ensure!(printed.lines().any(|line| line.starts_with("error: ResetBlocked")), "it printed {printed}");
        Ok(())
    })?;
    ensure!(host.exists("/var/lib/kubelet/config.yaml")?, "a blocked reset deleted files");
    ensure_same("the volume", &before, &volume_checksums(&host)?)?;

    host.sh("systemctl kill --signal KILL reset || true")?;
    host.agent("reset --yes")?.exits(0)?;
    ensure_cleared(&host)?;
    ensure_same("the volume", &before, &volume_checksums(&host)?)
}

fn a_host_with_a_datastore_is_refused(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let host = cluster.host();
    let state = || -> Result<String> {
        let files =
            listing(host, "/etc/kubernetes /var/lib/kubelet/config.yaml /var/lib/etcd/member/snap/lab")?;
        Ok(format!("{files}\n{}\n{:?}", host.unit("kubelet", "InvocationID")?, containers(host)?))
    };
    host.write("/var/lib/etcd/member/snap/lab", "")?;
    let before = state()?;
    let refused = host.agent("reset --yes")?.fails_with(3, "HoldsDatastore")?;
    ensure!(refused.mentions("kubeadm reset"), "it does not name the right tool: {refused}");
    ensure_same("the control plane", &before, &state()?)?;

    // Nor does a join to another cluster reset it, whatever the policy.
    let other = lab.shared_cluster()?;
    host.power_off()?;
    let config = other.config() + "reset: always\n";
    let copy = lab.boot(
        other.blank()?.disk_of(host).config(&config).prepare("systemctl -q --root=/ disable kubelet"),
    )?;
    // The copy's own control plane stays down, and is beside the point.
    copy.sh("systemctl mask kubelet")?;
    copy.agent("join --timeout 2m")?.fails_with(3, "HoldsDatastore")?;
    copy.agent("gate")?.exits(0)?;
    ensure!(copy.exists("/var/lib/etcd/member/snap/db")? && copy.exists(KUBECONFIG)?, "the host was reset");
    Ok(())
}

fn plan_and_dry_run_change_nothing(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let read_only = |arguments: &str| -> Result<String> {
        let state = || -> Result<String> {
            let files = listing(&host, "/etc /var/lib/muster /var/lib/cni /var/lib/kubelet/pki")?;
            let requests = cluster.requests_from(&host)?;
            let writes = requests.iter().filter(|r| r.is_from_agent() && r.is_write()).count();
            Ok(format!(
                "{files}\n{writes} writes\n{}",
                host.sh("cat /proc/self/mountinfo; ls /sys/class/net")?
            ))
        };
        let before = state()?;
        let printed = host.agent(arguments)?.text()?;
        ensure_same(&format!("with `{arguments}`, the host or cluster"), &before, &state()?)?;
        Ok(printed)
    };

    let blank = read_only("plan")?;
    ensure!(blank.contains(&format!("certificate for {}", host.name())), "the plan is {blank}");
    ensure!(serde_json::from_str::<Value>(&read_only("plan --output json")?)?.is_object(), "no JSON object");
    ensure_not_joined(&host)?;

    join(&host)?;
    let workload = Workload::start(&cluster, &host)?;
    ensure!(read_only("plan")? != blank, "the plan for a joined node is that for a blank one");
    let rehearsal = read_only("reset --dry-run")?;
    for part in ["/var/lib/kubelet", "kube-api-access", "cni0"] {
        ensure!(rehearsal.contains(part), "the dry run does not name {part}: {rehearsal}");
    }
    let unconfirmed = host.agent("reset")?;
    ensure!(unconfirmed.code != 0 && unconfirmed.mentions("--yes"), "nobody confirmed: {unconfirmed}");
    workload.ensure_untouched()
}

fn a_sites_own_disks_stay_mounted(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    let pod = "/var/lib/kubelet/pods/0b5ad3f6-6f1c-4f0e-9d55-3c1f1f0a7e21";
    mount_volumes(
        &host,
        &format!(
            "volume local /var/lib/kubelet/disk1; volume scratch /var/lib/kubelet/pods
             volume claimed {pod}/volumes/data"
        ),
    )?;
    let before = volume_checksums(&host)?;
    host.agent("reset --yes")?.exits(0)?;
    host.sh("mountpoint /var/lib/kubelet/disk1; mountpoint /var/lib/kubelet/pods")?;
    ensure!(!host.exists(pod)?, "the pod's folder is left");
    ensure_same("the volumes", &before, &volume_checksums(&host)?)?;
    join(&host)
}

fn a_datastore_that_appears_meanwhile_ends_the_reset(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    // The pod ignores SIGTERM, so the reset spends 5 s on it.
    Workload::start(&cluster, &host)?;
    let reset = host.try_sh(
        "(while systemctl is-active -q kubelet; do sleep 0.1; done; sleep 1; mkdir -p /var/lib/etcd/member) &
         muster-agent reset --yes",
    )?;
    reset.fails_with(3, "HoldsDatastore")?;
    ensure!(host.exists(KUBECONFIG)? && host.exists(RESET_MARKER)?, "the node's state was deleted");
    // Nor does the reset lie in wait for the day when the data is moved aside.
    host.sh("rmdir /var/lib/etcd/member; systemctl start muster-agent")?;
    host.wait_reason("Ready")?;
    ensure!(host.exists(KUBECONFIG)?, "the reset went on");
    Ok(())
}
