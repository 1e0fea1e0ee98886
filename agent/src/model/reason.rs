//! The closed list of reasons, and the exit codes that they lead to.

use serde::{Deserialize, Serialize};

/// The agent's exit codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Retrying may help.
    NotReached = 1,
    Usage = 2,
    /// Refused for safety.
    Refused = 3,
    /// Only with `--exit-code`: something is pending or failing.
    Pending = 4,
}

/// How a node stands. `docs/reasons.md` explains each one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
pub enum Reason {
    Ready,
    Joining,
    WaitingForCni,
    WaitingForCloudController,
    NotReady,
    RoleDrift,
    NameChanged,
    InvalidConfig,
    WaitingForConfig,
    WaitingForHost,
    HostNotReady,
    RuntimeUnavailable,
    ClockSkew,
    ServerUnreachable,
    CaMismatch,
    CertificateNameMismatch,
    TokenRejected,
    CredentialsRejected,
    CsrPending,
    WaitingForPredecessor,
    NameConflict,
    KubeletFailed,
    NodeDeleted,
    Left,
    MemberOfOtherCluster,
    HoldsDatastore,
    ResetRequired,
    ResetBlocked,
    NodePasswordRejected,
    CertificateKeyExpired,
    CertificateKeyRejected,
    EtcdMemberStale,
    ControlPlaneFailed,
    RoleMissing,
    AddressLost,
    ServingCertificatePending,
    BalancerFailed,
    RepairFailed,
    StatusStale,
    Paused,
    WaitingForConditions,
    PodsCannotStart,
    WaitingForApproval,
    IdentityUnavailable,
    Retired,
}

impl Reason {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The exit code of a command that ends for this reason, short of its goal.
    pub fn exit(self) -> Exit {
        match self {
            Self::InvalidConfig | Self::CertificateKeyRejected => Exit::Usage,
            Self::CaMismatch
            | Self::CertificateNameMismatch
            | Self::MemberOfOtherCluster
            | Self::HoldsDatastore
            | Self::Retired
            | Self::ResetRequired => Exit::Refused,
            _ => Exit::NotReached,
        }
    }

    /// Whether this is a usual stage of a node's life, and no fault.
    pub fn is_normal(self) -> bool {
        matches!(
            self,
            Self::Ready
                | Self::Joining
                | Self::WaitingForCni
                | Self::WaitingForCloudController
                | Self::Left
                | Self::Paused
                | Self::WaitingForConditions
        )
    }
}
