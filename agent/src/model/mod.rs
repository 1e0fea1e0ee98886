//! The values that the other modules exchange. Nothing here does I/O.

pub mod balancer;
mod endpoint;
mod facts;
mod files;
mod identity;
mod introduction;
mod k3s_token;
mod node;
mod plan;
mod problem;
mod reason;
mod record;
mod secret;
mod settings;
mod status;
mod trust;
pub mod yaml;

pub use endpoint::{BALANCER_PORT, Endpoint};
pub use facts::{
    Cluster, Credentials, Datastore, Facts, Kubelet, LocalState, Machine, NameFacts, Pods, Registration,
    Request, StaleMember, Standing,
};
pub use files::{FileChange, Mounts, StateDirectory};
pub use identity::{Claim, Identity, Likeness};
pub use introduction::Introduction;
pub use k3s_token::{K3sToken, K10Hash};
pub(crate) use node::since_epoch;
pub use node::{Lease, Node, NodePatch, minor_version};
pub use plan::{Outcome, Plan, Question, Repair, Step, Then};
pub use problem::{Problem, plain_text};
pub use reason::{Exit, Reason};
pub use record::{Assignment, Begun, Pace, Record, Sighting};
pub use secret::{Secret, is_bootstrap_token};
pub use settings::{
    Distribution, NodeAddress, NodeIp, NodeType, Origins, ReportTarget, ResetPolicy, Settings, Taint,
    TaintEffect, Token,
};
pub use status::{Goal, Status};
pub use trust::{CaBundle, Pin, Trust};
