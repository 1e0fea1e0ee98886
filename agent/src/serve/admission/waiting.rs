//! The machines that have proved a fingerprint which is bound to no name.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use itertools::Itertools;

use super::challenge::Proved;
use crate::model::Fingerprint;
use crate::serve::Caller;
use crate::serve::inventory::{Entry, Inventory};
use crate::serve::overview::{Row, State};

pub const MOST_STRANGERS: usize = 256;
/// Each row has places of its own, so that no number of strangers pushes its machine out.
const MOST_FOR_A_ROW: usize = 4;
/// A machine that still waits asks again long before.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(5 * 60);

struct Applicant {
    caller: Caller,
    proved: Proved,
    /// The name of the row that fits what it states.
    row: Option<String>,
    at: Instant,
}

/// In the order in which they came.
#[derive(Default)]
pub struct Waiting(IndexMap<Fingerprint, Applicant>);

impl Waiting {
    /// Whether it is new here.
    pub fn add(&mut self, caller: Caller, proved: Proved, inventory: &Inventory, at: Instant) -> bool {
        self.0.retain(|_, it| at - it.at <= FORGOTTEN_AFTER);
        let row = inventory.find(&caller.stated, caller.address).map(|entry| entry.name.clone());
        let fingerprint = proved.fingerprint.clone();
        let is_new =
            self.0.insert(fingerprint.clone(), Applicant { caller, proved, row: row.clone(), at }).is_none();
        let rivals: Vec<_> = self.0.values().filter(|it| it.row == row).collect();
        if rivals.len() > if row.is_some() { MOST_FOR_A_ROW } else { MOST_STRANGERS } {
            // The latest of the address that has the most, so that a flood pushes out only itself.
            let counts = rivals.iter().counts_by(|it| it.caller.address);
            let going = rivals.iter().max_by_key(|it| counts.get(&it.caller.address));
            going.map(|it| it.proved.fingerprint.clone()).and_then(|going| self.0.shift_remove(&going));
        }
        is_new && self.0.contains_key(&fingerprint)
    }

    /// Or it would seem to wait again, should it lose its binding.
    pub fn forget(&mut self, admitted: &Fingerprint) {
        self.0.shift_remove(admitted);
    }

    pub fn rows(&self, inventory: &Inventory, now: Instant) -> Vec<Row> {
        let waits = |it: &&Applicant| {
            now - it.at <= FORGOTTEN_AFTER && inventory.bound_to(&it.proved.fingerprint).is_none()
        };
        self.0.values().filter(waits).map(|it| it.row(inventory, now)).collect()
    }
}

impl Applicant {
    fn row(&self, inventory: &Inventory, now: Instant) -> Row {
        let (Caller { address, stated, .. }, Proved { fingerprint, kind }) = (&self.caller, &self.proved);
        let entry = inventory.find(stated, *address).filter(|entry| entry.retired.is_none());
        let said = [
            ("hostname", &stated.hostname),
            ("MAC", &stated.macs.first().cloned()),
            ("serial", &stated.serial),
        ];
        let said =
            said.iter().filter_map(|(what, text)| Some(format!("{what} {}", text.as_ref()?))).join(", ");
        let remark = match entry {
            None => "no row fits that".to_owned(),
            Some(Entry { name, address: Some(own), .. }) if own != address => {
                format!("that fits {name}, which is at {own}")
            }
            Some(Entry { name, identity: Some(_), .. }) => {
                format!(
                    "that fits {name}, which is bound to another identity: approve it only if that board was replaced"
                )
            }
            Some(Entry { name, mac: None, serial: None, address: None, .. }) => {
                format!("only its hostname fits {name}")
            }
            Some(Entry { name, .. }) => format!("that fits the row of {name}"),
        };
        let fits = |entry: &&Entry| {
            entry.identity.is_none()
                && entry.address.map_or(entry.mac.is_some() || entry.serial.is_some(), |own| own == *address)
        };
        // Never a name that only the machine states: that could be cp1.
        let name = entry.map_or("NAME", |entry| &entry.name);
        Row {
            name: entry
                .map(|entry| &entry.name)
                .or(stated.hostname.as_ref())
                .cloned()
                .unwrap_or_else(|| address.to_string()),
            state: State::Waiting,
            role: entry.and_then(|entry| entry.role.clone()),
            address: Some(*address),
            mac: stated.macs.first().cloned(),
            serial: stated.serial.clone(),
            reason: "WaitingForApproval".to_owned(),
            message: format!(
                "it has proved {fingerprint} ({kind}), and states {}; {remark}",
                if said.is_empty() { "nothing" } else { &said }
            ),
            next: format!("muster-agent fleet approve {fingerprint} --name {name}"),
            seconds_ago: Some((now - self.at).as_secs()),
            identity: Some(fingerprint.clone()),
            identity_kind: Some(*kind),
            fits_row: entry.filter(fits).is_some(),
            ..Row::default()
        }
    }
}
