//! The merged and validated settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use smart_default::SmartDefault;
use url::Url;

use super::{
    CaBundle, Endpoint, Introduction, Mirrors, Need, NodeIp, Patch, Pin, Problem, Proxy, Reason, Secret,
    Session, Trust,
};

#[derive(Clone, Debug, SmartDefault)]
pub struct Settings {
    /// Set while a source is broken or awaited. The other fields may then lack values, so they
    /// justify no change to the node.
    pub incomplete: Option<Problem>,
    /// Only a configured one, or one that the token's form gives away; otherwise it is detected.
    pub distribution: Option<Distribution>,
    pub node_type: NodeType,
    /// Configured, or else discovered. In order of preference.
    pub servers: Vec<Endpoint>,
    pub trust: Trust,
    pub token: Token,
    /// Only a configured name; without one, the record or the hostname gives it.
    pub node_name: Option<String>,
    pub node_ip: Option<NodeIp>,
    pub role: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    /// Each `name=value` or `name`, with no leading dashes, blanks, quotes, `$` or backslashes.
    pub kubelet_args: Vec<String>,
    pub kubelet_config: Map<String, Value>,
    pub wait_for_files: Vec<PathBuf>,
    /// The runtime's socket; detected when absent.
    pub runtime_socket: Option<PathBuf>,
    pub reset: ResetPolicy,
    /// `None` is never.
    #[default(Some(Duration::from_secs(300)))]
    pub take_name_after: Option<Duration>,
    /// Names of host checks whose failure does not hold up a join.
    pub ignore_checks: Vec<String>,
    pub status_listen: Option<SocketAddr>,
    pub report: Option<ReportTarget>,
    /// Keys for k3s or RKE2, passed through. `agent-token` and others in it are secrets.
    pub k3s_config: Map<String, Value>,
    pub node_password_seed: Option<Secret>,
    /// For Talos, whose clusters publish no kubelet config. Empty and `None` mean its defaults.
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: Option<String>,
    /// When absent, on for Talos and off for others.
    pub local_balancer: Option<bool>,
    /// 64 hex digits.
    pub certificate_key: Option<Secret>,
    pub replace_etcd_member: bool,
    /// Of this node's own API server. When absent, kubeadm's usual one.
    pub api_port: Option<u16>,
    /// When absent, on.
    pub control_plane_taint: Option<bool>,
    #[default(Duration::from_secs(300))]
    pub remove_labels_after: Duration,
    pub origins: Origins,
    /// What is wrong with the settings, and does not keep them from being used.
    pub warnings: Vec<String>,
    /// The most that the service does by itself for a pending setting. `None` is never.
    pub apply_changes: Option<Need>,
    #[default(Duration::from_secs(600))]
    pub drain_timeout: Duration,
    /// Where the service asks for its turn to apply.
    pub rollout: Option<ReportTarget>,
    pub ready_when: ReadyWhen,
    pub registry_mirrors: Mirrors,
    pub proxy: Option<Proxy>,
    /// What is wrong with `kubelet_config` and `kubelet_args`. It bears only on writing them.
    pub kubelet_findings: Vec<Finding>,
    /// The kubelet gets one of `servers`, whichever endpoint the cluster advertises.
    pub keeps_server: bool,
    /// A directory in kubeadm's form.
    pub patches: Option<PathBuf>,
    /// Those in it that are for the kubelet's config, in order.
    pub kubelet_patches: Vec<Patch>,
    pub local_balancer_port: Option<u16>,
    /// Of this node's own API server. When absent, the node's.
    pub api_address: Option<IpAddr>,
    pub renew_certificates: bool,
    /// Where a machine that has proved its identity gets its certificate.
    pub certificate_service: Option<ReportTarget>,
    pub retired: Option<super::Retirement>,
    /// The proof that the config service took, even if it then gave no document.
    pub session: Option<Session>,
    pub set_hostname: bool,
    pub state_disk: Option<super::StateDisk>,
}

impl Settings {
    /// The service that stands in for a token, where there is none.
    pub(crate) fn tokenless_issuer(&self) -> Option<&ReportTarget> {
        self.certificate_service.as_ref().filter(|_| !matches!(self.token, Token::Given(_)))
    }
}

/// What must hold at each boot before new pods may come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadyWhen {
    pub files: Vec<PathBuf>,
    pub units: Vec<String>,
}

impl ReadyWhen {
    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.units.is_empty()
    }
}

/// Something amiss in a kubelet's field or flag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub message: String,
    /// The kubelet would exit on it.
    pub is_fatal: bool,
    /// The minor versions for which it is right all the same.
    pub unless: Option<RangeInclusive<u32>>,
}

impl Finding {
    pub(crate) fn applies_to(&self, minor: Option<u32>) -> bool {
        self.unless.as_ref().is_none_or(|known| minor.is_some_and(|minor| !known.contains(&minor)))
    }

    /// Those that would end a kubelet of this version, as one problem.
    pub(crate) fn fatal<'a>(all: impl IntoIterator<Item = &'a Self>, minor: Option<u32>) -> Option<Problem> {
        let fatal = all.into_iter().filter(|finding| finding.is_fatal && finding.applies_to(minor));
        let lines: Vec<_> = fatal.map(|finding| finding.message.as_str()).take(40).collect();
        (!lines.is_empty())
            .then(|| Problem::new(Reason::InvalidConfig, lines.join("\n"), "fix the settings named here"))
    }
}

/// Where the settings came from. A source is a file's path, [`Origins::FETCHED`], or a flag or variable.
#[derive(Clone, Debug, Default)]
pub struct Origins {
    /// The source of each key, and of each label as `labels.KEY`.
    pub keys: BTreeMap<String, String>,
    /// The sources that hold any setting at all.
    pub sources: BTreeSet<String>,
    /// The roles that any source defines.
    pub roles: BTreeSet<String>,
    /// `node-name` holds a placeholder, so it is one for any machine and not a row's.
    pub is_name_a_pattern: bool,
}

impl Origins {
    pub const FETCHED: &str = "config-url";
    pub(crate) const POSITIONAL: &str = "the server address";

    pub fn of(&self, key: &str) -> Option<&str> {
        self.keys.get(key).map(String::as_str)
    }

    pub fn of_label(&self, key: &str) -> Option<&str> {
        self.of(&format!("labels.{key}"))
    }

    /// Whether a flag or a variable gives any setting. Only this process has those.
    pub(crate) fn has_flags(&self) -> bool {
        let starts = ["--", "MUSTER_", Self::POSITIONAL];
        self.sources.iter().any(|source| starts.iter().any(|start| source.starts_with(start)))
    }

    /// The sources that outlast this process.
    pub(crate) fn lasting(&self) -> BTreeSet<String> {
        self.sources.iter().filter(|source| Self::default().is_gone(source)).cloned().collect()
    }

    /// Whether this is a file or document that is absent or empty now.
    pub fn is_gone(&self, source: &str) -> bool {
        (source.starts_with('/') || source == Self::FETCHED) && !self.sources.contains(source)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Distribution {
    #[default]
    Kubeadm,
    Talos,
    K3s,
    Rke2,
}

impl Distribution {
    /// k3s or RKE2.
    pub fn is_rancher(self) -> bool {
        matches!(self, Self::K3s | Self::Rke2)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeType {
    #[default]
    Worker,
    ControlPlane,
}

/// A joined node needs no token, so a token file that is absent or empty is no error by itself.
#[derive(Clone, Debug, Default)]
pub enum Token {
    #[default]
    Unset,
    Awaited(PathBuf),
    Given(Secret),
}

/// Where the status is posted, and how both sides prove who they are.
#[derive(Clone, Debug)]
pub struct ReportTarget {
    pub url: Url,
    /// Those of the config server.
    pub pins: Vec<Pin>,
    pub ca: Option<CaBundle>,
    pub key: Option<Secret>,
    /// The URL has the host and port of `config-url`.
    pub is_config_server: bool,
    pub introduction: Introduction,
    /// Only for the config server, if it asked for a proof.
    pub session: Option<Session>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ResetPolicy {
    /// Reset state that no cluster accepts.
    #[default]
    Auto,
    /// Also leave a working cluster for the one that the settings name.
    Always,
    Never,
}

/// A taint, in the API's own form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })]
pub struct Taint {
    pub key: String,
    #[serde(default)]
    pub value: String,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}
