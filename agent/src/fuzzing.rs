//! Ways in to private parsers, for the fuzz targets. They are no part of the API.

use std::io;
use std::path::Path;

use serde_json::Value;

pub use crate::config::discovery::networkd::option_in as networkctl_option;
pub use crate::disk::survey::disks_to_open;
use crate::distro::kubeadm::cluster_config::ClusterConfig;
use crate::distro::{NodeSpec, runtime};
use crate::host::Host;
use crate::host::invocation::Invocation;
use crate::model::{Environment, NodeAddress, Settings};
pub use crate::serve::boot::fuzzing::BootService;

/// The names of a unit's flags, from what `systemctl show` prints.
pub fn unit_flags(host: &Host, shown: &str) -> io::Result<Vec<String>> {
    Ok(Invocation::parse(shown).flags(host)?.into_iter().map(|flag| flag.name).collect())
}

/// Whether the folder has a config.
pub fn pod_network(host: &Host, directory: &Path, addresses: &[NodeAddress]) -> bool {
    let network = host.pod_network(directory);
    host.stale_bridge(network.as_ref(), addresses);
    network.is_some_and(|network| !network.programs().is_empty())
}

/// Whether it names a subnet.
pub fn cluster_config(text: &str) -> bool {
    let config = ClusterConfig::parse(text);
    config.certificates_directory().is_absolute() && !config.families().is_empty()
}

pub fn patched(settings: &Settings, config: Value) -> Option<Value> {
    let mut config = serde_json::from_value(config).ok()?;
    settings.kubelet_patches.iter().try_for_each(|patch| patch.apply(&mut config)).ok()?;
    Some(config.into())
}

/// Takes containerd's files from one role's mirrors to another's.
pub fn change_mirrors(host: &Host, from: &Settings, to: &Settings) -> io::Result<()> {
    let socket = Path::new("/run/containerd/containerd.sock");
    let environment = Environment { runtime_socket: Some(socket.into()), ..Environment::default() };
    let spec = |settings| NodeSpec { files: runtime::files(settings, &environment) };
    let changes = [runtime::prepare(host, to, Some(socket))?, spec(to).install(host, &spec(from))?];
    host.apply(&changes.concat())
}
