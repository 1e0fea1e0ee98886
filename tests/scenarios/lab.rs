//! The lab keeps the promises that other scenarios rest on.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{HostSpec, Lab, eventually, scenario};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_host_is_blank_and_confined),
    scenario!(a_clone_has_the_disk_but_not_the_hardware),
    scenario!(kubeadm_can_join),
    scenario!(the_demo_says_what_it_needs_before_it_changes_anything),
];

fn a_host_is_blank_and_confined(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?.cmdline("quiet lab=1").without_address())?;
    ensure!(
        host.sh("command -v kubeadm || command -v kubectl || true")?.is_empty(),
        "it has Kubernetes tools"
    );
    ensure!(!host.is_enabled("kubelet")?, "the kubelet is enabled");
    ensure!(host.sh("cat /proc/cmdline")? == "quiet lab=1", "it has the real command line");
    ensure!(host.sh("ip -4 -o address show dev eth0")?.is_empty(), "it has an address");
    host.try_sh("systemctl is-system-running --wait")?.exits(0)?;
    ensure!(!host.exists("/var/lib/cloud/instance")?, "cloud-init ran");

    let options = host.sh("findmnt -no OPTIONS --target /proc/sys/vm/swappiness")?;
    ensure!(options.lines().last().is_some_and(|top| top.starts_with("ro")), "/proc/sys is {options}");
    let bounding = u64::from_str_radix(&host.sh("sed -n 's/^CapBnd:\t//p' /proc/1/status")?, 16)?;
    let (load_modules, set_clock) = (1 << 16, 1 << 25);
    ensure!(bounding & (load_modules | set_clock) == 0, "its capabilities are {bounding:x}");
    Ok(())
}

fn a_clone_has_the_disk_but_not_the_hardware(lab: &Lab) -> Result<()> {
    let network = lab.network()?;
    let user_data = "#cloud-config\nwrite_files: [{path: /etc/mark, content: seeded}]\n";
    let original = lab.boot(HostSpec::new(&network)?.cloud_init(user_data))?;
    eventually("cloud-init to write its file", || original.read("/etc/mark"))?;
    let clone = lab.boot(HostSpec::new(&network)?.disk_of(&original))?;
    ensure!(clone.read("/etc/mark")? == "seeded", "the disk was not copied");
    for path in ["dmi/id/product_uuid", "dmi/id/product_serial", "net/eth0/address"] {
        let path = format!("/sys/class/{path}");
        ensure!(clone.read(&path)? != original.read(&path)?, "{path} was copied");
    }
    Ok(())
}

/// If this fails too, look for the fault in the lab before the agent.
fn kubeadm_can_join(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.kubeadm().cni())?;
    host.sh(&cluster.kubeadm_join())?;
    let node = cluster.wait_ready(&host)?;
    ensure!(node.system_uuid() == host.spec().hardware.uuid, "the Node shows {}", node.system_uuid());
    cluster.run_pod(&host)?;
    ensure!(cluster.requests_from(&host)?.iter().any(|request| request.is_write()), "nothing was audited");
    Ok(())
}

/// A host has no Rust, sudo or mmdebstrap, and its root is an overlay.
fn the_demo_says_what_it_needs_before_it_changes_anything(lab: &Lab) -> Result<()> {
    let spec = HostSpec::new(&lab.network()?)?
        .file("/srv/Cargo.toml", include_str!("../../Cargo.toml"))
        .file("/srv/tests/demo", include_str!("../demo"))
        .file("/srv/tests/common.sh", include_str!("../common.sh"))
        .file("/srv/tests/preflight.sh", include_str!("../preflight.sh"));
    let host = lab.boot(spec.prepare("useradd --create-home newcomer"))?;
    let files = || listing(&host, "/home /root /srv /var/cache /var/lib/apt /var/lib/dpkg");
    let before = files()?;

    let refused = host.try_sh("runuser -u newcomer -- bash /srv/tests/demo")?.exits(1)?;
    for install in ["with apt:", "mmdebstrap", "with rustup, for newcomer", "a Debian 13", "Kubernetes"] {
        ensure_mentions(&refused.stdout, install)?;
    }
    for lack in ["sudo; install it", "not on an overlay"] {
        ensure_mentions(&refused.stderr, lack)?;
    }
    ensure!(!refused.stdout.contains("iproute2"), "the host has iproute2, and it says: {}", refused.stdout);

    let dry_run = host.sh("MUSTER_LAB_DIR=/var/lib/etcd/lab bash /srv/tests/demo --dry-run")?;
    ensure_mentions(&dry_run, "This machine can run the demo")?;
    ensure_same("the host's files", &before, &files()?)
}
