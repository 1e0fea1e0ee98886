//! The parts of a Node and of its Lease that the agent acts on.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use itertools::Itertools;

use super::{Claim, Taint};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    pub internal_addresses: Vec<IpAddr>,
    pub system_uuid: String,
    pub boot_id: String,
    pub kubelet_version: String,
    pub ready: bool,
    /// The Ready condition's message.
    pub ready_message: String,
    /// When a kubelet last posted that condition, in Unix seconds by its own clock.
    pub heartbeat: u64,
}

impl Node {
    /// The annotation that marks a cordon as Muster's, and says what it is for.
    pub(crate) const CORDON: &str = "muster.dev/cordon";
    /// The annotation that lists the taints which the Node got from a role.
    pub(crate) const TAINTS: &str = "muster.dev/taints";
    /// The taint that a cloud controller lifts once it has initialised the Node.
    pub(crate) const CLOUD_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

    pub(crate) fn has_own_cordon(&self) -> bool {
        self.annotations.contains_key(Self::CORDON)
    }

    pub fn is_control_plane(&self) -> bool {
        let has = |role: &str| self.labels.contains_key(&format!("node-role.kubernetes.io/{role}"));
        has("control-plane") || has("master")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    pub resource_version: String,
    pub renew_time: Option<String>,
    pub claim: Option<Claim>,
}

impl Lease {
    /// Since the Unix epoch, by the kubelet's own clock.
    pub(crate) fn renewed(&self) -> Option<Duration> {
        since_epoch(self.renew_time.as_deref()?)
    }
}

/// Reads one of the API's times.
pub(crate) fn since_epoch(time: &str) -> Option<Duration> {
    humantime::parse_rfc3339(time).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

/// Changes to a Node's metadata. `None` removes a key.
#[derive(Clone, Debug, Default, derive_more::Display, PartialEq, Eq, serde::Serialize)]
#[display("{}", labels.iter().chain(annotations).map(as_in_kubectl).format(" "))]
pub struct NodePatch {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
}

fn as_in_kubectl((key, value): (&String, &Option<String>)) -> String {
    value.as_ref().map_or_else(|| format!("{key}-"), |value| format!("{key}={value}"))
}

/// The 34 of `v1.34.3`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split_once("v1.")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
