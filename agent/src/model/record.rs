//! What the agent remembers across boots.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CaBundle, Change, Distribution, Endpoint, FailedChange, Identity, Inputs, NodeType, ReadyWhen};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Record {
    /// The machine that wrote the record.
    pub identity: Identity,
    pub distribution: Distribution,
    pub node_type: NodeType,
    pub claim_id: Option<String>,
    pub name: Option<String>,
    pub node_uid: Option<String>,
    pub ca: Option<CaBundle>,
    /// The address and the runtime that Muster gave the kubelet. An adopted node has neither.
    pub address: Option<IpAddr>,
    pub runtime_socket: Option<PathBuf>,
    /// The CNI configs from before the join. `None` if the join was not ours, so that all stay.
    pub cni_configs_before: Option<Vec<PathBuf>>,
    pub control_planes: Vec<Endpoint>,
    /// When they were last asked for, in Unix seconds.
    pub control_planes_at: u64,
    /// The kubelet uses a fallback server, until the cluster's own endpoint answers again.
    pub detour: bool,
    /// The endpoints behind the local balancer, if the kubelet goes through it.
    pub balancer: Vec<Endpoint>,
    pub last_seen: Option<LastSeen>,
    /// This and the next two store the node's phase.
    pub begun: Option<Begun>,
    pub left: bool,
    /// The credentials on disk name a node that another machine is.
    pub outclaimed: bool,
    pub kubelet_restarts: RepairBackoff,
    pub repairs: RepairBackoff,
    /// The time in our claim.
    pub claimed_at: Option<u64>,
    /// The kubelet's server, for the day when its kubeconfig is damaged.
    pub server: Option<Endpoint>,
    /// The pins of other clusters that answered while the node's own did.
    pub alive_beside: Vec<String>,
    /// The address before the node was moved, to which it returns.
    pub first_address: Option<IpAddr>,
    /// Set only where the node's own address is a /32 or a /128, as in some clouds: the other such
    /// addresses seen beside it. Elsewhere every such address counts as floating.
    pub floating_addresses: Option<Vec<IpAddr>>,
    pub assignment: Assignment,
    /// What the node's files were last rendered from, with a hash for each secret in `k3s-config`.
    pub applied: Option<Inputs>,
    /// The same, when the kubelet was last seen to work.
    pub working: Option<Inputs>,
    /// A person's flags went into `applied`, and the service may not have them.
    pub applied_by_hand: bool,
    /// The files and documents that held settings then.
    pub applied_sources: BTreeSet<String>,
    pub change: Option<Change>,
    pub failed_change: Option<FailedChange>,
    /// Kept for a boot at which the settings cannot be had yet.
    pub ready_when: ReadyWhen,
    /// The latest boot in which that has held.
    pub ready_at_boot: Option<String>,
    /// The node's address of the other family than `address`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_address: Option<IpAddr>,
    /// Of the local balancer, if not the usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balancer_port: Option<u16>,
    /// A person has let a server that was removed from its datastore join it anew.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_rejoin_datastore: bool,
}

impl Record {
    pub(crate) fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.address.into_iter().chain(self.second_address)
    }

    /// Whether a kubelet has worked since the join. An older agent noted only that it had registered,
    /// by asking for the control planes.
    pub(crate) fn has_worked(&self) -> bool {
        self.working.is_some() || (self.applied.is_none() && self.control_planes_at != 0)
    }

    /// The settings and the cluster's config that the kubelet last worked with, if its files have others.
    /// The rest, such as the address, stays as it is.
    pub(crate) fn last_working(&self) -> Option<Inputs> {
        let (applied, working) = (self.applied.as_ref()?, self.working.as_ref()?);
        let mut old = Inputs { settings: working.settings.clone(), ..applied.clone() };
        old.environment.published_config.clone_from(&working.environment.published_config);
        (old != *applied).then_some(old)
    }
}

/// What whole settings last gave this node, so that a loss can be told from a change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Assignment {
    /// The config service named the node.
    pub has_row: bool,
    pub role: Option<String>,
    /// The role was named, and not found by its `match`.
    pub role_named: bool,
    /// The source of each label.
    pub labels: BTreeMap<String, String>,
    /// It tells a new board under this disk from a clone, which gets a hostname of its own.
    pub hostname: Option<String>,
}

/// Our Node as it last looked, kept only while its deletion would mean "stay out".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LastSeen {
    pub boot_id: Option<String>,
    /// From here a watch replays the deletion, if the agent missed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

/// Work that must be finished before anything else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Begun {
    pub reset: bool,
    /// New files wait beside the record, to be put in place after any reset.
    pub install: bool,
    /// kubeadm has yet to make the joined node a control-plane node.
    pub control_plane: bool,
    /// The kubelet works on the credentials in its memory, and is not restarted for the new files.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_running: bool,
}

impl Begun {
    /// Whether the old credentials may still be in place.
    pub fn replaces_credentials(self) -> bool {
        self.reset || self.install || !self.control_plane
    }
}

/// The backoff of one kind of repair. It lives in the record, so a restart does not clear it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepairBackoff {
    pub count: u32,
    /// The latest one, in Unix seconds.
    pub at: u64,
}

impl RepairBackoff {
    const FORGOTTEN_AFTER: u64 = 900;

    /// How long the next repair must still wait. A clock that went back holds nothing up.
    pub fn wait(self, now: u64) -> Option<Duration> {
        let wait = doubled(Duration::from_secs(3), self.count.checked_sub(1)?).as_secs().min(300);
        let left = wait.checked_sub(now.checked_sub(self.at)?)?;
        (left > 0).then(|| Duration::from_secs(left))
    }

    /// How many there have been without a long rest.
    pub fn recent(self, now: u64) -> u32 {
        if now.abs_diff(self.at) < Self::FORGOTTEN_AFTER { self.count } else { 0 }
    }

    #[must_use]
    pub fn after_one_more(self, now: u64) -> Self {
        Self { count: self.recent(now).saturating_add(1), at: now }
    }
}

/// For a backoff whose state is a count that is kept, and not an iterator.
pub(crate) fn doubled(first: Duration, times: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_slow_down_and_are_forgiven() {
        let (mut backoff, mut now, mut waits) = (RepairBackoff::default(), 10_000, Vec::new());
        for _ in 0..10 {
            let wait = backoff.wait(now).unwrap_or_default().as_secs();
            waits.push(wait);
            now += wait;
            backoff = backoff.after_one_more(now);
        }
        assert_eq!(waits, [0, 3, 6, 12, 24, 48, 96, 192, 300, 300]);
        assert_eq!(backoff.wait(now - 1), None);
        assert_eq!(backoff.after_one_more(now + 1000).count, 1);
    }
}
