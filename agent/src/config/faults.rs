//! Everything that is wrong with the settings, gathered so that one run names it all.

use std::fmt::Display;

use indexmap::IndexSet;

use super::tree::Node;
use crate::model::{Problem, Reason};

const MAX_LINES: usize = 40;

#[derive(Clone, Default)]
pub struct Faults {
    /// What a person must fix.
    pub invalid: Vec<String>,
    /// What may yet arrive.
    pub awaited: Vec<String>,
    /// What was passed over.
    pub warnings: Vec<String>,
}

impl Faults {
    /// The value, or else `None` with the error noted.
    pub fn keep<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.invalid.push(error.to_string())).ok()
    }

    /// The same for the value of a key, whose error gets the place in front.
    pub fn check<T>(&mut self, node: &Node, key: &str, result: Result<T, impl Display>) -> Option<T> {
        self.keep(result.map_err(|cause| node.origin.fault(key, cause)))
    }

    pub fn refuse(&mut self, node: &Node, key: &str, cause: impl Display) {
        self.invalid.push(node.origin.fault(key, cause));
    }

    pub fn problem(&self) -> Option<Problem> {
        let (reason, lines, next) = if !self.invalid.is_empty() {
            (Reason::InvalidConfig, &self.invalid, "fix the settings named here")
        } else if !self.awaited.is_empty() {
            (Reason::WaitingForConfig, &self.awaited, "wait, or change the setting if this never comes")
        } else {
            return None;
        };
        let lines: IndexSet<_> = lines.iter().map(|line| line.replace('\n', " ")).collect();
        let more = lines.len().saturating_sub(MAX_LINES);
        let mut lines: Vec<_> = lines.into_iter().take(MAX_LINES).collect();
        lines.extend((more > 0).then(|| format!("and {more} more")));
        Some(Problem::new(reason, lines.join("\n"), next))
    }
}
