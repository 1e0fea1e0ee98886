//! The one report that every channel carries.

use serde::{Deserialize, Serialize};

use super::{ChangeState, Outcome, Pending, Problem, Progress, Reason};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, smart_default::SmartDefault)]
pub struct Status {
    #[default(1)]
    pub version: u32,
    pub node: Option<String>,
    pub role: Option<String>,
    pub server: Option<String>,
    /// Our Node exists with this boot's id.
    pub registered: bool,
    pub ready: bool,
    /// Ready, not cordoned, and no blocking taint but its role's own.
    pub schedulable: bool,
    #[default(Reason::Joining)]
    pub reason: Reason,
    pub message: String,
    pub next: String,
    /// Passes that failed since the node was last registered, plus the current one.
    pub attempts: u32,
    /// The Node's taints, each as `key=value:Effect`.
    #[serde(default)]
    pub taints: Vec<String>,
    #[serde(flatten)]
    pub details: Details,
}

/// What whoever is on call needs besides. Times are in RFC 3339, by the node's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    /// When it came to have this reason.
    pub since: Option<String>,
    pub last_failure: Option<LastFailure>,
    /// How often it went from ready to a fault in the last 24 hours.
    pub flaps: u32,
    pub agent_version: Option<String>,
    pub kubelet_version: Option<String>,
    pub cordoned: bool,
    pub paused: bool,
    pub paused_until: Option<String>,
    /// Of the settings that it runs with.
    pub revision: Option<String>,
    pub pending: Vec<Pending>,
    pub change: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("{at} {reason}: {message}")]
pub struct LastFailure {
    pub at: String,
    pub reason: String,
    pub message: String,
}

impl Details {
    /// Each that has a value, under its heading. `pending` is left to the caller.
    pub(crate) fn rows(&self) -> Vec<(&'static str, String)> {
        let paused = self.paused_until.as_ref().map_or("yes".to_owned(), |until| format!("until {until}"));
        let rows = [
            ("since", self.since.clone()),
            ("last failure", self.last_failure.as_ref().map(ToString::to_string)),
            ("flaps", (self.flaps > 0).then(|| format!("{} in 24 h", self.flaps))),
            ("cordoned", self.cordoned.then(|| "yes".to_owned())),
            ("paused", self.paused.then_some(paused)),
            ("agent", self.agent_version.clone()),
            ("kubelet", self.kubelet_version.clone()),
            ("revision", self.revision.clone()),
            ("change", self.change.as_ref().map(ToString::to_string)),
        ];
        rows.into_iter().filter_map(|(heading, value)| Some((heading, value?))).collect()
    }

    pub(crate) fn change_state(&self) -> Option<ChangeState> {
        self.change.as_ref().map(|change| change.state)
    }

    pub(crate) fn is_changing(&self) -> bool {
        matches!(self.change_state(), Some(ChangeState::Draining | ChangeState::Applying))
    }
}

/// What a caller can wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Goal {
    /// The Node exists with this boot's id
    Registered,
    /// The Node is Ready, which takes a CNI
    Ready,
    /// Ready, not cordoned, and free of blocking taints but its role's own
    Schedulable,
}

impl Status {
    pub fn reaches(&self, goal: Goal) -> bool {
        match goal {
            Goal::Registered => self.registered,
            Goal::Ready => self.ready,
            Goal::Schedulable => self.schedulable,
        }
    }

    /// The first of the Node's taints that has one of these keys.
    pub(crate) fn taint_among(&self, keys: &[String]) -> Option<&String> {
        self.taints.iter().find(|taint| keys.iter().any(|key| taint.split(['=', ':']).next() == Some(key)))
    }

    pub(crate) fn not_ready(self, Problem { reason, message, next, .. }: Problem) -> Self {
        Self { ready: false, schedulable: false, reason, message, next, ..self }
    }

    /// What is left of it once it is too old to be believed.
    pub(crate) fn stale(self) -> Self {
        if !self.registered {
            return self;
        }
        let message = format!("the status is not being kept up; it last said {}", self.reason);
        let next =
            "see `systemctl status muster-agent`, and that /run has room; as root, `status` looks for itself";
        Self { registered: false, ..self.not_ready(Problem::new(Reason::StatusStale, message, next)) }
    }

    pub fn problem(&self) -> Problem {
        Problem::new(self.reason, &self.message, &self.next)
    }
}

impl From<Outcome> for Status {
    fn from(Outcome { registered, ready, schedulable, why, taints, .. }: Outcome) -> Self {
        Self { registered, ready, schedulable, taints, attempts: 1, ..Self::default().not_ready(why) }
    }
}
