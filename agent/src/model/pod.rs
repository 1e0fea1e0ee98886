//! The parts of a Pod that bear on a drain or a restart.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Debug, Default, derive_more::Display, PartialEq, Eq)]
#[display("{namespace}/{name}")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// A DaemonSet's, or a static one.
    pub is_part_of_node: bool,
    /// Something makes another when it goes.
    pub has_controller: bool,
    pub has_started: bool,
    pub has_ended: bool,
    pub is_terminating: bool,
    /// Why the kubelet did not admit it, if so.
    pub refusal: Option<String>,
    /// What it asks of its Node's labels: all of any one list.
    pub selectors: Vec<Vec<Requirement>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    pub values: Vec<String>,
}

impl Pod {
    /// Whether a drain waits for it. Only its kubelet ends a deletion, and a StatefulSet waits for that.
    pub(crate) fn must_leave(&self) -> bool {
        !self.is_part_of_node && (!self.has_ended || self.is_terminating)
    }

    /// A kubelet admits every pod again when it starts.
    pub(crate) fn fits(&self, labels: &BTreeMap<String, String>) -> bool {
        self.selectors.iter().any(|all| all.iter().all(|requirement| requirement.holds(labels)))
    }
}

impl Requirement {
    fn holds(&self, labels: &BTreeMap<String, String>) -> bool {
        let label = labels.get(&self.key);
        let order = || Some(label?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator.as_str() {
            "In" => label.is_some_and(|label| self.values.contains(label)),
            "NotIn" => label.is_none_or(|label| !self.values.contains(label)),
            "Exists" => label.is_some(),
            "DoesNotExist" => label.is_none(),
            "Gt" => order().is_some_and(|order| order.is_gt()),
            "Lt" => order().is_some_and(|order| order.is_lt()),
            _ => true,
        }
    }
}
