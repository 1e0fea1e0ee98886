//! What one Node lacks, and what it has too much.
//!
//! Each label and taint that the service has given is marked by a label which no node may write. An annotation
//! would let a node have the service remove an administrator's taint.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

use crate::config::ROLE_LABEL;
use crate::model::{Taint, TaintEffect, since_epoch};

const MARK: &str = "muster.node-restriction.kubernetes.io/";
/// A Node that is younger has no pods to speak of.
const NEW_FOR_SECONDS: u64 = 120;

pub struct Wanted<'a> {
    pub labels: BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub has_role: bool,
}

#[derive(Debug, PartialEq)]
pub struct Change {
    /// A merge patch, which fails if the Node has changed: its taints are one list for all who write them.
    pub patch: Value,
    pub summary: String,
}

fn mark(what: &str) -> String {
    format!("{MARK}{}", hex::encode(&digest(&SHA256, what.as_bytes()).as_ref()[..8]))
}

/// A Node holds one taint for each key and effect.
fn mark_of_taint(taint: &Value) -> String {
    mark(&format!("{} {}", taint["key"], taint["effect"]))
}

pub fn is_new(node: &Value, now: u64) -> bool {
    node["made"].as_str().and_then(since_epoch).is_some_and(|made| now < made.as_secs() + NEW_FOR_SECONDS)
}

impl Wanted<'_> {
    /// Only with `takes_away` does anything go, or get another value.
    pub fn change(&self, node: &Value, takes_away: bool, now: u64) -> Option<Change> {
        let none = Map::new();
        let had = node["labels"].as_object().unwrap_or(&none);
        let is_marked = |key: &str| had.contains_key(&mark(key));
        // A role that was lost says nothing about the Node.
        if !self.has_role && had.keys().any(|key| key.starts_with(ROLE_LABEL) && is_marked(key)) {
            return None;
        }
        let (mut labels, mut marks, mut told) = (Map::new(), BTreeMap::new(), Vec::new());
        for (key, value) in &self.labels {
            marks.insert(mark(key), "label");
            if had.get(key).is_none_or(|old| takes_away && old != value) {
                labels.insert(key.clone(), value.as_str().into());
                told.push(format!("set the label {key}={value}"));
            }
        }
        for key in had.keys().filter(|key| takes_away && is_marked(key) && !self.labels.contains_key(*key)) {
            labels.insert(key.clone(), Value::Null);
            told.push(format!("removed the label {key}"));
        }
        let old_taints = node["taints"].as_array().cloned().unwrap_or_default();
        let mut taints = old_taints.clone();
        let is_new = is_new(node, now);
        // The node writes that list, so it counts only for a Node from before manage-nodes.
        let is_adopted = !is_new && !had.keys().any(|key| key.starts_with(MARK));
        let given_before = node["given"].as_str().filter(|_| is_adopted).unwrap_or_default();
        let is_control_plane = had.contains_key("node-role.kubernetes.io/control-plane");
        // One with a placeholder is for the node to fill in.
        for taint in self.taints.iter().filter(|_| !is_control_plane) {
            let (object, is_whole) = (json!(taint), !taint.value.contains('{'));
            let mark = mark_of_taint(&object);
            let may_add = is_whole && (taint.effect != TaintEffect::NoExecute || is_new);
            match taints.iter().position(|old| mark_of_taint(old) == mark) {
                Some(place)
                    if takes_away
                        && may_add
                        && taints[place]["value"].as_str().unwrap_or_default() != taint.value =>
                {
                    taints[place] = object;
                    told.push(format!("set the taint {taint}"));
                }
                Some(_) => {}
                // It was given once, and start-up taints are there to be removed.
                None if had.contains_key(&mark)
                    || given_before.split(',').any(|it| it == taint.to_string()) => {}
                None if may_add => {
                    taints.push(object);
                    told.push(format!("set the taint {taint}"));
                }
                None => continue,
            }
            marks.insert(mark, "taint");
        }
        let is_surplus = |mark: &String| {
            takes_away && mark.starts_with(MARK) && had.contains_key(mark) && !marks.contains_key(mark)
        };
        for taint in taints.extract_if(.., |taint| is_surplus(&mark_of_taint(taint))) {
            told.push(format!("removed the taint {}", taint["key"].as_str().unwrap_or_default()));
        }
        labels.extend(had.keys().filter(|key| is_surplus(key)).map(|mark| (mark.clone(), Value::Null)));
        labels.extend(
            marks
                .iter()
                .filter(|(mark, _)| !had.contains_key(*mark))
                .map(|(mark, kind)| (mark.clone(), json!(kind))),
        );
        let mut patch = json!({ "metadata": { "resourceVersion": node["version"], "labels": labels } });
        if taints != old_taints {
            patch["spec"] = json!({ "taints": taints });
        }
        let summary =
            if told.is_empty() { "marked what its binding gives it".to_owned() } else { told.join(", ") };
        (!labels.is_empty() || taints != old_taints).then_some(Change { patch, summary })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LATER: u64 = 1_000_000;

    fn node(taints: Value) -> Value {
        json!({ "version": "7", "made": "1970-01-01T00:00:00Z", "labels": { "node-role.kubernetes.io/own": "" }, "taints": taints })
    }

    /// Applies the change, and gives its summary.
    fn follow(
        node: &mut Value,
        role: Option<&str>,
        taints: &[&str],
        takes_away: bool,
        now: u64,
    ) -> Option<String> {
        let taint = |text: &&str| {
            let (key, effect) = text.split_once(':').unwrap();
            serde_json::from_value(json!({ "key": key, "effect": effect })).unwrap()
        };
        let taints: Vec<_> = taints.iter().map(taint).collect();
        let labels = role.map(|role| (format!("{ROLE_LABEL}{role}"), String::new())).into_iter().collect();
        let Change { patch, summary } =
            Wanted { labels, taints: &taints, has_role: role.is_some() }.change(node, takes_away, now)?;
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        json_patch::merge(&mut node["labels"], &patch["metadata"]["labels"]);
        if patch["spec"].is_object() {
            node["taints"] = patch["spec"]["taints"].clone();
        }
        Some(summary)
    }

    #[test]
    fn only_what_the_service_gave_is_taken_away() {
        let others = json!([{ "key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" }]);
        let mut node = node(others.clone());
        let given = follow(&mut node, Some("gpu"), &["gpu:NoSchedule"], false, LATER).unwrap();
        assert_eq!(given, "set the label node-role.kubernetes.io/gpu=, set the taint gpu:NoSchedule");
        assert_eq!(follow(&mut node, Some("gpu"), &["gpu:NoSchedule"], true, LATER), None);
        assert_eq!(follow(&mut node, None, &[], true, LATER), None, "a lost role");
        assert_eq!(
            follow(&mut node, Some("web"), &[], false, LATER).unwrap(),
            "set the label node-role.kubernetes.io/web="
        );
        let taken = follow(&mut node, Some("web"), &[], true, LATER).unwrap();
        assert_eq!(taken, "removed the label node-role.kubernetes.io/gpu, removed the taint gpu");
        assert_eq!(node["taints"], others);
        let keys: Vec<_> = node["labels"].as_object().unwrap().keys().cloned().collect();
        assert_eq!(keys.len(), 3, "{keys:?}");
        assert!(keys.contains(&format!("{ROLE_LABEL}own")));
    }

    #[test]
    fn a_taint_that_was_lifted_before_the_service_came_stays_away() {
        let mut node = node(json!([]));
        node["given"] = json!("startup:NoSchedule,later:NoSchedule");
        follow(&mut node, None, &["startup:NoSchedule"], true, LATER);
        let given = follow(&mut node, None, &["startup:NoSchedule", "later:NoSchedule"], true, LATER);
        assert_eq!(node["taints"].as_array().unwrap().len(), 1);
        assert_eq!(given.unwrap(), "set the taint later:NoSchedule");
    }

    #[test]
    fn a_taint_is_given_once_and_never_evicts_from_an_old_node() {
        let mut node = node(Value::Null);
        assert!(follow(&mut node, None, &["startup:NoSchedule"], true, LATER).is_some());
        node["taints"] = json!([]);
        assert_eq!(follow(&mut node, None, &["startup:NoSchedule", "away:NoExecute"], true, LATER), None);
        assert_eq!(
            follow(&mut node, None, &["away:NoExecute"], false, 60).unwrap(),
            "set the taint away:NoExecute"
        );
    }
}
