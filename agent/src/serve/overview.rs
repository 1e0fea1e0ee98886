//! The fleet at one moment: what the page, the table, the JSON and the metrics all show.

use std::collections::BTreeMap;
use std::net::IpAddr;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::model::plain_text;

/// In the order in which they need a person.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ValueEnum, Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum State {
    Failed,
    Refused,
    Silent,
    #[default]
    NeverSeen,
    Joining,
    Left,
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
}

#[derive(Serialize, Deserialize)]
pub struct Overview {
    pub version: u32,
    /// What is wrong with the service itself.
    pub faults: Vec<String>,
    /// Of the whole fleet, whatever the filter.
    pub counts: BTreeMap<State, usize>,
    pub machines: Vec<Row>,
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
        let counts = State::value_variants().iter().map(count).collect();
        let words = filter.words.to_lowercase();
        machines.retain(|row| filter.state.is_none_or(|state| state == row.state) && row.holds(&words));
        // The length first, so that w9 comes before w10.
        let stem = |row: &Row| row.name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        machines
            .sort_by_cached_key(|row| (row.state, !row.warning, stem(row), row.name.len(), row.name.clone()));
        Self { version: 1, faults, counts, machines }
    }
}

impl Row {
    fn holds(&self, words: &str) -> bool {
        let address = self.address.map(|address| address.to_string());
        let optional = [&self.role, &address, &self.mac, &self.serial].into_iter().flatten();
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

/// Outside text as one line, cut after `most` bytes, that can neither steer a terminal nor turn its neighbours around.
pub fn one_line(text: &str, most: usize) -> String {
    let is_layout = |c| matches!(c, '\n' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let line = plain_text(text).replace(is_layout, " ");
    if line.len() <= most { line } else { format!("{}…", &line[..line.floor_char_boundary(most)]) }
}
