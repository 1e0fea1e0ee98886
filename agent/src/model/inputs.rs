//! All that a node's files are rendered from.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Endpoint, NodeAddress, Settings, Taint};

/// The record keeps these, and not the files, so that they can be rendered again for a new address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inputs {
    pub(crate) settings: FileSettings,
    pub(crate) environment: Environment,
}

/// The settings that go into files. They may still hold `{node-ip}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct FileSettings {
    labels: BTreeMap<String, String>,
    taints: Vec<Taint>,
    kubelet_args: Vec<String>,
    kubelet_config: Map<String, Value>,
    k3s_config: Map<String, Value>,
    cluster_dns: Vec<IpAddr>,
    cluster_domain: Option<String>,
}

/// What the machine and the cluster add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Environment {
    /// A node that Muster adopted has neither a name nor an address from it.
    pub name: Option<String>,
    pub address: Option<NodeAddress>,
    /// Set only to point the kubelet there. Otherwise its server stays as it is.
    #[serde(skip)]
    pub server: Option<Endpoint>,
    pub runtime_socket: Option<PathBuf>,
    pub cgroup_driver: Option<String>,
    pub kubelet_minor: Option<u32>,
    pub has_systemd_resolved: bool,
    /// The kubelet config that the cluster gives its nodes.
    pub published_config: Map<String, Value>,
}

impl Environment {
    pub fn runtime_url(&self) -> Option<String> {
        self.runtime_socket.as_ref().map(|socket| format!("unix://{}", socket.display()))
    }
}

impl FileSettings {
    /// The keys that go to the distribution as they are, some of which hold secrets.
    pub fn passed_through(&mut self) -> impl Iterator<Item = (&String, &mut Value)> {
        self.k3s_config.iter_mut()
    }
}

impl Inputs {
    pub(crate) fn new(settings: &Settings, environment: Environment) -> Self {
        let Settings { labels, taints, kubelet_args, kubelet_config, k3s_config, .. } = settings.clone();
        let (cluster_dns, cluster_domain) = (settings.cluster_dns.clone(), settings.cluster_domain.clone());
        let settings = FileSettings {
            labels,
            taints,
            kubelet_args,
            kubelet_config,
            k3s_config,
            cluster_dns,
            cluster_domain,
        };
        Self { settings, environment }
    }

    pub(crate) fn to_settings(&self) -> Settings {
        let FileSettings { labels, taints, kubelet_args, kubelet_config, k3s_config, .. } =
            self.settings.clone();
        let FileSettings { cluster_dns, cluster_domain, .. } = self.settings.clone();
        let rest = Settings { cluster_dns, cluster_domain, ..Settings::default() };
        Settings { labels, taints, kubelet_args, kubelet_config, k3s_config, ..rest }
    }
}
