//! What has happened to a node, within a bound.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Details, LastFailure, Status};

/// Of each kind, so that a node which flaps does not push out what was done to it.
const MOST_ENTRIES: usize = 100;
const LONGEST_MESSAGE: usize = 1000;
const FLAP_WINDOW_SECONDS: u64 = 24 * 3600;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The oldest first.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// In RFC 3339.
    pub at: String,
    pub kind: Kind,
    pub reason: String,
    pub message: String,
    pub ready: bool,
    pub is_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Status,
    Change,
}

/// Unix seconds in RFC 3339.
pub(crate) fn timestamp(seconds: u64) -> String {
    const END_OF_9999: u64 = 253_402_300_799;
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.min(END_OF_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

impl Entry {
    pub fn of_status(status: &Status, now: u64) -> Self {
        let (reason, is_failure) = (status.reason.to_string(), !status.reason.is_normal());
        Self {
            kind: Kind::Status,
            reason,
            ready: status.ready,
            ..Self::of_change(&status.message, is_failure, now)
        }
    }

    pub fn of_change(message: &str, is_failure: bool, now: u64) -> Self {
        let reason = if is_failure { "ChangeFailed" } else { "NodeChanged" }.to_owned();
        let message = message.chars().take(LONGEST_MESSAGE).collect();
        Self { at: timestamp(now), kind: Kind::Change, reason, message, ready: false, is_failure }
    }
}

impl History {
    /// Whether it was news.
    pub fn add(&mut self, entry: Entry) -> bool {
        let kind = entry.kind;
        let is_same = |last: &Entry| (&last.reason, last.ready) == (&entry.reason, entry.ready);
        if kind == Kind::Status && self.statuses().next_back().is_some_and(is_same) {
            return false;
        }
        self.entries.push(entry);
        let mut excess =
            self.entries.iter().filter(|entry| entry.kind == kind).count().saturating_sub(MOST_ENTRIES);
        self.entries.retain(|entry| {
            let goes = entry.kind == kind && excess > 0;
            excess -= usize::from(goes);
            !goes
        });
        true
    }

    fn statuses(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.kind == Kind::Status)
    }

    /// Fills in what only the past can tell.
    pub fn summarise(&self, status: &mut Status, now: u64) {
        let current = self.statuses().next_back().filter(|last| last.reason == status.reason.to_string());
        let failure = self.entries.iter().rfind(|entry| entry.is_failure).cloned();
        let (window, mut was_ready, mut flaps) =
            (timestamp(now.saturating_sub(FLAP_WINDOW_SECONDS)), false, 0);
        for entry in self.statuses().filter(|entry| entry.ready || entry.is_failure) {
            flaps += u32::from(was_ready && !entry.ready && entry.at >= window);
            was_ready = entry.ready;
        }
        let last_failure =
            failure.map(|Entry { at, reason, message, .. }| LastFailure { at, reason, message });
        let since = current.map(|entry| entry.at.clone());
        status.details = Details { since, last_failure, flaps, ..status.details.clone() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Reason;

    #[test]
    fn flaps_are_counted_for_a_day_and_push_no_change_out() {
        let mut history = History::default();
        history.add(Entry::of_change("applied", false, 1));
        let mut ready = Status { reason: Reason::Ready, ready: true, ..Status::default() };
        for hour in 0..200 {
            history.add(Entry::of_status(
                &Status { reason: Reason::KubeletFailed, ..Status::default() },
                hour * 3600,
            ));
            history.add(Entry::of_status(&Status::default(), hour * 3600 + 1));
            assert!(history.add(Entry::of_status(&ready, hour * 3600 + 2)));
            assert!(!history.add(Entry::of_status(&ready, hour * 3600 + 3)));
        }
        history.summarise(&mut ready, 199 * 3600 + 60);
        assert_eq!((history.entries.len(), &*history.entries[0].message), (MOST_ENTRIES + 1, "applied"));
        assert_eq!((ready.details.flaps, ready.details.since), (24, Some(timestamp(199 * 3600 + 2))));
        assert_eq!(ready.details.last_failure.unwrap().at, timestamp(199 * 3600));
    }
}
