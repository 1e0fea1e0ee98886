//! What the service remembers of each machine. It lives in memory only, and reports fill it again.

use std::collections::HashSet;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use semver::Version;

use super::callers::Caller;
use super::inventory::{Entry, Inventory};
use super::overview::{Row, State};
pub use super::report::Report;
use super::reporters::Reporters;
use super::site::Refusal;
use crate::model::{ChangeState, Details, Reason};

pub const MAX_MACHINES: usize = 10_000;
/// Kept apart, so that strangers cannot push admitted machines out.
pub const MAX_REFUSED: usize = 256;
/// Three heartbeats and more.
const SILENT_AFTER: Duration = Duration::from_secs(5 * 60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

const RETIRED: &str = "it is retired, and is not admitted";

/// A node's own latest report.
pub(super) struct Heard<'a> {
    pub name: &'a str,
    pub report: &'a Report,
    pub ago: Duration,
}

impl Heard<'_> {
    pub fn is_silent(&self) -> bool {
        self.ago > SILENT_AFTER
    }
}

struct MachineRecord {
    caller: Caller,
    report: Report,
    /// The machine's own report, and not the service's note of a request.
    is_own: bool,
    at: Instant,
}

#[derive(Default)]
pub struct Fleet {
    admitted: IndexMap<String, MachineRecord>,
    refused: IndexMap<String, MachineRecord>,
    /// Of `admitted`.
    reporters: Reporters,
}

impl Fleet {
    /// Of two machines that report the name, the one that was heard from last.
    pub(super) fn heard(&self, name: &str, now: Instant) -> Option<Heard<'_>> {
        let records = self.reporters.keys_of(name).filter_map(|key| self.admitted.get(key));
        let heard = records.filter_map(|MachineRecord { report, at, .. }| {
            Some(Heard { name: report.node.as_deref()?, report, ago: now.saturating_duration_since(*at) })
        });
        // One that cannot get its name does not speak for the node.
        heard.min_by_key(|it| (it.is_silent(), !it.report.registered, it.ago))
    }

    pub(super) fn reporters(&self) -> &Reporters {
        &self.reporters
    }

    /// The names whose machine has lately reported as a node of that very name.
    pub(super) fn confirmed_names(&self, inventory: &Inventory, now: Instant) -> HashSet<&str> {
        let recent = self
            .admitted
            .values()
            .filter(|record| record.report.registered && now - record.at <= SILENT_AFTER);
        let fitting = recent
            .map(|record| &record.caller)
            .filter(|it| it.entry(inventory).map(|entry| &entry.name) == it.stated_node.as_ref());
        fitting.filter_map(|caller| caller.stated_node.as_deref()).collect()
    }

    /// The names that machines have proved lately, each with the address from which they did.
    pub(super) fn proved_addresses(&self, now: Instant) -> impl Iterator<Item = (&str, IpAddr)> {
        let recent = self.admitted.values().filter(move |record| now - record.at <= SILENT_AFTER);
        recent.filter_map(|record| Some((record.caller.bound_name.as_deref()?, record.caller.address)))
    }

    /// Forgets whoever would no longer be admitted as what it was.
    pub(super) fn keep_bound(&mut self, inventory: &Inventory, by_identity: bool) {
        let is_bound = |caller: &Caller| match &caller.proved {
            Some(proved) => {
                by_identity
                    && inventory.bound_to(&proved.fingerprint).map(|entry| &entry.name)
                        == caller.bound_name.as_ref()
            }
            None => !by_identity,
        };
        for (key, record) in self.admitted.extract_if(.., |_, record| !is_bound(&record.caller)) {
            self.reporters.remove(&key, &record.report);
        }
    }

    pub(super) fn forget_refusal(&mut self, caller: &Caller) {
        self.refused.swap_remove(&caller.key());
    }

    pub(super) fn dismissed(&mut self, caller: Caller, at: Instant) {
        self.note_request(caller, Report::note("Retired", "it has asked, and got nothing", ""), at);
    }

    pub fn reported(&mut self, caller: Caller, report: Report, at: Instant) {
        self.forget_refusal(&caller);
        self.admit(MachineRecord { caller, report, is_own: true, at });
    }

    /// Stands in for a machine's own report, which it cannot send before it has had its config.
    pub fn fetched(&mut self, caller: Caller, outcome: Result<(), &str>, at: Instant) {
        let report = match outcome {
            Ok(()) => Report::note("Joining", "it fetched its config, and has not reported since", ""),
            Err(cause) => Report::note("WaitingForConfig", "the service had no token for it", cause),
        };
        self.note_request(caller, report, at);
    }

    fn note_request(&mut self, caller: Caller, report: Report, at: Instant) {
        self.forget_refusal(&caller);
        if !self.admitted.get(&caller.key()).is_some_and(|old| old.is_own && at - old.at < SILENT_AFTER) {
            self.admit(MachineRecord { caller, report, is_own: false, at });
        }
    }

    fn admit(&mut self, record: MachineRecord) {
        let key = record.caller.key();
        if let Some(gone) = remember(&mut self.admitted, MAX_MACHINES, record) {
            self.reporters.remove(&gone.caller.key(), &gone.report);
        }
        if let Some(record) = self.admitted.get(&key) {
            self.reporters.add(&key, &record.report);
        }
    }

    pub fn refused(&mut self, caller: Caller, refusal: &Refusal, at: Instant) {
        let report = Report::note(refusal.reason, &refusal.message, refusal.next);
        remember(&mut self.refused, MAX_REFUSED, MachineRecord { caller, report, is_own: false, at });
    }

    pub fn rows(&self, inventory: &Inventory, now: Instant) -> Vec<Row> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        let find = |record: &MachineRecord| record.caller.entry(inventory);
        let matched: HashSet<_> = self.admitted.values().filter_map(find).map(|entry| &entry.name).collect();
        for record in self.admitted.values() {
            let entry = find(record);
            let namesake = record.report.node.as_ref().and_then(|name| inventory.named(name));
            let mistyped =
                namesake.filter(|row| entry.is_none() && row.has_row() && !matched.contains(&row.name));
            let state = match record.report.state() {
                _ if entry.is_none() && now - record.at > FORGOTTEN_AFTER => continue,
                _ if entry.is_some_and(|entry| entry.retired.is_some()) => State::Retired,
                // Only a person's word makes it so.
                State::Retired => State::Left,
                state if state != State::Left && now - record.at > SILENT_AFTER => State::Silent,
                state => state,
            };
            seen.extend(entry.or(mistyped).map(|entry| &entry.name));
            let mut row = record.row(state, entry, now);
            if let Some(Entry { line, .. }) = mistyped {
                let cause = format!("line {line} has its name, with another MAC or serial");
                row.message = format!("no row fits this machine: {cause}; {}", row.message);
                row.warning = state == State::Ready;
            }
            rows.push(row);
        }
        // A machine that is still refused asks again within this time.
        let refused = self.refused.values().filter(|record| now - record.at <= SILENT_AFTER);
        rows.extend(refused.map(|record| record.row(State::Refused, None, now)));
        rows.extend(inventory.entries.iter().filter(|entry| !seen.contains(&entry.name)).map(never_seen));
        rows
    }
}

/// Gives the record that went: the machine's last, or, when there is no room, the one heard from longest ago.
fn remember(
    records: &mut IndexMap<String, MachineRecord>,
    capacity: usize,
    record: MachineRecord,
) -> Option<MachineRecord> {
    let last = records.insert(record.caller.key(), record);
    if records.len() <= capacity {
        return last;
    }
    let (oldest, _) = records.values().enumerate().min_by_key(|(_, record)| record.at)?;
    records.swap_remove_index(oldest).map(|(_, record)| record)
}

impl MachineRecord {
    fn row(&self, state: State, entry: Option<&Entry>, now: Instant) -> Row {
        let (Caller { address, stated, agent, proved, bound_name, .. }, report) =
            (&self.caller, &self.report);
        let name = report.node.as_ref().or(entry.map(|entry| &entry.name)).or(bound_name.as_ref());
        let name = name.or(stated.hostname.as_ref());
        let stays = state == State::Retired && report.registered;
        let (message, next) = match state {
            State::Silent => (
                format!("it has stopped reporting; its last word: {}", report.message),
                "check its power, its network and `systemctl status muster-agent`".to_owned(),
            ),
            State::Retired if stays && report.reason != Reason::Retired.to_string() => (
                "it is retired, and has not said that it has left".to_owned(),
                "if that lasts, run `muster-agent reset` on it".to_owned(),
            ),
            State::Retired if !stays => (RETIRED.to_owned(), String::new()),
            _ => (report.message.clone(), report.next.clone()),
        };
        let is_stuck =
            matches!(report.details.change_state(), Some(ChangeState::Failed | ChangeState::Blocked));
        let agent_version = agent.as_ref().map(Version::to_string);
        Row {
            name: name.cloned().unwrap_or_else(|| address.to_string()),
            state,
            role: report.role.clone().or_else(|| entry?.role.clone()),
            address: Some(*address),
            mac: stated.macs.first().cloned(),
            serial: stated.serial.clone(),
            registered: report.registered,
            ready: report.ready,
            schedulable: report.schedulable,
            reason: report.reason.clone(),
            message,
            next,
            attempts: report.attempts,
            identity: proved.as_ref().map(|proved| proved.fingerprint.clone()),
            identity_kind: proved.as_ref().map(|proved| proved.kind),
            fits_row: false,
            boot: None,
            warning: stays
                || state == State::Ready && (report.reason != Reason::Ready.to_string() || is_stuck),
            details: Details {
                agent_version: agent_version.or(report.details.agent_version.clone()),
                ..report.details.clone()
            },
            withheld: Vec::new(),
            seconds_ago: Some((now - self.at).as_secs()),
        }
    }
}

fn never_seen(entry: &Entry) -> Row {
    let next = "check that it boots, and that the row has its MAC or serial";
    let (state, message, next) = match entry.line {
        _ if entry.retired.is_some() => (State::Retired, RETIRED.to_owned(), ""),
        0 => (
            State::NeverSeen,
            "it is approved, and has not been heard from".to_owned(),
            "check that it boots",
        ),
        line => (State::NeverSeen, format!("line {line} of the inventory has not been heard from"), next),
    };
    Row {
        name: entry.name.clone(),
        state,
        identity: entry.identity.clone(),
        role: entry.role.clone(),
        address: entry.address,
        mac: entry.mac.clone(),
        serial: entry.serial.clone(),
        message,
        next: next.to_owned(),
        ..Row::default()
    }
}
