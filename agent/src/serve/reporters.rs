//! Which machines report which node's name, so that a request for a turn need not go through the fleet.

use std::collections::HashMap;

use super::report::Report;
use crate::model::ChangeState;

/// Each machine is known by its key in the fleet.
#[derive(Default)]
pub(super) struct Reporters {
    by_name: HashMap<String, Vec<String>>,
    /// The name that each reports, if its change is under way or has failed.
    busy: HashMap<String, String>,
}

impl Reporters {
    pub fn add(&mut self, key: &str, report: &Report) {
        let Some(name) = &report.node else { return };
        self.by_name.entry(name.clone()).or_default().push(key.to_owned());
        let state = report.details.change_state();
        if matches!(state, Some(ChangeState::Draining | ChangeState::Applying | ChangeState::Failed)) {
            self.busy.insert(key.to_owned(), name.clone());
        }
    }

    pub fn remove(&mut self, key: &str, report: &Report) {
        let Some(name) = &report.node else { return };
        self.busy.remove(key);
        let mut keys = self.by_name.remove(name).unwrap_or_default();
        keys.retain(|other| other != key);
        if !keys.is_empty() {
            self.by_name.insert(name.clone(), keys);
        }
    }

    pub fn keys_of(&self, name: &str) -> impl Iterator<Item = &String> {
        self.by_name.get(name).into_iter().flatten()
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    pub fn busy_names(&self) -> impl Iterator<Item = &str> {
        self.busy.values().map(String::as_str)
    }
}
