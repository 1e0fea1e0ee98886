//! All that a node's files are rendered from.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Automatic, Endpoint, Mirrors, NodeAddress, NodePatch, Patch, Proxy, Settings, Taint};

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
    #[serde(skip_serializing_if = "Mirrors::is_empty")]
    registry_mirrors: Mirrors,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Proxy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    kubelet_patches: Vec<Patch>,
}

/// What the machine and the cluster add.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Environment {
    /// A node that Muster adopted has neither a name nor an address from it.
    pub name: Option<String>,
    pub address: Option<NodeAddress>,
    /// Of the other family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_address: Option<IpAddr>,
    /// Set if the kubelet is told neither address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub automatic_address: Option<Automatic>,
    /// The distribution's own pod network must be told the address's interface.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub names_interface: bool,
    /// Set only to point the kubelet there. Otherwise its server stays as it is.
    #[serde(skip)]
    pub server: Option<Endpoint>,
    pub runtime_socket: Option<PathBuf>,
    pub cgroup_driver: Option<String>,
    pub kubelet_minor: Option<u32>,
    pub has_systemd_resolved: bool,
    /// The kubelet config that the cluster gives its nodes.
    pub published_config: Map<String, Value>,
    /// Where containerd looks for registries' hosts, if that is not the usual place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror_directory: Option<PathBuf>,
    /// The cluster's own hosts and networks, which no proxy may stand before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub direct_hosts: Vec<String>,
}

impl Environment {
    /// The value of the kubelet's `--node-ip`.
    pub fn node_ip(&self) -> Option<String> {
        match self.automatic_address {
            Some(Automatic::Any) => None,
            Some(wildcard) => Some(wildcard.to_string()),
            None => {
                let first = self.address.as_ref()?.ip;
                Some(
                    self.second_address
                        .map_or_else(|| first.to_string(), |second| format!("{first},{second}")),
                )
            }
        }
    }

    pub fn runtime_url(&self) -> Option<String> {
        self.runtime_socket.as_ref().map(|socket| format!("unix://{}", socket.display()))
    }
}

impl FileSettings {
    /// Labels and taints in files count only when a Node is made.
    pub fn without_registration(self) -> Self {
        Self { labels: BTreeMap::new(), taints: Vec::new(), ..self }
    }

    /// Follows a patch to the Node's labels. `given` has their values with the placeholders still in them.
    pub fn relabel(&mut self, patch: &NodePatch, given: &BTreeMap<String, String>) {
        self.labels.retain(|key, _| !patch.labels.contains_key(key));
        self.labels.extend(given.clone().into_iter().filter(|(key, _)| patch.labels.contains_key(key)));
    }

    /// Whether they say nothing about a kubelet that has registered.
    pub fn is_blank(&self) -> bool {
        self.clone().without_registration() == Self::default()
    }
    /// With the secrets of `other`, in place of the hashes that a record has.
    pub fn with_secrets_of(mut self, other: Self, is_secret: fn(&str) -> bool) -> Self {
        self.k3s_config.retain(|key, _| !is_secret(key));
        self.k3s_config.extend(other.k3s_config.into_iter().filter(|(key, _)| is_secret(key)));
        if self.proxy_hashes().next().is_some() {
            self.proxy = other.proxy;
        }
        self
    }

    /// Those that stand for a URL with a password.
    pub fn proxy_hashes(&self) -> impl Iterator<Item = &String> {
        let urls = self.proxy.iter().flat_map(|proxy| proxy.http.iter().chain(&proxy.https));
        urls.filter(|url| !url.contains("://"))
    }

    /// The keys that go to the distribution as they are, some of which hold secrets.
    pub fn passed_through(&mut self) -> impl Iterator<Item = (&String, &mut Value)> {
        self.k3s_config.iter_mut()
    }
}

impl Settings {
    /// Drops the keys that are passed through and have these values.
    pub(crate) fn leave_out(&mut self, keys: &Map<String, Value>) {
        self.k3s_config.retain(|key, value| keys.get(key) != Some(value));
    }
}

impl Inputs {
    pub(crate) fn new(settings: &Settings, environment: Environment) -> Self {
        let settings = settings.clone();
        let settings = FileSettings {
            labels: settings.labels,
            taints: settings.taints,
            kubelet_args: settings.kubelet_args,
            kubelet_config: settings.kubelet_config,
            k3s_config: settings.k3s_config,
            cluster_dns: settings.cluster_dns,
            cluster_domain: settings.cluster_domain,
            registry_mirrors: settings.registry_mirrors,
            proxy: settings.proxy,
            kubelet_patches: settings.kubelet_patches,
        };
        Self { settings, environment }
    }

    pub(crate) fn to_settings(&self) -> Settings {
        let own = self.settings.clone();
        Settings {
            labels: own.labels,
            taints: own.taints,
            kubelet_args: own.kubelet_args,
            kubelet_config: own.kubelet_config,
            k3s_config: own.k3s_config,
            cluster_dns: own.cluster_dns,
            cluster_domain: own.cluster_domain,
            registry_mirrors: own.registry_mirrors,
            proxy: own.proxy,
            kubelet_patches: own.kubelet_patches,
            ..Settings::default()
        }
    }

    /// A short name for the settings and the cluster's config, the same on every node that has them.
    pub(crate) fn revision(&self) -> String {
        let named = json!([self.settings.clone().without_registration(), self.environment.published_config]);
        hex::encode(&digest(&SHA256, named.to_string().as_bytes()).as_ref()[..4])
    }
}

/// Arguments as a map. The values of a repeated one are joined.
pub(crate) fn by_flag_name(arguments: impl Iterator<Item = String>) -> Value {
    let mut flags = Map::new();
    for argument in arguments {
        let (name, value) =
            argument.trim_start_matches('-').split_once(['=', ' ']).unwrap_or((&argument, "true"));
        let earlier = flags.get(name).and_then(Value::as_str).map(|earlier| format!("{earlier},"));
        flags.insert(name.to_owned(), (earlier.unwrap_or_default() + value).into());
    }
    flags.into()
}
