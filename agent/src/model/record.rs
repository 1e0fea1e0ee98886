//! What the agent remembers across boots.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CaBundle, Distribution, Endpoint, Identity, NodeType};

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
    /// The kubelet uses a stand-in for the cluster's own endpoint, until that answers again.
    pub detour: bool,
    /// The endpoints behind the local balancer, if the kubelet goes through it.
    pub balancer: Vec<Endpoint>,
    pub last_seen: Option<Sighting>,
    pub begun: Option<Begun>,
    pub left: bool,
    /// The credentials on disk name a node that another machine is.
    pub outclaimed: bool,
    pub kubelet_restarts: Pace,
    pub repairs: Pace,
}

/// Our Node as it last looked, kept only while its deletion would mean "stay out".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Sighting {
    pub boot_id: Option<String>,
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
}

impl Begun {
    /// Whether the old credentials may still be in place.
    pub fn replaces_credentials(self) -> bool {
        self.reset || self.install || !self.control_plane
    }
}

/// The backoff of one kind of repair. It lives in the record, so a restart does not clear it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    pub count: u32,
    /// The latest one, in Unix seconds.
    pub at: u64,
}

impl Pace {
    const FIRST_WAIT: u64 = 3;
    const LONGEST_WAIT: u64 = 300;
    const FORGOTTEN_AFTER: u64 = 900;

    /// How long the next repair must still wait. A clock that went back holds nothing up.
    pub fn wait(self, now: u64) -> Option<Duration> {
        let wait = (Self::FIRST_WAIT << self.count.checked_sub(1)?.min(16)).min(Self::LONGEST_WAIT);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_slow_down_and_are_forgiven() {
        let (mut pace, mut now, mut waits) = (Pace::default(), 10_000, Vec::new());
        for _ in 0..10 {
            let wait = pace.wait(now).unwrap_or_default().as_secs();
            waits.push(wait);
            now += wait;
            pace = pace.after_one_more(now);
        }
        assert_eq!(waits, [0, 3, 6, 12, 24, 48, 96, 192, 300, 300]);
        assert_eq!(pace.wait(now - 1), None);
        assert_eq!(pace.after_one_more(now + 1000).count, 1);
    }
}
