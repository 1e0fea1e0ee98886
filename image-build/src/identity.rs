//! What belongs to one machine, and so must not be in an image. `check` names it and `build` clears it.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::root::{Root, name_of};
use crate::units;

const MACHINE_ID: &str = "/etc/machine-id";
const HOST_KEYS_UNIT: &str = "muster-ssh-host-keys.service";

/// The entries of `dir` whose names start with one of `names`.
struct Place {
    kind: &'static str,
    dir: &'static str,
    names: &'static [&'static str],
    harm: &'static str,
}

const AS_ONE_NODE: &str = "every machine would speak as the same node";
const RANCHER_CREDENTIALS: &[&str] = &[
    "client-",
    "serving-",
    "server-ca",
    "kubelet.kubeconfig",
    "kubeproxy.kubeconfig",
    "k3scontroller.",
    "rke2controller.",
];
const HOLDS_THE_TOKEN: &str = "whoever has the image could join the cluster";

#[rustfmt::skip]
const PLACES: &[Place] = &[
    Place { kind: "ssh-host-key", dir: "/etc/ssh", names: &["ssh_host_"], harm: "any machine could pose as any other" },
    Place { kind: "kubelet-certificate", dir: "/var/lib/kubelet/pki", names: &[""], harm: AS_ONE_NODE },
    Place { kind: "kubelet-certificate", dir: "/etc/kubernetes", names: &["kubelet.conf", "bootstrap-kubelet.conf"], harm: AS_ONE_NODE },
    Place { kind: "kubelet-certificate", dir: "/var/lib/rancher/k3s/agent", names: RANCHER_CREDENTIALS, harm: AS_ONE_NODE },
    Place { kind: "kubelet-certificate", dir: "/var/lib/rancher/rke2/agent", names: RANCHER_CREDENTIALS, harm: AS_ONE_NODE },
    Place { kind: "join-files", dir: "/etc/rancher/k3s", names: &["muster-token"], harm: HOLDS_THE_TOKEN },
    Place { kind: "join-files", dir: "/etc/rancher/rke2", names: &["muster-token"], harm: HOLDS_THE_TOKEN },
    Place { kind: "join-files", dir: "/etc/rancher/k3s/config.yaml.d", names: &["50-muster.yaml"], harm: AS_ONE_NODE },
    Place { kind: "join-files", dir: "/etc/rancher/rke2/config.yaml.d", names: &["50-muster.yaml"], harm: AS_ONE_NODE },
    Place { kind: "node-password", dir: "/etc/rancher/node", names: &["password", "id"], harm: "any machine could take another's name" },
    Place { kind: "muster-record", dir: muster_agent::host::store::DIRECTORY, names: &[""], harm: "every machine would start with another's past" },
    Place { kind: "cloud-init-state", dir: "/var/lib/cloud", names: &["instance", "data", "sem"], harm: "cloud-init may skip a machine's first-boot work" },
];

/// Harmless to a cluster, but wrong to share.
const ALSO_CLEARED: [&str; 4] = [
    // The name servers of the machine that bootstrapped the system.
    "/etc/.resolv.conf.systemd-resolved.bak",
    "/var/lib/systemd/random-seed",
    "/var/lib/systemd/credential.secret",
    "/var/lib/NetworkManager/secret_key",
];

pub struct Trace {
    pub kind: &'static str,
    pub path: PathBuf,
    pub harm: &'static str,
}

pub fn traces(root: &Root) -> Result<Vec<Trace>> {
    let mut traces = Vec::new();
    for path in [MACHINE_ID, "/var/lib/dbus/machine-id"] {
        let is_alias = path != MACHINE_ID && root.resolve(path)? == root.resolve(MACHINE_ID)?;
        if !is_alias && !["", "uninitialized"].contains(&root.text(path)?.trim()) {
            let harm = "machines would share one DHCP lease and one journal";
            traces.push(Trace { kind: "machine-id", path: path.into(), harm });
        }
    }
    for &Place { kind, dir, names, harm } in PLACES {
        for path in root.list(dir)? {
            let is_empty_dir = root.resolve(&path)?.is_dir() && root.list(&path)?.is_empty();
            if names.iter().any(|start| name_of(&path).starts_with(start)) && !is_empty_dir {
                traces.push(Trace { kind, path, harm });
            }
        }
    }
    Ok(traces)
}

pub fn clear(root: &Root) -> Result<()> {
    for trace in traces(root)? {
        root.remove(trace.path)?;
    }
    ALSO_CLEARED.iter().try_for_each(|path| root.remove(path))?;
    // Not absent: that would make a "first boot", at which systemd enables every unit that it finds.
    root.write(MACHINE_ID, "", 0o444)?;
    // Debian's sshd makes no keys of its own, and only some images have cloud-init to do it.
    if units::find(root, "ssh.service").is_some() {
        units::provide(root, HOST_KEYS_UNIT, include_str!("../files/muster-ssh-host-keys.service"))?;
        let wanted = Path::new(units::VENDOR_DIR).join("ssh.service.wants").join(HOST_KEYS_UNIT);
        root.link(wanted, Path::new("..").join(HOST_KEYS_UNIT))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_belongs_to_one_machine_is_cleared() {
        let (root, _guard) = Root::temporary().unwrap();
        let files = [
            ("/etc/.resolv.conf.systemd-resolved.bak", false),
            ("/etc/rancher/k3s/muster-token", false),
            ("/etc/rancher/k3s/config.yaml.d/50-muster.yaml", false),
            ("/etc/rancher/k3s/config.yaml.d/10-site.yaml", true),
            ("/var/lib/rancher/k3s/agent/images/airgap.tar", true),
            ("/etc/ssh/sshd_config", true),
        ];
        files.iter().for_each(|(path, _)| root.write(path, "text", 0o600).unwrap());
        clear(&root).unwrap();
        assert_eq!(files.map(|(path, _)| (path, root.has(path))), files);
    }
}
