//! `install`: makes a root file system into a node that joins at boot. Each step changes only what differs.

mod agent;
mod kubelet;
mod modules;
pub mod options;
mod rancher;
pub mod releases;
pub mod runtime;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::options::{Inputs, Options};
pub use self::releases::Component;
use self::releases::Supply;
use crate::chroot::Chroot;
use crate::os::{Family, Need, Os};
use crate::root::Root;
use crate::tool::progress;
use crate::{checksum, selinux};

/// Holds a file for each script that has run, named by its checksum.
const SCRIPTS_RUN: &str = "/var/lib/muster-image/scripts-1";

/// Without it a runtime leaves pods unconfined. The kernel's package only recommends it.
pub const APPARMOR: Need = Need("apparmor_parser", "apparmor", "");

const NODE_NEEDS: &[Need] = &[
    APPARMOR,
    Need("modprobe", "kmod", "kmod"),
    Need("mount", "mount", "util-linux"),
    Need("iptables", "iptables", "iptables-nft"),
    Need("/etc/ssl/certs/ca-certificates.crt", "ca-certificates", ""),
];

/// Gives what it took from releases.
pub fn install(root: &Root, inputs: &Inputs<'_>) -> Result<Vec<Component>> {
    let (os, options) = (Os::detect(root)?, inputs.options);
    os.processor.ensure_runs(&inputs.agent, &inputs.agent_name)?;
    let mut supply = Supply::new(options);
    let kept_runtime = runtime::found_in(root);

    if let Some(version) = &options.kubernetes {
        kubelet::install(&os, &mut supply, version, inputs.config.as_ref())?;
        if options.flannel {
            kubelet::install_flannel(&os, &mut supply)?;
        }
        runtime::configure(root, kept_runtime)?;
    } else if let Some(version) = &options.k3s {
        rancher::install_k3s(&os, &mut supply, version)?;
    } else if let Some(version) = &options.rke2 {
        rancher::install_rke2(&os, &mut supply, version)?;
    }
    let mut packages = options.packages.clone();
    if !options.agent_only {
        packages.extend(os.lacking(NODE_NEEDS));
        packages.extend(modules::lacking_packages(&os)?);
        root.write("/usr/lib/modules-load.d/muster.conf", include_str!("../../files/modules.conf"), 0o644)?;
        root.write("/usr/lib/sysctl.d/90-muster.conf", include_str!("../../files/sysctl.conf"), 0o644)?;
    }
    // k3s and RKE2 bring a runtime, whose policy Rancher packages apart.
    if os.family == Family::RedHat && options.kubernetes.is_some() && root.has("/etc/selinux/targeted") {
        packages.push("container-selinux".to_owned());
    }
    os.add_packages(&packages, &[])?;
    if options.kubernetes.is_some() {
        // Only now, since one of the packages may be a runtime.
        runtime::install(&os, &mut supply)?;
    }

    inputs.copy_into(root)?;
    agent::install(root, inputs)?;
    for (path, script) in &inputs.scripts {
        run_once(root, path, script).with_context(|| format!("--run {}", path.display()))?;
    }
    Ok(supply.used)
}

/// Only where it has written: the root may be that of a running node, whose containers have labels of their own.
pub fn label(root: &Root, options: &Options) -> Result<()> {
    let own = [
        "/etc",
        "/opt/cni",
        "/usr",
        "/var/lib/muster-image",
        "/var/lib/rancher/k3s/agent/images",
        "/var/lib/rancher/rke2/agent/images",
    ];
    let copied = options.copies.iter().map(|(_, to)| to.as_path());
    selinux::label(root, &[], &own.map(Path::new).into_iter().chain(copied).collect::<Vec<_>>())
}

fn run_once(root: &Root, name: &Path, script: &[u8]) -> Result<()> {
    let done = format!("{SCRIPTS_RUN}/{}", checksum::of_bytes(script));
    if root.has(&done) {
        progress(format_args!("{} has already run in this image", name.display()));
        return Ok(());
    }
    progress(format_args!("running {}", name.display()));
    let inside = format!("{SCRIPTS_RUN}/script");
    let chroot = match script.starts_with(b"#!") {
        true => Chroot::new(root, &inside)?,
        false => Chroot::new(root, "sh")?.args(["-e", &inside]),
    };
    root.write(&inside, script, 0o700)?;
    let outcome = chroot.show();
    root.remove(&inside)?;
    outcome.and_then(|()| root.write(done, "", 0o644))
}
