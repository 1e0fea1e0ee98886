//! The hosts' container runtime: Debian's containerd, another one, or the user's own CRI-O.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::command::{CommandExt, command};
use crate::rootfs::{checkout, copy_tree, link};
use crate::runner::Unavailable;
use crate::{cache, cgroups};

const CONTAINERD: &str = "MUSTER_LAB_CONTAINERD";
const CRIO: &str = "MUSTER_LAB_CRIO";
const CRICTL: &str = "MUSTER_LAB_CRICTL";
pub(crate) const CONTAINERD_PROGRAMS: [&str; 3] = ["containerd", "containerd-shim-runc-v2", "ctr"];
const CRIO_PROGRAMS: [&str; 3] = ["crio", "pinns", "crictl"];

pub fn is_crio() -> bool {
    env::var_os(CRIO).is_some()
}

/// Of its unit, and of its socket and that one's folder in `/run`.
pub fn name() -> &'static str {
    if is_crio() { "crio" } else { "containerd" }
}

/// Skips the rest of a scenario that is about containerd itself.
pub fn require_containerd() -> Result<()> {
    ensure!(!is_crio(), Unavailable("the rest is about containerd".into()));
    Ok(())
}

/// What the hosts' Debian needs besides.
pub(crate) fn packages() -> &'static [&'static str] {
    if is_crio() { &["conmon", "skopeo"] } else { &[] }
}

/// Puts the chosen programs into the hosts' top layer, with their config.
pub(crate) fn install(layer: &Path) -> Result<()> {
    let bin = layer.join("usr/bin");
    // Before 1.31 kubeadm's preflight insists on crictl, which Debian does not package.
    link("true", &bin.join("crictl"))?;
    if let Some(crictl) = env::var_os(CRICTL) {
        command!("install", crictl, bin.join("crictl")).run().context(CRICTL)?;
    }
    if let Some(choice) = env::var_os(CONTAINERD) {
        let dir = if choice == "2" { containerd_2()?.join("bin") } else { choice.into() };
        install_from(&dir, &CONTAINERD_PROGRAMS, &bin)
            .context(format!("{CONTAINERD} must be 2 or a folder"))?;
    }
    if let Some(dir) = env::var_os(CRIO) {
        install_from(dir.as_ref(), &CRIO_PROGRAMS, &bin).context(format!("{CRIO} must be a folder"))?;
        copy_tree(&checkout().join("tests/crio"), layer)?;
        link("/dev/null", &layer.join("etc/systemd/system/containerd.service"))?;
    }
    if cgroups::driver() == "systemd" {
        let (config, from, to) = match is_crio() {
            true => ("etc/crio/crio.conf.d/50-lab.conf", "\"cgroupfs\"", "\"systemd\""),
            false => ("etc/containerd/config.toml", "SystemdCgroup = false", "SystemdCgroup = true"),
        };
        fs::write(layer.join(config), fs::read_to_string(layer.join(config))?.replace(from, to))?;
    }
    Ok(())
}

fn install_from(dir: &Path, programs: &[&str], bin: &Path) -> Result<()> {
    for name in programs {
        ensure!(dir.join(name).is_file(), "{} lacks {name}", dir.display());
        command!("install", dir.join(name), bin).run()?;
    }
    Ok(())
}

/// The `/usr` of Debian 14's package, since upstream's release may be out of reach.
pub(crate) fn containerd_2() -> Result<PathBuf> {
    // The index of an unreleased Debian lasts a week, and a mirror's may be older. Its signature is still checked.
    let options =
        ["--variant=extract", "--include=containerd", "--aptopt=Acquire::Check-Valid-Until false", "forky"];
    let root =
        cache::entry("containerd-2", |dir| command!("mmdebstrap").args(options).arg(dir).run().map(drop));
    Ok(root?.join("usr"))
}
