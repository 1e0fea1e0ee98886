//! What other parts need to know of the state disk.

use std::io;

use super::Host;
use crate::model::{Datastore, Phase};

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

    /// Whether a disk that was mounted now would hide a node's state. What cannot be read counts as such.
    pub(crate) fn holds_a_node(&self) -> bool {
        self.datastore() != Datastore::Absent
            || CREDENTIALS.iter().any(|path| self.exists(path).unwrap_or(true))
            || self.record().map_or(true, |record| record.is_some_and(|record| record.phase() != Phase::Left))
    }
}
