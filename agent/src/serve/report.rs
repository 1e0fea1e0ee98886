//! What an agent reports, within bounds and fit for a log.

use serde::Deserialize;

use super::one_line;
use super::overview::State;
use crate::model::{Details, LastFailure, Pending, Progress, Reason};

pub const MAX_NAME_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_PENDING: usize = 20;

/// An agent's status. The reason is text, since a newer agent may know more of them.
#[derive(Default, Deserialize)]
pub struct Report {
    version: u32,
    pub(super) node: Option<String>,
    pub(super) role: Option<String>,
    pub(super) registered: bool,
    pub(super) ready: bool,
    pub(super) schedulable: bool,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) next: String,
    pub(super) attempts: u32,
    #[serde(skip)]
    pub(super) details: Details,
}

fn name(text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| one_line(text, MAX_NAME_BYTES))
}

impl Report {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let report = serde_json::from_slice::<Self>(json).ok().filter(|report| report.version == 1)?;
        let Self { reason, message, next, .. } = Self::note(&report.reason, &report.message, &report.next);
        // Apart, so that a newer agent's are no reason to refuse the rest.
        let details = serde_json::from_slice(json).map(bounded).unwrap_or_default();
        Some(Self {
            node: name(&report.node),
            role: name(&report.role),
            reason,
            message,
            next,
            details,
            ..report
        })
    }

    pub(super) fn note(reason: &str, message: &str, next: &str) -> Self {
        let (message, next) = (one_line(message, MAX_MESSAGE_BYTES), one_line(next, MAX_MESSAGE_BYTES));
        Self { reason: one_line(reason, MAX_NAME_BYTES), message, next, ..Self::default() }
    }

    pub(super) fn state(&self) -> State {
        match serde_json::from_value(self.reason.as_str().into()) {
            Ok(Reason::Ready) => State::Ready,
            Ok(Reason::Left) => State::Left,
            Ok(Reason::Retired) => State::Retired,
            Ok(reason) if reason.is_normal() => State::Joining,
            // Whatever else it has to say, the node works.
            _ if self.ready => State::Ready,
            _ => State::Failed,
        }
    }
}

fn bounded(details: Details) -> Details {
    let (short, long) =
        (|text: &str| one_line(text, MAX_NAME_BYTES), |text: &str| one_line(text, MAX_MESSAGE_BYTES));
    let failure = |it: &LastFailure| LastFailure {
        at: short(&it.at),
        reason: short(&it.reason),
        message: long(&it.message),
    };
    let change = |it: &Progress| Progress {
        state: it.state,
        revision: short(&it.revision),
        message: long(&it.message),
    };
    Details {
        since: name(&details.since),
        last_failure: details.last_failure.as_ref().map(failure),
        agent_version: name(&details.agent_version),
        kubelet_version: name(&details.kubelet_version),
        paused_until: name(&details.paused_until),
        revision: name(&details.revision),
        pending: details.pending.iter().take(MAX_PENDING).map(Pending::shortened).collect(),
        change: details.change.as_ref().map(change),
        ..details
    }
}
