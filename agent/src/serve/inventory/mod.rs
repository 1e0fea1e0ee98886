//! The inventory: which name and role each machine gets.

mod columns;
mod sheet;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use self::columns::Column;
pub use self::columns::Columns;
use self::sheet::Row;
use super::admission::approvals::Approvals;
use super::fleet::MAX_MACHINES;
use super::one_line;
use crate::config::{check_any_label, check_node_name, mac};
use crate::host::is_placeholder;
use crate::model::{Fingerprint, Introduction};

const MAX_FAULTS: usize = 40;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    /// 0 for a name that only the approvals have.
    pub line: usize,
    pub name: String,
    pub mac: Option<String>,
    /// In upper case.
    pub serial: Option<String>,
    pub address: Option<IpAddr>,
    pub role: Option<String>,
    pub identity: Option<Fingerprint>,
    pub retired: Option<Retired>,
    pub labels: BTreeMap<String, String>,
    /// It was approved for a row, which is gone.
    pub has_lost_row: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retired {
    ByRow,
    /// When, in Unix seconds.
    ByCommand(u64),
}

#[derive(Clone, Default)]
pub struct Inventory {
    pub entries: Vec<Entry>,
    /// The headings of the columns that were not read.
    pub ignored: Vec<String>,
    index: HashMap<(Column, String), usize>,
}

impl Inventory {
    /// The error has a line for each fault.
    pub fn parse(bytes: &[u8], file: &str, roles: &[&str]) -> Result<Self, String> {
        Self::parse_with(bytes, file, roles, &Columns::default())
    }

    pub(super) fn parse_with(
        bytes: &[u8],
        file: &str,
        roles: &[&str],
        columns: &Columns,
    ) -> Result<Self, String> {
        let sheet = sheet::read(bytes, file, columns)?;
        if sheet.rows.len() > MAX_MACHINES {
            return Err(format!("{file}: more than the limit of {MAX_MACHINES} machines"));
        }
        let (mut inventory, mut faults) = (Self { ignored: sheet.ignored, ..Self::default() }, Vec::new());
        for row in &sheet.rows {
            let added = Entry::read(row, roles, columns).and_then(|entry| inventory.add(entry));
            faults.extend(added.err().map(|cause| format!("{file}:{}: {cause}", row.line)));
        }
        if faults.len() > MAX_FAULTS {
            let more = faults.drain(MAX_FAULTS..).count();
            faults.push(format!("{file}: and {more} more"));
        }
        if faults.is_empty() { Ok(inventory) } else { Err(faults.join("\n")) }
    }

    fn add(&mut self, entry: Entry) -> Result<(), String> {
        let keys = [
            (Column::Name, Some(entry.name.clone())),
            (Column::Mac, entry.mac.clone()),
            (Column::Serial, entry.serial.clone()),
            (Column::Address, entry.address.map(|address| address.to_string())),
            (Column::Identity, entry.identity.as_ref().map(Fingerprint::to_string)),
        ];
        let keys: Vec<_> = keys.into_iter().filter_map(|(column, value)| Some((column, value?))).collect();
        for (column, value) in &keys {
            if let Some(first) = self.get(*column, value) {
                return Err(format!("the {column} {value} is also on line {}; keep one", first.line));
            }
        }
        self.index.extend(keys.into_iter().map(|key| (key, self.entries.len())));
        self.entries.push(entry);
        Ok(())
    }

    /// These rows under what was approved and retired by command. Where the two disagree, the rows hold.
    pub(super) fn with(&self, Approvals(approvals): &Approvals) -> Self {
        let mut entries = self.entries.clone();
        for entry in &mut entries {
            let is_replaced = approvals.get(&entry.name).is_some_and(|it| it.replaces == entry.identity);
            entry.identity.take_if(|_| is_replaced);
        }
        let mut taken: std::collections::HashSet<_> =
            entries.iter().filter_map(|entry| entry.identity.clone()).collect();
        for (name, approval) in approvals {
            let place = self.index.get(&(Column::Name, name.clone())).copied().unwrap_or_else(|| {
                entries.push(Entry { name: name.clone(), has_lost_row: approval.listed, ..Entry::default() });
                entries.len() - 1
            });
            let Some(entry) = entries.get_mut(place) else { continue };
            if entry.identity.is_none() {
                entry.identity = approval.identity.clone().filter(|identity| taken.insert(identity.clone()));
            }
            entry.role = entry.role.take().or(approval.role.clone());
            entry.retired = approval.retired.map(Retired::ByCommand).or(entry.retired);
        }
        let mut merged = Self { ignored: self.ignored.clone(), ..Self::default() };
        // No key can be there twice.
        entries.into_iter().for_each(|entry| drop(merged.add(entry)));
        merged
    }

    pub(super) fn bound_to(&self, identity: &Fingerprint) -> Option<&Entry> {
        self.get(Column::Identity, &identity.to_string())
    }

    fn get(&self, column: Column, value: &str) -> Option<&Entry> {
        self.entries.get(*self.index.get(&(column, value.to_owned()))?)
    }

    /// By MAC or serial. A row with neither is found by address or hostname, which other machines may inherit.
    pub fn find(&self, stated: &Introduction, peer: IpAddr) -> Option<&Entry> {
        let by_mac = stated.macs.iter().find_map(|text| self.get(Column::Mac, &mac(text)?));
        let by_serial = || self.get(Column::Serial, &stated.serial.as_ref()?.trim().to_uppercase());
        let loosely = || {
            let hostname = stated.hostname.as_deref().unwrap_or_default().to_lowercase();
            let short = hostname.split('.').next().unwrap_or_default();
            [(Column::Address, peer.to_string().as_str()), (Column::Name, &hostname), (Column::Name, short)]
                .into_iter()
                .filter_map(|(column, value)| self.get(column, value))
                .find(|entry| entry.mac.is_none() && entry.serial.is_none())
        };
        by_mac.or_else(by_serial).or_else(loosely)
    }

    /// `mac` is in lower case, with colons.
    pub(super) fn with_mac(&self, mac: &str) -> Option<&Entry> {
        self.get(Column::Mac, mac)
    }

    pub(super) fn named(&self, name: &str) -> Option<&Entry> {
        self.get(Column::Name, name)
    }

    pub fn has_only(&self, roles: &[&str]) -> bool {
        self.entries.iter().filter_map(|entry| entry.role.as_deref()).all(|role| roles.contains(&role))
    }
}

impl Entry {
    pub(super) fn has_row(&self) -> bool {
        self.line != 0
    }

    fn read(row: &Row, roles: &[&str], columns: &Columns) -> Result<Self, String> {
        if row.is_too_wide {
            let fix = "put quotes around a cell that holds the separator";
            return Err(format!("more cells than the header has; {fix}"));
        }
        let name =
            row.cell(Column::Name).ok_or("the name is empty; give one, or remove the row")?.to_lowercase();
        check_node_name(&name)?;
        let not = |text: &str, form: &str| format!("\"{}\" is not {form}", one_line(text, 60));
        let mac = row.cell(Column::Mac).map(|text| {
            mac(text).ok_or_else(|| not(text, "a MAC such as 52:54:00:12:34:56; format the column as text"))
        });
        // No agent states what firmware has in place of a serial number.
        let serial = row.cell(Column::Serial).filter(|text| !is_placeholder(text)).map(|text| {
            let serial = text.to_uppercase();
            // What a spreadsheet makes of a long number.
            let is_rounded = serial.contains("E+") && serial.replace(',', ".").parse::<f64>().is_ok();
            let is_sound =
                !is_rounded && serial.len() <= 64 && serial.chars().all(|c| matches!(c, ' '..='~'));
            is_sound.then_some(serial).ok_or_else(|| not(text, "a serial number; format the column as text"))
        });
        let address = row.cell(Column::Address).map(|text| {
            let address = text.parse().or_else(|_| text.parse::<ipnet::IpNet>().map(|subnet| subnet.addr()));
            address.map(|ip: IpAddr| ip.to_canonical()).map_err(|_| not(text, "an address such as 10.0.0.5"))
        });
        let find_role = |text: &str| {
            let exact = roles.iter().find(|role| **role == text);
            exact
                .or_else(|| roles.iter().find(|role| role.eq_ignore_ascii_case(text)))
                .map(|role| (*role).to_owned())
        };
        let role = row.cell(Column::Role).map(|text| {
            find_role(text).ok_or_else(|| {
                let known =
                    if roles.is_empty() { "none".to_owned() } else { one_line(&roles.join(", "), 300) };
                not(text, &format!("a role under node.roles in the service's config, which has {known}"))
                    + "; if the column means something else, set `inventory-columns: {role: ''}`"
            })
        });
        let (mac, serial, address) = (mac.transpose()?, serial.transpose()?, address.transpose()?);
        let role = role.transpose()?.or_else(|| find_role(row.cell(Column::Group)?));
        let identity = row.cell(Column::Identity).map(|text| {
            // `muster-agent identity` prints the kind too.
            let bare = text.strip_suffix("tpm").or(text.strip_suffix("disk")).unwrap_or(text);
            bare.parse().map_err(|form: &str| format!("{}: {form}", not(text, "a fingerprint")))
        });
        // Other states are the site's own.
        let retired = match row.cell(Column::State) {
            Some(text) if text.eq_ignore_ascii_case("retired") => Some(Retired::ByRow),
            Some(text)
                if columns.reads_identity && strsim::osa_distance(&text.to_lowercase(), "retired") == 1 =>
            {
                return Err(not(text, "a state; write retired, or a word that is less like it"));
            }
            _ => None,
        };
        row.labels.iter().try_for_each(|(key, value)| check_any_label(key, value))?;
        let (identity, labels) = (identity.transpose()?, row.labels.iter().cloned().collect());
        Ok(Self {
            line: row.line,
            name,
            mac,
            serial,
            address,
            role,
            identity,
            retired,
            labels,
            has_lost_row: false,
        })
    }
}
