//! What to do about the facts.

use std::net::IpAddr;
use std::time::Duration;

use derive_more::Display;

use super::{ChangeStep, Claim, Endpoint, NodePatch, Pod, Problem, Progress, Record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub then: Then,
    /// The row of the table in `docs/repairs.md` that gave it.
    pub row: Option<u8>,
}

impl Plan {
    /// Unless a later row, to which this one has handed over, gave it.
    pub(crate) fn in_row(self, row: u8) -> Self {
        Self { row: self.row.or(Some(row)), ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "only one exists at a time")]
pub enum Then {
    /// Add this to the facts, and decide again.
    Ask(Question),
    /// The steps have changed the facts: start a new pass at once.
    Again,
    Report(Outcome),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// Whether the cluster accepts the kubelet's credentials.
    Standing,
    Cluster,
    /// What the cluster holds under this name, seen with the certificate for it.
    Name(String),
    Pods,
    /// What the node's files would be rendered from now.
    Inputs,
    /// How a working node differs from its settings.
    Drift,
    /// The step before has answered it.
    Slot,
    Workloads,
}

#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum Step {
    #[display("update the record")]
    SaveRecord(Box<Record>),
    #[display("stop the kubelet")]
    StopKubelet,
    /// Or restart it.
    #[display("start the kubelet")]
    StartKubelet,
    /// After a random wait, since many Nodes may have been deleted at once.
    #[display("restart the kubelet, so that it registers again")]
    RestartKubelet,
    #[display("finish the reset or join that was begun")]
    Finish,
    #[display("claim the name, {repair}")]
    Join { claim: Claim, repair: Repair },
    #[display("mark the node's Lease as this machine's")]
    RestoreClaim(Claim),
    #[display("update the Node: {_0}")]
    PatchNode(NodePatch),
    #[display("remember the control plane's addresses")]
    RememberControlPlanes,
    #[display("point the kubelet at {_0}")]
    ChangeServer(Endpoint),
    #[display("give the kubelet the host's new address {_0}")]
    ChangeAddress(IpAddr),
    #[display("start the local balancer")]
    StartBalancer,
    /// With these endpoints behind it.
    #[display("point the kubelet at the local balancer")]
    UseBalancer(Vec<Endpoint>),
    #[display("run kubeadm, to make this a control-plane node")]
    JoinControlPlane,
    #[display("remove this host's old etcd member")]
    RemoveEtcdMember(String),
    /// The key stays in memory.
    #[display("get a certificate for {_0}")]
    RequestCertificate(String),
    /// For a kubelet that does not work.
    #[display("write the kubelet's files anew, and start it")]
    RewriteFiles,
    #[display("put back the settings that the kubelet last worked with, and start it")]
    RestoreFiles,
    #[display("{_0}")]
    Change(ChangeStep),
    #[display("ask the config service for a turn to change")]
    RequestSlot,
    #[display("evict {} pods", _0.len())]
    Evict(Vec<Pod>),
    /// With what it is for.
    #[display("cordon the Node")]
    Cordon(&'static str),
    #[display("lift Muster's cordon")]
    Uncordon,
    #[display("delete the pod network's bridge")]
    DeleteBridge,
    #[display("put the cluster's new CA hash in the token file")]
    RepinToken,
    #[display("put back the config that the unit starts with")]
    RestoreStartConfig,
    #[display("restart the unit, so that it renews its certificates")]
    RenewCertificates,
    #[display("leave the cluster, clear the node's state and erase its keys")]
    Retire,
    #[display("call the host {_0}")]
    SetHostname(String),
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub enum Repair {
    #[display("replace the credentials (pods and volumes stay) and restart the kubelet")]
    Credentials,
    /// Pods and volumes stay.
    #[display("write the kubelet's files and start it")]
    AllFiles,
    #[display("reset the node, write the kubelet's files and start it")]
    Reset,
    #[display("replace the credentials on disk (the kubelet goes on running)")]
    CredentialFiles,
}

/// How the node stands at the end of a pass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub registered: bool,
    pub ready: bool,
    pub schedulable: bool,
    pub why: Problem,
    /// A conflict with the settings: the node works, but is not, or may not be, the one that they describe.
    pub dissent: Option<Problem>,
    /// The kubelet process that runs now has reported to the cluster.
    pub kubelet_works: bool,
    /// The Node's taints.
    pub taints: Vec<String>,
    /// The outcome may change after this long, with no news to tell of it.
    pub recheck: Option<Duration>,
    pub change: Option<Progress>,
}

impl Outcome {
    pub(crate) fn recheck_in(self, wait: Duration) -> Self {
        Self { recheck: Some(self.recheck.map_or(wait, |sooner| sooner.min(wait))), ..self }
    }
}

impl From<Problem> for Outcome {
    fn from(why: Problem) -> Self {
        let (registered, ready, schedulable, kubelet_works, dissent, taints, recheck, change) =
            Default::default();
        Self { registered, ready, schedulable, why, dissent, kubelet_works, taints, recheck, change }
    }
}
