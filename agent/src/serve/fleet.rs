//! What the service remembers of each machine. It lives in memory only, and reports fill it again.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::Deserialize;

use super::inventory::{Entry, Inventory};
use super::overview::{Row, State, one_line};
use super::site::Refusal;
use crate::config::mac;
use crate::model::{Introduction, Reason};

pub const MAX_MACHINES: usize = 10_000;
/// Kept apart, so that strangers cannot push admitted machines out.
pub const MAX_REFUSED: usize = 256;
/// Three heartbeats and more.
const SILENT_AFTER: Duration = Duration::from_secs(5 * 60);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);
const MAX_NAME_BYTES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Who made a request. Its texts are bounded, and fit for a log.
#[derive(Clone)]
pub struct Caller {
    pub address: IpAddr,
    pub stated: Introduction,
}

/// An agent's status. The reason is text, since a newer agent may know more of them.
#[derive(Default, Deserialize)]
pub struct Report {
    version: u32,
    node: Option<String>,
    role: Option<String>,
    registered: bool,
    ready: bool,
    schedulable: bool,
    reason: String,
    message: String,
    next: String,
    attempts: u32,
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
}

impl Caller {
    pub fn new(address: IpAddr, stated: Introduction) -> Self {
        let name = |text: Option<String>| text.map(|text| one_line(&text, MAX_NAME_BYTES));
        let macs = stated.macs.iter().filter_map(|text| mac(text)).collect();
        let stated = Introduction { hostname: name(stated.hostname), serial: name(stated.serial), macs };
        Self { address, stated }
    }

    /// What stays the same when DHCP gives the machine another address.
    fn key(&self) -> String {
        let Introduction { hostname, serial, macs } = &self.stated;
        let otherwise = || format!("{} {}", self.address, hostname.as_deref().unwrap_or_default());
        macs.first().or(serial.as_ref()).cloned().unwrap_or_else(otherwise)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        let Introduction { hostname, macs, .. } = &self.stated;
        hostname.iter().chain(macs.first()).try_for_each(|text| write!(f, " {text:?}"))
    }
}

impl Report {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let report = serde_json::from_slice::<Self>(json).ok().filter(|report| report.version == 1)?;
        let name = |text: &Option<String>| text.as_ref().map(|text| one_line(text, MAX_NAME_BYTES));
        let texts = Self::note(&report.reason, &report.message, &report.next);
        let Self { reason, message, next, .. } = texts;
        Some(Self { node: name(&report.node), role: name(&report.role), reason, message, next, ..report })
    }

    fn note(reason: &str, message: &str, next: &str) -> Self {
        let (message, next) = (one_line(message, MAX_MESSAGE_BYTES), one_line(next, MAX_MESSAGE_BYTES));
        Self { reason: one_line(reason, MAX_NAME_BYTES), message, next, ..Self::default() }
    }

    fn state(&self) -> State {
        match serde_json::from_value(self.reason.as_str().into()) {
            Ok(Reason::Ready) => State::Ready,
            Ok(Reason::Left) => State::Left,
            Ok(reason) if reason.is_normal() => State::Joining,
            // Whatever else it has to say, the node works.
            _ if self.ready => State::Ready,
            _ => State::Failed,
        }
    }
}

impl Fleet {
    pub fn reported(&mut self, caller: Caller, report: Report, at: Instant) {
        let old = self.admitted.get(&caller.key());
        if old.is_none_or(|old| !old.is_own || old.report.reason != report.reason) {
            tracing::info!("{caller} reports {}: {}", report.reason, report.message);
        }
        self.refused.swap_remove(&caller.key());
        remember(&mut self.admitted, MAX_MACHINES, MachineRecord { caller, report, is_own: true, at });
    }

    /// Stands in for a machine's own report, which it cannot send before it has had its config.
    pub fn fetched(&mut self, caller: Caller, outcome: Result<(), &str>, at: Instant) {
        self.refused.swap_remove(&caller.key());
        if self.admitted.get(&caller.key()).is_some_and(|old| old.is_own && at - old.at < SILENT_AFTER) {
            return;
        }
        let report = match outcome {
            Ok(()) => Report::note("Joining", "it fetched its config, and has not reported since", ""),
            Err(cause) => Report::note("WaitingForConfig", "the service had no token for it", cause),
        };
        remember(&mut self.admitted, MAX_MACHINES, MachineRecord { caller, report, is_own: false, at });
    }

    pub fn refused(&mut self, caller: Caller, refusal: &Refusal, at: Instant) {
        let report = Report::note(refusal.reason, &refusal.message, refusal.next);
        remember(&mut self.refused, MAX_REFUSED, MachineRecord { caller, report, is_own: false, at });
    }

    pub fn rows(&self, inventory: &Inventory, now: Instant) -> Vec<Row> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::new());
        let find = |record: &MachineRecord| inventory.find(&record.caller.stated, record.caller.address);
        let matched: HashSet<_> = self.admitted.values().filter_map(find).map(|entry| entry.line).collect();
        for record in self.admitted.values() {
            let entry = find(record);
            let namesake = record.report.node.as_ref().and_then(|name| inventory.named(name));
            let mistyped = namesake.filter(|row| entry.is_none() && !matched.contains(&row.line));
            let state = match record.report.state() {
                _ if entry.is_none() && now - record.at > FORGOTTEN_AFTER => continue,
                state if state != State::Left && now - record.at > SILENT_AFTER => State::Silent,
                state => state,
            };
            seen.extend(entry.or(mistyped).map(|entry| entry.line));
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
        rows.extend(inventory.entries.iter().filter(|entry| !seen.contains(&entry.line)).map(never_seen));
        rows
    }
}

/// When there is no room, the machine that was heard from longest ago goes.
fn remember(records: &mut IndexMap<String, MachineRecord>, capacity: usize, record: MachineRecord) {
    records.insert(record.caller.key(), record);
    if records.len() > capacity
        && let Some((oldest, _)) = records.values().enumerate().min_by_key(|(_, record)| record.at)
    {
        records.swap_remove_index(oldest);
    }
}

impl MachineRecord {
    fn row(&self, state: State, entry: Option<&Entry>, now: Instant) -> Row {
        let (Caller { address, stated }, report) = (&self.caller, &self.report);
        let name = report.node.as_ref().or(entry.map(|entry| &entry.name)).or(stated.hostname.as_ref());
        let (message, next) = match state {
            State::Silent => (
                format!("it has stopped reporting; its last word: {}", report.message),
                "check its power, its network and `systemctl status muster-agent`".to_owned(),
            ),
            _ => (report.message.clone(), report.next.clone()),
        };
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
            warning: state == State::Ready && report.reason != Reason::Ready.to_string(),
            seconds_ago: Some((now - self.at).as_secs()),
        }
    }
}

fn never_seen(entry: &Entry) -> Row {
    Row {
        name: entry.name.clone(),
        state: State::NeverSeen,
        role: entry.role.clone(),
        address: entry.address,
        mac: entry.mac.clone(),
        serial: entry.serial.clone(),
        message: format!("line {} of the inventory has not been heard from", entry.line),
        next: "check that it boots, and that the row has its MAC or serial".to_owned(),
        ..Row::default()
    }
}
