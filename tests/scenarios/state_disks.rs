//! `state-disk`. Only a VM is given disks: a lab host has none that it could open.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::{BY_IDENTITY, INVENTORY, Service};
use muster_lab::runner::Scenario;
use muster_lab::{
    CONFIG_FILE, ClusterSpec, FASTER_BOOT, Lab, VM_PATIENCE, Vm, eventually, manual_image, runtime, scenario,
};
use serde_json::Value;

use crate::boots::{run_pod, wait_ready, wait_reason};
use crate::racks::wait_for;
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_missing_disk_holds_a_new_node_back_and_no_joined_one),
    scenario!(only_a_blank_disk_is_formatted_and_it_keeps_the_node).alone().full_only(),
];

const MISSING: &str = "state-disk: /dev/disk/by-id/lab-missing\n";
const REMEMBERED: &str = "/var/lib/muster-disk.json";
/// Each, with what a dry run says of it.
const OTHERS: [(&str, &str); 10] = [
    ("ext4", "holds ext4"),
    ("lvm", "holds LVM2_member"),
    ("luks", "holds crypto_LUKS"),
    ("gpt", "not Muster's"),
    ("random", "holds data"),
    ("failing", "unreadable"),
    ("taken", "not Muster's"),
    ("tableless", "its partition table is damaged"),
    ("begun", "unfinished"),
    ("torn", "unfinished"),
];

fn a_missing_disk_holds_a_new_node_back_and_no_joined_one(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.cni().config(&(cluster.config() + MISSING)))?;
    host.agent("join --timeout 5s")?.fails_with(1, "systemctl enable muster-disk")?;
    ensure_not_joined(&host)?;

    host.sh("systemctl -q enable muster-disk muster-agent")?;
    host.power_off()?;
    host.start_boot()?;
    ensure_mentions(host.wait_reason("WaitingForHost")?.text("message"), "no disk fits")?;
    eventually("the console to say so", || ensure_mentions(&host.console()?, "the state disk is missing"))?;
    ensure!(!host.is_active(runtime::name())? && !host.is_active("muster-agent")?, "they did not wait");

    // As after a boot with the disk: a config that is lost or broken does not start the node without it.
    host.write(REMEMBERED, r#"{"version": 1, "state_disk": "/dev/disk/by-id/lab-remembered"}"#)?;
    host.write(CONFIG_FILE, "no-such-key: 1")?;
    host.power_off()?;
    host.start_boot()?;
    eventually("the disk to be missed", || {
        ensure_mentions(host.status()?.text("message"), "lab-remembered")
    })?;
    ensure!(!host.is_active(runtime::name())?, "it did not wait");

    host.sh(&format!("rm {REMEMBERED}"))?;
    host.write(CONFIG_FILE, cluster.config())?;
    host.reboot()?;
    let node = wait_joined(&cluster, &host)?;
    host.write(CONFIG_FILE, cluster.config() + MISSING)?;
    host.reboot()?;
    ensure!(wait_joined(&cluster, &host)?.uid() == node.uid(), "the Node was replaced");
    ensure_mentions(&host.agent("doctor")?.text()?, "the node joined without it")
}

fn only_a_blank_disk_is_formatted_and_it_keeps_the_node(lab: &Lab) -> Result<()> {
    let image = manual_image(lab)?;
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let (server, workshop, spec) = (cluster.host(), lab.site_dhcp(cluster.network())?, cluster.blank()?);
    workshop.write("/root/disks.sh", include_str!("disks.sh"))?;
    workshop.sh("cd /srv; sh /root/disks.sh")?;
    let sums = || workshop.sh(&format!("cd /srv; b2sum {}", OTHERS.map(|(name, _)| name).join(" ")));
    let before = sums()?;

    server.receive(&image, "image")?;
    server.write(INVENTORY, format!("name,mac\n{},{}\n", spec.hostname, spec.hardware.mac))?;
    let node =
        "{kubelet-config: {cgroupDriver: systemd}, registry-mirrors: {docker.io: [http://mirror.lab.test]}}";
    let boot =
        format!("{{image: /opt/image, state-disk: /dev/disk/by-id/virtio-sta*, arguments: {FASTER_BOOT}}}");
    Service::start(server, &format!("{BY_IDENTITY}node: {node}\nboot: {boot}"))?;
    let file = |name: &str| workshop.disk_path(&format!("/srv/{name}"));
    let mut vm = lab.vm(&spec)?.data_disk("state", &file("state"));
    for (name, _) in OTHERS {
        // Where only the check for zeros reads.
        vm = if name == "failing" {
            vm.failing_disk(name, &file(name), 2 << 20)?
        } else {
            vm.data_disk(name, &file(name))
        };
    }

    vm.watched(|vm| {
        vm.power_on()?;
        refuses_each_disk(vm)?;
        cut_power_while_formatting(vm, &file("state"))?;

        vm.power_on()?;
        wait_for(server, &spec.hardware.mac, "/state", "waiting")?;
        server.agent("fleet approve --matching --yes")?.exits(0)?;
        let first = wait_ready(&cluster, vm)?;
        vm.sh("systemctl start lab-images; ctr -n k8s.io images tag lab.invalid/pause:3.10.1 lab.invalid/kept:1; sync")?;
        let state = format!(
            "muster-agent identity; ctr -n k8s.io images check -q | grep kept; hostname; systemctl is-enabled kubelet
             sha256sum {CERTIFICATE} {KUBECONFIG} /etc/containerd/certs.d/docker.io/hosts.toml"
        );
        let kept = vm.sh(&state)?;
        vm.cut_power()?;

        vm.power_on()?;
        let second = wait_ready(&cluster, vm)?;
        ensure!(second.uid() == first.uid() && second.boot_id() != first.boot_id(), "the Node is {second:?}");
        ensure_same("the node's state", &kept, &vm.sh(&state)?)?;
        run_pod(&cluster, vm, "kept")?;
        vm.sh(&format!("muster-agent reset --yes; test ! -e {KUBECONFIG}; ctr -n k8s.io images list -q | grep kept"))?;
        vm.cut_power()
    })?;
    ensure_same("the other disks", &before, &sums()?)
}

fn refuses_each_disk(vm: &mut Vm) -> Result<()> {
    wait_reason(vm, "WaitingForHost")?;
    ensure_mentions(&vm.console()?, "holds data, at byte 0")?;
    vm.sh(
        "! systemctl is-active containerd kubelet muster-agent && test ! -e /var/lib/muster/identity.json",
    )?;
    let at_once = vm.sh(
        "for _ in 1 2 3; do muster-agent disk --dry-run --state-disk /dev/disk/by-id/virtio-begun & done 2>&1; wait",
    )?;
    ensure!(at_once.matches("would format").count() == 3, "they got in each other's way: {at_once}");
    let plan: Value = serde_json::from_str(
        &vm.sh("muster-agent disk --dry-run -o json --state-disk blank 2>/dev/null || [ $? = 3 ]")?,
    )?;
    for (name, words) in OTHERS {
        let id = format!("/dev/disk/by-id/virtio-{name}");
        let disk = plan["disks"].as_array().into_iter().flatten().find(|disk| disk["ids"][0] == id.as_str());
        ensure_mentions(
            &disk.with_context(|| format!("{name} is not in {plan}"))?["content"].to_string(),
            words,
        )?;
        let (arguments, code) = if words == "unfinished" { ("--dry-run", 0) } else { ("--yes", 3) };
        vm.sh(&format!(
            "muster-agent disk {arguments} --state-disk {id} && code=0 || code=$?; test $code = {code}"
        ))?;
    }
    Ok(())
}

fn cut_power_while_formatting(vm: &mut Vm, disk: &Path) -> Result<()> {
    let (disk, started) = (File::open(disk)?, Instant::now());
    let has = |at: u64, text: &[u8]| {
        let mut found = vec![0; text.len()];
        disk.read_exact_at(&mut found, at).map(|()| found == text)
    };
    vm.sh("dd if=/dev/zero of=/dev/disk/by-id/virtio-state bs=512 count=1 conv=fsync")?;
    // The last that sfdisk writes. mkfs is next.
    while !has(510, &[0x55, 0xaa])? {
        ensure!(started.elapsed() < VM_PATIENCE, "the disk was never partitioned");
        std::thread::sleep(Duration::from_millis(20));
    }
    vm.cut_power()?;
    ensure!(has(512 << 10, b"Muster is formatting")?, "it had ended before the power was cut");
    Ok(())
}
