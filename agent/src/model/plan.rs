//! What to do about the facts.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use super::{Claim, Endpoint, NodePatch, Problem, Record};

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
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    SaveRecord(Box<Record>),
    StopKubelet,
    /// Starts or restarts it.
    StartKubelet,
    /// Restarts it after a random wait, since many Nodes may have been deleted at once.
    RestartKubelet,
    /// Completes what the record says was begun.
    Finish,
    /// Wins the name, then repairs.
    Join {
        claim: Claim,
        repair: Repair,
    },
    RestoreClaim(Claim),
    PatchNode(NodePatch),
    RememberControlPlanes,
    ChangeServer(Endpoint),
    ChangeAddress(IpAddr),
    StartBalancer,
    /// Points the kubelet at the local balancer, with these endpoints behind it.
    UseBalancer(Vec<Endpoint>),
    /// Makes the joined node a control-plane node.
    JoinControlPlane,
    RemoveEtcdMember(String),
    /// For this name. The key stays in memory.
    RequestCertificate(String),
    /// Gives a kubelet that does not work the files that the settings and the cluster describe now.
    RewriteFiles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repair {
    /// New CA and credentials; nothing else changes.
    Credentials,
    /// The kubelet's config and flags too; pods and volumes stay.
    AllFiles,
    /// A reset, then all files.
    Reset,
    /// The same as `Credentials`, under a kubelet that works and goes on running.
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
}

impl From<Problem> for Outcome {
    fn from(why: Problem) -> Self {
        Self {
            registered: false,
            ready: false,
            schedulable: false,
            why,
            dissent: None,
            kubelet_works: false,
            taints: Vec::new(),
            recheck: None,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SaveRecord(_) => f.write_str("update the record"),
            Self::StopKubelet => f.write_str("stop the kubelet"),
            Self::StartKubelet => f.write_str("start the kubelet"),
            Self::RestartKubelet => f.write_str("restart the kubelet, so that it registers again"),
            Self::Finish => f.write_str("finish the reset or join that was begun"),
            Self::Join { repair, .. } => write!(f, "claim the name, {repair}"),
            Self::RestoreClaim(_) => f.write_str("mark the node's Lease as this machine's"),
            Self::PatchNode(patch) => {
                let changes = patch.labels.iter().chain(&patch.annotations).map(|(key, value)| match value {
                    Some(value) => format!("{key}={value}"),
                    None => format!("{key}-"),
                });
                write!(f, "update the Node: {}", changes.collect::<Vec<_>>().join(" "))
            }
            Self::RememberControlPlanes => f.write_str("remember the control plane's addresses"),
            Self::StartBalancer => f.write_str("start the local balancer"),
            Self::UseBalancer(_) => f.write_str("point the kubelet at the local balancer"),
            Self::JoinControlPlane => f.write_str("run kubeadm, to make this a control-plane node"),
            Self::RemoveEtcdMember(_) => f.write_str("remove this host's old etcd member"),
            Self::RequestCertificate(name) => write!(f, "get a certificate for {name}"),
            Self::RewriteFiles => f.write_str("write the kubelet's files anew, and start it"),
            Self::ChangeServer(server) => write!(f, "point the kubelet at {server}"),
            Self::ChangeAddress(address) => write!(f, "give the kubelet the host's new address {address}"),
        }
    }
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Credentials => "replace the credentials (pods and volumes stay) and restart the kubelet",
            Self::CredentialFiles => "replace the credentials on disk (the kubelet goes on running)",
            Self::AllFiles => "write the kubelet's files and start it",
            Self::Reset => "reset the node, write the kubelet's files and start it",
        })
    }
}
