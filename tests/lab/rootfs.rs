//! The image that hosts boot: a cached Debian root, under a layer made anew for each run.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::binaries::Binaries;
use crate::command::{CommandExt, command, sha256};
use crate::{cache, images, real_k3s, runtime};

const SUITE: &str = "trixie";
const PACKAGES: &str = include_str!("packages");

/// Units that packages enable, and that a host does not need or must not run on a shared kernel.
const MASKED: &[&str] = &[
    "NetworkManager-wait-online.service",
    "NetworkManager.service",
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
    "blk-availability.service",
    "console-getty.service",
    "dm-event.socket",
    "docker-registry.service",
    "dpkg-db-backup.timer",
    "e2scrub_all.timer",
    "e2scrub_reap.service",
    "etcd.service",
    "fstrim.timer",
    "lvm2-lvmpolld.socket",
    "lvm2-monitor.service",
    "nginx.service",
    "systemd-binfmt.service",
    "systemd-logind.service",
    "systemd-pstore.service",
];

/// The top of the repository.
pub(crate) fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub(crate) fn debian() -> Result<PathBuf> {
    let packages = [&PACKAGES.split_whitespace().collect::<Vec<_>>(), runtime::packages()].concat();
    let include = format!("--include={}", packages.join(","));
    let options = ["--variant=minbase", &include, SUITE];
    let key = format!("debian-{}", &sha256(options.join(" ").as_bytes())?[..12]);
    cache::entry(&key, |dir| command!("mmdebstrap").args(options).arg(dir).run().map(drop))
}

/// Fills `layer` with the kubelet, the agent, its units, the container images and `tests/host`.
pub(crate) fn make_layer(layer: &Path, debian: &Path, binaries: &Binaries, agent: &Path) -> Result<()> {
    let units = layer.join("usr/lib/systemd/system");
    copy_tree(&checkout().join("tests/host"), layer)?;
    copy_tree(&checkout().join("systemd"), &units)?;
    command!("install", "-D", binaries.dir.join("kubelet"), layer.join("usr/bin/kubelet")).run()?;
    command!("install", agent, layer.join("usr/bin/muster-agent")).run()?;
    runtime::install(layer)?;
    real_k3s::add_to_layer(layer)?;
    images::pack_all(debian, &layer.join("opt/images"), &binaries.version)?;

    link("../lab-hardware.service", &units.join("sysinit.target.wants/lab-hardware.service"))?;
    link("../lab-images.service", &units.join("multi-user.target.wants/lab-images.service"))?;
    for unit in MASKED {
        link("/dev/null", &layer.join("etc/systemd/system").join(unit))?;
    }
    // Not absent: a "first boot" would have systemd enable every unit, the kubelet too.
    fs::write(layer.join("etc/machine-id"), "")?;
    fs::write(layer.join("etc/resolv.conf"), "nameserver 127.0.0.1\n")?;
    fs::write(layer.join("etc/cloud/cloud-init.disabled"), "")?;
    Ok(())
}

/// Copies with the modes that a package would give, whatever the checkout's are.
pub(crate) fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    command!("cp", "-rT", from, to).run()?;
    command!("chmod", "-R", "u=rwX,go=rX", to).run().map(drop)
}

pub(crate) fn link(target: &str, path: &Path) -> Result<()> {
    fs::create_dir_all(path.parent().context("a link needs a folder")?)?;
    Ok(std::os::unix::fs::symlink(target, path)?)
}
