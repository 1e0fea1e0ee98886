//! The container runtime. One that the image already has is kept as it is.

use anyhow::Result;

use super::releases::{Release, Supply, read_program, unpack};
use crate::os::{Family, Os};
use crate::root::Root;
use crate::tool::progress;
use crate::units;

pub const CONFIG: &str = "/etc/containerd/config.toml";
const UNIT: &str = "containerd.service";

pub fn found_in(root: &Root) -> Option<&'static str> {
    ["crio", "cri-dockerd", "containerd"].into_iter().find(|name| root.program(name).is_some())
}

/// Docker's containerd package comes so.
pub fn has_cri_disabled(root: &Root) -> Result<bool> {
    let text = root.text(CONFIG)?;
    let settings: String = text.lines().filter_map(|line| line.split('#').next()).collect();
    let list = settings.split_once("disabled_plugins").and_then(|(_, rest)| rest.split(']').next());
    Ok(list.is_some_and(|list| {
        list.split(['"', '\'']).any(|name| ["cri", "io.containerd.grpc.v1.cri"].contains(&name))
    }))
}

/// Comes before any package, whose own config would otherwise pass for the user's on a second run.
pub fn configure(root: &Root, kept: Option<&str>) -> Result<()> {
    match kept {
        None | Some("containerd") if !root.has(CONFIG) => {
            root.write(CONFIG, include_str!("../../files/containerd.toml"), 0o644)?;
        }
        None | Some("containerd") if !root.text(CONFIG)?.replace(' ', "").contains("SystemdCgroup=true") => {
            eprintln!(
                "warning: {CONFIG} is kept, and does not set SystemdCgroup = true, as most clusters need"
            );
        }
        _ => {}
    }
    Ok(())
}

pub fn install(os: &Os<'_>, supply: &mut Supply<'_>) -> Result<()> {
    let root = os.root;
    match found_in(root) {
        Some("containerd") => {}
        Some("crio") => return units::enable(root, "crio.service"),
        Some(_) => return Ok(()),
        None => add_containerd(os, supply)?,
    }
    units::provide(root, UNIT, include_str!("../../files/containerd.service"))?;
    units::enable(root, UNIT)
}

/// Upstream's, since distributions still have 1.x, which the kubelet of 1.38 refuses.
fn add_containerd(os: &Os<'_>, supply: &mut Supply<'_>) -> Result<()> {
    let (root, release) = (os.root, Release::containerd(os.processor));
    // Red Hat's family has no package of it.
    if os.family != Family::RedHat && supply.is_left_out(&release)? {
        eprintln!(
            "warning: --binaries or --mirror has no containerd, so the distribution's is added, which may be 1.x"
        );
        return os.add_packages(&["containerd".to_owned(), "runc".to_owned()], &[]);
    }
    progress("installing containerd");
    let archive = supply.get(&release)?;
    if root.program("runc").is_none() {
        let runc = read_program(&supply.get(&Release::runc(os.processor))?, os.processor)?;
        root.write("/usr/local/sbin/runc", runc, 0o755)?;
    }
    unpack(&archive, "bin/containerd", os.processor, root, "/usr/local")
}
