//! Changing the settings of a node that works: what differs, and how far the change has got.

use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Inputs, Problem};

/// What it takes to give a working node a setting, from the cheapest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Need {
    Restart,
    Drain,
    Rejoin,
}

/// A setting in which the node differs. Null is no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("{} (needs a {needs})", self.values())]
pub struct Pending {
    pub setting: String,
    pub current: Value,
    pub wanted: Value,
    pub needs: Need,
}

fn shown(value: &Value) -> String {
    if value.is_null() { "unset".to_owned() } else { value.to_string() }
}

impl Pending {
    pub(crate) fn values(&self) -> String {
        format!("{}: {} -> {}", self.setting, shown(&self.current), shown(&self.wanted))
    }

    /// With each text within a bound, and fit for a terminal.
    pub(crate) fn shortened(&self) -> Self {
        const LONGEST: usize = 200;
        let cut = |text: &str| {
            let text = super::plain_text(text).replace('\n', " ");
            if text.len() > LONGEST {
                format!("{}…", &text[..text.floor_char_boundary(LONGEST)])
            } else {
                text
            }
        };
        let value = |value: &Value| {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            if cut(&text) == text { value.clone() } else { cut(&text).into() }
        };
        Self {
            setting: cut(&self.setting),
            current: value(&self.current),
            wanted: value(&self.wanted),
            needs: self.needs,
        }
    }

    /// As the lines of a diff.
    pub(crate) fn diff(&self) -> impl Iterator<Item = String> {
        let sides =
            [('-', &self.current), ('+', &self.wanted)].into_iter().filter(|(_, value)| !value.is_null());
        let lines = sides.map(|(sign, value)| format!("{sign} {}: {value}", self.setting));
        [format!("# needs a {}", self.needs)].into_iter().chain(lines)
    }
}

/// How a working node differs from its settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drift {
    pub pending: Vec<Pending>,
    /// What its files would be rendered from, in the form in which the record keeps that.
    pub inputs: Inputs,
    /// For how long those have been the same.
    pub settled_for: Duration,
    /// This node's own wait, where nothing else keeps a fleet from changing at once.
    pub spread: Duration,
    /// The settings lack something that they had.
    pub takes_away: bool,
    /// The cluster's kubelet config is not the one that was applied.
    pub has_new_cluster_config: bool,
    /// Why pods would not outlive a restart, whatever the change.
    pub hazard: Option<String>,
    /// Why the change would fail.
    pub obstacle: Option<Problem>,
}

impl Drift {
    /// A change is made whole, so it needs the most that any part does.
    pub(crate) fn needs(&self) -> Option<Need> {
        let least = if self.hazard.is_some() { Need::Drain } else { Need::Restart };
        self.pending.iter().map(|pending| pending.needs.max(least)).max()
    }
}

/// `muster-agent apply`.
#[derive(Clone, Copy, Debug)]
pub struct ApplyRequest {
    pub may_drain: bool,
    /// In place of the settings' `drain-timeout`.
    pub drain_timeout: Option<Duration>,
    /// When it was given, in Unix seconds. It overrules only an earlier failure.
    pub at: u64,
}

/// A change that is under way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Change {
    pub stage: Stage,
    /// They become the record's `applied` once the kubelet has proved them.
    pub inputs: Inputs,
    /// When the stage is given up, in Unix seconds.
    pub until: u64,
    pub by_hand: bool,
    pub drains: bool,
    pub was_ready: bool,
    /// The pods that the kubelet had refused before.
    pub refused_pods: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Draining,
    /// The files may be part old and part new.
    Writing,
    /// The kubelet was restarted on the new files.
    Trying,
}

/// The revision that was last given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedChange {
    pub revision: String,
    pub cause: String,
    /// In Unix seconds.
    pub at: u64,
}

#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum ChangeStep {
    #[display("drain the node")]
    Drain,
    #[display("write the pending settings, and restart the kubelet")]
    Apply,
    #[display("keep the new settings")]
    Keep,
    /// With the cause, unless the change was only interrupted and may be tried again.
    #[display("put the last good config back, and restart the kubelet")]
    RollBack(Option<String>),
    /// The same where the files are the old ones.
    #[display("give the change up")]
    GiveUp(Option<String>),
}

/// How a change stands, as the status tells it.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("{state}: {message}")]
pub struct Progress {
    pub state: ChangeState,
    /// The one that the node is to get.
    pub revision: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, strum::VariantArray)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum ChangeState {
    /// For a person's `apply`.
    Held,
    /// It cannot be made as it is.
    Blocked,
    /// For its turn.
    Waiting,
    Draining,
    Applying,
    Failed,
}

/// What a node sends to `rollout-url`.
#[derive(Serialize, Deserialize)]
pub(crate) struct SlotRequest {
    pub node: String,
    pub role: Option<String>,
    pub revision: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlotAnswer {
    pub granted: bool,
    pub message: String,
    pub retry_seconds: u64,
}
