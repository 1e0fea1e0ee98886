//! The fleet at one moment: what the page, the table, the JSON and the metrics all show.

use std::collections::BTreeMap;
use std::net::IpAddr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Boot, BootStage};
use crate::model::{ChangeState, Details, Fingerprint, KeyKind, Progress, Reason};

/// In the order in which they need a person.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum, Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Failed,
    Refused,
    Waiting,
    Silent,
    #[default]
    NeverSeen,
    Joining,
    Left,
    Retired,
    Ready,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub state: State,
    pub role: Option<String>,
    pub address: Option<IpAddr>,
    pub mac: Option<String>,
    pub serial: Option<String>,
    pub registered: bool,
    pub ready: bool,
    pub schedulable: bool,
    pub reason: String,
    pub message: String,
    pub next: String,
    pub attempts: u32,
    pub seconds_ago: Option<u64>,
    /// It is ready, and its message needs a person all the same.
    #[serde(default)]
    pub warning: bool,
    #[serde(flatten)]
    pub details: Details,
    /// Keys of its settings that its agent is too old to be sent.
    #[serde(default)]
    pub withheld: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Fingerprint>,
    /// Only once the machine has proved that identity to this replica.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity_kind: Option<KeyKind>,
    /// It waits, and what it states fits the row of this name, which is bound to no identity.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fits_row: bool,
    /// If this replica has booted it since it started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<Boot>,
}

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub version: u32,
    /// What is wrong with the service itself.
    pub faults: Vec<String>,
    /// Of the whole fleet, whatever the filter.
    pub counts: BTreeMap<State, usize>,
    pub machines: Vec<Row>,
    /// Of each role in which a change is pending, whatever the filter.
    #[serde(default)]
    pub rollouts: Vec<Rollout>,
    /// Whatever the filter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pending_requests: Vec<PendingRequest>,
}

/// A request for a serving certificate that the service does not approve.
#[derive(Clone, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[display("the request {name} of {requester} for a serving certificate stays pending: {reason}")]
pub struct PendingRequest {
    pub name: String,
    pub requester: String,
    pub reason: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Rollout {
    /// Empty for the machines that have none.
    pub role: String,
    /// How many of its machines have nothing pending.
    pub current: usize,
    pub pending: usize,
    /// The machines that hold a slot, or are being changed by command.
    pub changing: Vec<String>,
    /// Why no other machine gets a turn.
    pub halted: Option<String>,
}

impl std::fmt::Display for Rollout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let role = if self.role.is_empty() { "machines without a role" } else { &self.role };
        write!(f, "rollout to {role}: {} current, {} pending", self.current, self.pending)?;
        match (&self.halted, self.changing.join(", ").as_str()) {
            (Some(why), _) => write!(f, "; halted: {why}"),
            (None, "") => Ok(()),
            (None, changing) => write!(f, "; changing: {changing}"),
        }
    }
}

#[derive(Default)]
pub struct Filter {
    pub state: Option<State>,
    /// Each must be somewhere in a row, in any letter case.
    pub words: String,
}

impl Overview {
    pub fn new(mut machines: Vec<Row>, faults: Vec<String>, filter: &Filter) -> Self {
        let count = |state: &State| (*state, machines.iter().filter(|row| row.state == *state).count());
        // The first release's `fleet` cannot read these two, so a site that does not use them is spared them.
        let is_shown =
            |(state, count): &(State, usize)| *count > 0 || ![State::Waiting, State::Retired].contains(state);
        let counts = State::value_variants().iter().map(count).filter(is_shown).collect();
        let words = filter.words.to_lowercase();
        machines.retain(|row| filter.state.is_none_or(|state| state == row.state) && row.holds(&words));
        // The length first, so that w9 comes before w10.
        let stem = |row: &Row| row.name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        machines.sort_by_cached_key(|row| {
            (row.state, !row.warning, !row.is_changing(), stem(row), row.name.len(), row.name.clone())
        });
        Self { version: 1, faults, counts, machines, rollouts: Vec::new(), pending_requests: Vec::new() }
    }
}

impl Row {
    pub(super) fn is_changing(&self) -> bool {
        self.details.is_changing()
    }

    /// A word or two for each thing that is out of the ordinary.
    pub(crate) fn notes(&self) -> Vec<String> {
        let Details { cordoned, paused, flaps, pending, change, .. } = &self.details;
        let notes = [
            self.unfinished_boot().map(|boot| format!("boot stage {}", boot.stage)),
            cordoned.then(|| "cordoned".to_owned()),
            paused.then(|| "paused".to_owned()),
            (*flaps > 0).then(|| format!("{flaps} flap{}", if *flaps == 1 { "" } else { "s" })),
            (!pending.is_empty()).then(|| format!("{} pending", pending.len())),
            change.as_ref().map(|change| format!("change {}", change.state)),
            (!self.withheld.is_empty()).then(|| format!("withheld {}", self.withheld.join(" "))),
        ];
        notes.into_iter().flatten().collect()
    }

    pub(super) fn unfinished_boot(&self) -> Option<&Boot> {
        self.boot.as_ref().filter(|boot| boot.stage != BootStage::Ready)
    }

    /// What a person must read, if anything.
    pub(crate) fn explanation(&self) -> Vec<String> {
        let has_fault =
            self.state != State::Ready || self.reason != Reason::Ready.to_string() || self.warning;
        let own = [("", &self.message), ("Next: ", &self.next)]
            .into_iter()
            .filter(|(_, text)| has_fault && !text.is_empty());
        let is_telling =
            |change: &&Progress| !matches!(change.state, ChangeState::Held | ChangeState::Waiting);
        let change = self.details.change.as_ref().filter(is_telling).map(|change| format!("Change {change}"));
        let boot = self.unfinished_boot().map(|boot| format!("Boot: {boot}"));
        own.map(|(label, text)| format!("{label}{text}")).chain(change).chain(boot).collect()
    }

    fn holds(&self, words: &str) -> bool {
        let address = self.address.map(|address| address.to_string());
        let notes = Some(self.notes().join(" "));
        let identity = self.identity.as_ref().map(Fingerprint::to_string);
        let Details { revision, agent_version, kubelet_version, .. } = &self.details;
        let optional = [
            &self.role,
            &address,
            &self.mac,
            &self.serial,
            revision,
            agent_version,
            kubelet_version,
            &notes,
            &identity,
        ]
        .into_iter()
        .flatten();
        let texts = optional.chain([&self.name, &self.reason, &self.message]);
        words.split_whitespace().all(|word| texts.clone().any(|text| text.to_lowercase().contains(word)))
    }

    /// Such as `3m ago`.
    pub fn last_seen(&self) -> String {
        let Some(seconds) = self.seconds_ago else { return "never".to_owned() };
        let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
        let (length, unit) = units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, 's'));
        format!("{}{unit} ago", seconds / length)
    }
}
