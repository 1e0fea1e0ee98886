//! Machines under QEMU that boot from `serve`, beside a DHCP server that only hands out addresses.

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::{INVENTORY, SERVE_CONFIG, Service};
use muster_lab::runner::{Scenario, Unavailable};
use muster_lab::{
    ClusterSpec, FASTER_BOOT, Host, HostSpec, Lab, VM_PATIENCE, Vm, eventually, manual_commands,
    manual_image, scenario, within,
};
use serde_json::Value;

use crate::boots::{run_pod, wait_ready};
use crate::support::ensure_mentions;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_blank_machine_boots_and_runs_a_pod).alone(),
    scenario!(blank_machines_become_nodes_by_the_manuals_commands).alone().full_only(),
    scenario!(a_root_with_one_flipped_byte_is_never_mounted).alone().full_only(),
];

/// Waits until the view has a row with this name or MAC, whose field at `pointer` is `value`.
pub fn wait_for(server: &Host, machine: &str, pointer: &str, value: &str) -> Result<Value> {
    within(VM_PATIENCE, &format!("{machine} to have the {pointer} {value}"), || {
        let view: Value =
            serde_json::from_str(&server.sh(&format!("curl -fsS '127.0.0.1:9444/v1/fleet?q={machine}'"))?)?;
        let mut rows = view["machines"].as_array().into_iter().flatten();
        rows.find(|row| row.pointer(pointer).is_some_and(|found| found == value))
            .cloned()
            .with_context(|| format!("the view is {view}"))
    })
}

fn wait_console(vm: &Vm, text: &str) -> Result<()> {
    within(VM_PATIENCE, &format!("the console to say {text:?}"), || {
        ensure!(vm.console()?.contains(text), "it does not");
        Ok(())
    })
}

/// The shortest way through the image, the boot service and the agent: a BIOS, and a token.
fn a_blank_machine_boots_and_runs_a_pod(lab: &Lab) -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), Unavailable("the lab's VMs are amd64".to_owned()));
    let (image, cluster) = (manual_image(lab)?, lab.own_cluster(ClusterSpec::default())?);
    let (server, _dhcp, spec) = (cluster.host(), lab.site_dhcp(cluster.network())?, cluster.blank()?);
    server.receive(&image, "image")?;
    server.write(INVENTORY, format!("name,mac\n{},{}\n", spec.hostname, spec.hardware.mac))?;
    let config = format!(
        "allow-from: 10.77.0.0/24\ninventory: nodes.csv\nboot: {{image: /opt/image, arguments: {FASTER_BOOT}}}\n\
         node: {{kubelet-config: {{cgroupDriver: systemd}}}}"
    );
    Service::start(server, &config)?.wait_healthy()?;
    lab.vm(&spec)?.watched(|vm| {
        vm.power_on()?;
        wait_for(server, &spec.hardware.mac, "/boot/stage", "ready")?;
        wait_ready(&cluster, vm)?;
        run_pod(&cluster, vm, "booted")
    })
}

fn blank_machines_become_nodes_by_the_manuals_commands(lab: &Lab) -> Result<()> {
    let [_install, _build, serve, watch, approve] = manual_commands()[..] else {
        anyhow::bail!("the page has other commands")
    };
    let image = manual_image(lab)?;
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let (server, dhcp) = (cluster.host(), lab.site_dhcp(cluster.network())?);
    let [bios, uefi, stranger] = [cluster.blank()?, cluster.blank()?, cluster.blank()?];
    server.receive(&image, "image")?;
    let row = |spec: &HostSpec| format!("{},{}\n", spec.hostname, spec.hardware.mac);
    server.write("/opt/nodes.csv", format!("name,mac\n{}{}", row(&bios), row(&uefi)))?;
    // Only what an emulator needs, and a VM whose cluster may run on cgroup v1.
    server.write(
        SERVE_CONFIG,
        format!("boot: {{arguments: {FASTER_BOOT}}}\nnode: {{kubelet-config: {{cgroupDriver: systemd}}}}"),
    )?;
    server.sh(&format!("cd /opt; systemd-run -qu by-hand --same-dir --service-type=notify {serve}"))?;

    lab.vm(&stranger)?.watched(|vm| {
        vm.power_on()?;
        wait_for(server, &stranger.hardware.mac, "/reason", "Unlisted")?;
        eventually("its lease", || {
            dhcp.sh(&format!("grep {} /var/lib/misc/dnsmasq.leases", stranger.hardware.mac))
        })?;
        // Longer than iPXE waits for a proxy.
        std::thread::sleep(muster_lab::seconds(10));
        let log = server.journal("by-hand")?;
        ensure!(!log.contains("boot stage") && !vm.console()?.contains("Linux"), "it was booted: {log}");
        Ok(())
    })?;

    let mut machines = [lab.vm(&bios)?, lab.vm(&uefi)?.uefi().without_ipxe().tpm()];
    machines.iter_mut().try_for_each(Vm::power_on)?;
    for (vm, kind) in machines.iter_mut().zip(["disk", "tpm"]) {
        vm.watched(|vm| wait_for(server, &vm.spec.hardware.mac, "/identity_kind", kind))?;
    }
    ensure_mentions(&server.sh(watch)?, "2 waiting")?;
    server.sh(&format!("cd /opt; echo y | script -qec '{approve}' /dev/null"))?;
    for vm in &mut machines {
        vm.watched(|vm| wait_ready(&cluster, vm))?;
        let row = wait_for(server, &vm.spec.hardware.mac, "/boot/stage", "ready")?;
        ensure!(
            row["boot"]["seconds"].as_object().is_some_and(|times| times.len() == 6),
            "the view has {row}"
        );
    }

    machines[1].watched(|vm| {
        let node = cluster.node(&vm.spec.hostname)?;
        ensure_mentions(node.text("/status/nodeInfo/containerRuntimeVersion"), "containerd://2.")?;
        run_pod(&cluster, vm, "booted")?;
        vm.sh("test -d /sys/firmware/efi; grep -qs 'cri-containerd.*enforce' /proc/[0-9]*/attr/current")?;
        // A second address would be the loader's, left behind.
        let addresses = vm.sh("ip -4 -o address show scope global | grep -v cni0")?;
        ensure!(addresses.lines().count() == 1 && addresses.contains("dynamic"), "it has {addresses}");
        ensure_mentions(&vm.sh("systemctl is-system-running --wait || systemctl --failed")?, "running")
    })
}

/// By UEFI's HTTP boot with the small initrd, and with dracut's where the site's lease names another file.
fn a_root_with_one_flipped_byte_is_never_mounted(lab: &Lab) -> Result<()> {
    let (image, network) = (manual_image(lab)?, lab.network()?);
    let (server, dhcp) = (lab.boot(HostSpec::new(&network)?)?, lab.site_dhcp(&network)?);
    let specs = [HostSpec::new(&network)?, HostSpec::new(&network)?, HostSpec::new(&network)?];
    dhcp.sh(&format!(
        "printf 'dhcp-mac=set:other,{}\\ndhcp-boot=tag:other,other.pxe\\n' >>/root/dnsmasq.conf; systemctl restart dhcp",
        specs[1].hardware.mac
    ))?;
    server.receive(&image, "image")?;
    let rows = specs
        .iter()
        .zip(["", "dracut", "unhashed"])
        .map(|(spec, role)| format!("{},{},{role}\n", spec.hostname, spec.hardware.mac));
    server.write(INVENTORY, format!("name,mac,role\n{}", rows.collect::<String>()))?;
    let config = format!(
        "admit: identity\ninventory: nodes.csv\nnode: {{roles: {{dracut: {{}}, unhashed: {{}}}}}}\nboot:\n  image: /opt/image\n  \
         arguments: {FASTER_BOOT}\n  roles: {{dracut: {{arguments: ip=dhcp}}, unhashed: {{arguments: rd.muster.root-sha256=}}}}"
    );
    Service::start(&server, &config)?;
    // As a failing disk would: the file's time stays.
    let flip = "cd /opt/image; touch -r root.squashfs /run/time
        python3 -c 'f = open(\"root.squashfs\", \"r+b\"); f.seek(10**8); b = f.read(1)[0]; f.seek(10**8); f.write(bytes([b ^ 1]))'
        touch -r /run/time root.squashfs";
    server.sh(flip)?;

    let mut unhashed = lab.vm(&specs[2])?;
    let mut machines = [lab.vm(&specs[0])?.uefi().without_pxe(), lab.vm(&specs[1])?];
    machines.iter_mut().chain([&mut unhashed]).try_for_each(Vm::power_on)?;
    unhashed.watched(|vm| {
        wait_console(vm, "the root is not mounted: the kernel command line has no rd.muster.root-sha256")
    })?;
    unhashed.cut_power()?;
    for vm in &mut machines {
        vm.watched(|vm| wait_console(vm, "the root is not mounted: its hash is"))?;
        let row = wait_for(&server, &vm.spec.hostname, "/reason", "BootStopped")?;
        ensure!(
            row["boot"]["stage"] == "root" && row["message"].to_string().contains("fails its check"),
            "the view has {row}"
        );
    }

    server.sh(flip)?;
    for (vm, proof) in machines.iter_mut().zip(["test -d /run/muster-root", "test -d /run/rootfsbase"]) {
        vm.watched(|vm| {
            wait_for(&server, &vm.spec.hardware.mac, "/boot/stage", "agent").and_then(|_| vm.sh(proof))
        })?;
    }
    Ok(())
}
