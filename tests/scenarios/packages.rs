//! The agent installed as users install it, on hosts that have nothing else of Muster's.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, HostSpec, Lab, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_deb_joins_and_its_upgrade_and_removal_leave_the_node_running).long(),
    scenario!(the_rpm_joins_and_its_upgrade_and_removal_leave_the_node_running).long(),
    scenario!(a_kubelet_with_flags_of_its_own_is_left_alone),
    scenario!(an_unoptimised_agent_from_cargo_install_joins).long(),
    scenario!(an_agent_from_cargo_install_joins).alone().full_only(),
    scenario!(the_arm64_agent_joins_under_qemu_user).alone().full_only(),
];

fn without_muster(cluster: &Cluster) -> Result<HostSpec> {
    let spec = cluster.blank()?.cni();
    Ok(spec.prepare("cd /usr/lib/systemd/system; rm -r /usr/bin/muster-agent muster-* *.d/*-muster-*"))
}

fn the_deb_joins_and_its_upgrade_and_removal_leave_the_node_running(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let install = "dpkg -i /opt/packages/*.deb";
    live_through(lab, &cluster, without_muster(&cluster)?, [install, install, "dpkg -r muster-agent"])
}

fn the_rpm_joins_and_its_upgrade_and_removal_leave_the_node_running(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let spec =
        without_muster(&cluster)?.file("/etc/resolv.conf", std::fs::read("/etc/resolv.conf")?).prepare(
            "apt-get -qq update; apt-get -qq install --no-install-recommends rpm
         echo nameserver 127.0.0.1 >/etc/resolv.conf",
        );
    // Debian's RPM database does not know /bin/sh.
    let install = "rpm -U --force --nodeps /opt/packages/*.rpm";
    live_through(lab, &cluster, spec, [install, install, "rpm -e muster-agent"])
}

fn live_through(
    lab: &Lab,
    cluster: &Cluster,
    spec: HostSpec,
    [install, upgrade, remove]: [&str; 3],
) -> Result<()> {
    let host = lab.boot(spec)?;
    host.receive(&lab.packages()?, "packages")?;
    host.sh(&format!(
        "cd /opt/packages; sha256sum -c SHA256SUMS; {install}
         zgrep -q ca.-cert.-hash /usr/share/man/man1/muster-agent-join.1.gz
         bash -c '. /usr/share/bash-completion/completions/muster-agent; complete -p muster-agent'
         systemctl is-enabled muster-agent"
    ))?;
    host.agent(&format!("{} --wait ready", cluster.join_arguments()))?.exits(0)?;
    host.sh("systemctl start muster-agent")?;
    wait_joined(cluster, &host)?;
    let workload = Workload::start(cluster, &host)?;

    let agent = host.unit("muster-agent", "InvocationID")?;
    host.sh(upgrade)?;
    ensure!(host.is_active("muster-agent")?, "the upgrade stopped the agent");
    ensure!(host.unit("muster-agent", "InvocationID")? != agent, "the old agent still runs");
    host.wait_reason("Ready")?;
    workload.ensure_untouched()?;

    host.sh(remove)?;
    ensure!(!host.is_active("muster-agent")? && !host.exists("/usr/bin/muster-agent")?, "the agent is left");
    workload.ensure_still_running()?;
    wait_for_heartbeat(cluster, &host)?;
    host.reboot()?;
    cluster.wait_ready(&host)?;

    host.sh(&format!("{install}; systemctl is-enabled muster-agent")).map(drop)
}

fn a_kubelet_with_flags_of_its_own_is_left_alone(lab: &Lab) -> Result<()> {
    let unit = "[Service]\nExecStart=/usr/bin/kubelet \\\n  --config=/srv/kubelet.yaml\n";
    let host =
        lab.boot(without_muster(&lab.shared_cluster()?)?.file("/etc/systemd/system/kubelet.service", unit))?;
    host.receive(&lab.packages()?, "packages")?;
    host.sh("dpkg -i /opt/packages/*.deb")?;
    let command = host.unit("kubelet", "ExecStart")?;
    ensure!(command.contains("argv[]=/usr/bin/kubelet --config=/srv/kubelet.yaml ;"), "it runs {command}");
    host.agent("gate")?.exits(0).map(drop)
}

fn an_unoptimised_agent_from_cargo_install_joins(lab: &Lab) -> Result<()> {
    join_after_cargo_install(lab, &["--debug", "--config", r#"profile.dev.package."*".opt-level=0"#])
}

fn an_agent_from_cargo_install_joins(lab: &Lab) -> Result<()> {
    join_after_cargo_install(lab, &[])
}

fn join_after_cargo_install(lab: &Lab, options: &[&str]) -> Result<()> {
    let (agent, cluster) = (lab.cargo_install(options)?, lab.shared_cluster()?);
    // cargo installs no units: the host has the kubelet drop-in of the kubeadm package.
    let host = lab.boot(without_muster(&cluster)?.kubeadm())?;
    host.receive(&agent, "muster-agent")?;
    host.sh(&format!("/opt/muster-agent {} --wait ready", cluster.join_arguments()))?;
    cluster.wait_ready(&host).map(drop)
}

fn the_arm64_agent_joins_under_qemu_user(lab: &Lab) -> Result<()> {
    let (packages, cluster) = (lab.arm64_packages()?, lab.shared_cluster()?);
    let host = lab.boot(without_muster(&cluster)?.kubeadm())?;
    host.receive(&packages, "packages")?;
    host.receive("/usr/bin/qemu-aarch64-static".as_ref(), "qemu")?;
    host.sh(&format!(
        "cd /opt; test $(dpkg-deb -f packages/*.deb Architecture) = arm64; test -f packages/*.aarch64.rpm
         (cd packages; sha256sum -c SHA256SUMS; test $(wc -l <SHA256SUMS) = 5)
         version=$(dpkg-deb -f packages/*.deb Version)
         for name in muster-agent muster-image; do
           test \"$(./qemu packages/$name-$version-linux-arm64 --version)\" = \"$name $version\"
         done
         tar -xf packages/*-linux-arm64.tar.gz
         ./qemu usr/bin/muster-agent {} --wait ready",
        cluster.join_arguments()
    ))?;
    cluster.wait_ready(&host).map(drop)
}
