//! What other parts need to know of the state disk.

use std::io;

use serde_json::{Value, json};

use super::Host;
use crate::model::{Datastore, Phase, StateDisk};

/// On the root, and beside the directories that the disk covers.
const REMEMBERED: &str = "/var/lib/muster-disk.json";
const NOTE: &str = "/run/muster/state-disk";
const CREDENTIALS: [&str; 3] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
];

#[derive(Clone, Copy, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum DiskState {
    Awaited,
    Mounted,
}

impl Host {
    /// In this boot.
    pub(crate) fn disk_state(&self) -> Option<DiskState> {
        self.read_value(NOTE)?.parse().ok()
    }

    pub(crate) fn note_disk_state(&self, state: DiskState) -> io::Result<()> {
        self.write(NOTE, format!("{state}\n"), 0o644)
    }

    /// The setting that a disk was last mounted by. A lost or broken config must not part a node from its state.
    pub(crate) fn remembered_disk(&self) -> Option<StateDisk> {
        let stored: Value = serde_json::from_str(&self.read_value(REMEMBERED)?).ok()?;
        stored["state_disk"].as_str()?.parse().ok()
    }

    pub(crate) fn remember_disk(&self, disk: &StateDisk) -> io::Result<()> {
        self.write(REMEMBERED, json!({"version": 1, "state_disk": disk.to_string()}).to_string(), 0o644)
    }

    /// Whether a disk that was mounted now would hide a node's state. What cannot be read counts as such.
    pub(crate) fn holds_a_node(&self) -> bool {
        self.datastore() != Datastore::Absent
            || CREDENTIALS.iter().any(|path| self.exists(path).unwrap_or(true))
            || self.record().map_or(true, |record| record.is_some_and(|record| record.phase() != Phase::Left))
    }
}
