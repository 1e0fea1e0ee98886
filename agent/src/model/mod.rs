//! The values that the other modules exchange. Nothing here does I/O.

mod address;
pub mod balancer;
pub mod boot_image;
mod change;
mod deprecated;
mod endpoint;
mod facts;
mod files;
mod history;
mod identity;
mod inputs;
mod introduction;
mod k3s_token;
mod life_cycle;
mod node;
mod patch;
mod plan;
mod pod;
mod problem;
mod proof;
mod quirks;
mod reason;
mod record;
mod runtime;
mod secret;
mod settings;
mod state_disk;
mod status;
mod trust;
pub(crate) mod versions;
pub mod yaml;

pub(crate) use address::Family;
pub use address::{Automatic, NodeAddress, NodeIp};
pub(crate) use change::SlotRequest;
pub use change::{
    ApplyRequest, Change, ChangeState, ChangeStep, Drift, FailedChange, Need, Pending, Progress, SlotAnswer,
    Stage,
};
pub use deprecated::*;
pub(crate) use endpoint::{API_PORT, RKE2_SUPERVISOR_PORT};
pub use endpoint::{BALANCER_PORT, Endpoint};
pub use facts::{
    Access, Cluster, Credentials, Datastore, Facts, Kubelet, LocalState, Machine, NameFacts, Pause, Pods,
    Registration, Request, StaleBridge, StaleMember,
};
pub use files::{FileChange, Mounts, StateDirectory};
pub(crate) use history::{Entry, History, timestamp};
pub use identity::{Claim, Identity, Likeness};
pub use inputs::Inputs;
pub(crate) use inputs::{Environment, by_flag_name};
pub use introduction::Introduction;
pub use k3s_token::{K3sToken, K10Hash};
pub(crate) use life_cycle::Phase;
pub(crate) use node::since_epoch;
pub use node::{Lease, Node, NodePatch, minor_version};
pub use patch::{Patch, PatchKind};
pub use plan::{Outcome, Plan, Question, Repair, Step, Then};
pub use pod::{Pod, Requirement};
pub(crate) use problem::Result;
pub use problem::{Problem, plain_text};
pub use proof::{Binary, Challenge, Covered, Fingerprint, KeyKind, PublicKey, Retirement, Session};
pub(crate) use proof::{Denial, SigningAnswer, SigningRequest};
pub(crate) use quirks::{Balancing, Quirks};
pub use reason::{Exit, Reason};
pub(crate) use record::doubled;
pub use record::{Assignment, Begun, LastSeen, Record, RepairBackoff};
pub use runtime::{Mirrors, Proxy};
pub use secret::{Secret, is_bootstrap_token};
pub use settings::{
    Distribution, Finding, NodeType, Origins, ReadyWhen, ReportTarget, ResetPolicy, Settings, Taint,
    TaintEffect, Token,
};
pub use state_disk::StateDisk;
pub use status::{Details, Goal, LastFailure, Status};
pub use trust::{CaBundle, Pin, Trust};
