//! Keeps a Node's labels true to its role. A kubelet applies them only when it creates the Node.
//! A label comes at once and goes slowly, since the pods that select it go with it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ownership::own_record;
use super::role;
use crate::model::{Facts, Node, NodePatch, Origins, Problem, Reason, Record, Settings, minor_version};

/// The keys of the labels that Muster set, so that it removes no others.
const LABELS: &str = "muster.dev/labels";
/// For a label from before a re-image, which no pod of this installation has relied on.
const WAIT_FOR_INHERITED: Duration = Duration::from_secs(60);

/// What becomes of a label that Muster set, and that the settings lack.
enum Fate<'a> {
    /// Its source is gone, which says nothing about the label.
    Stays(&'a str),
    GoesIn(Duration),
    Goes,
}

/// The labels that Muster set, and that the settings lack.
pub fn lacked<'a>(settings: &Settings, node: &'a Node) -> impl Iterator<Item = &'a str> {
    let listed = role::listed(node, LABELS).into_iter();
    listed.filter(|key| node.labels.contains_key(*key) && !settings.labels.contains_key(*key))
}

/// The Node's labels once it has followed the settings.
pub fn to_come(settings: &Settings, node: &Node) -> std::collections::BTreeMap<String, String> {
    let mut labels = node.labels.clone();
    lacked(settings, node).for_each(|key| drop(labels.remove(key)));
    labels.into_iter().chain(settings.labels.clone()).collect()
}

fn fate<'a>(settings: &Settings, facts: &'a Facts, key: &str) -> Fate<'a> {
    let looks_unlisted = !settings.origins.is_gone(Origins::FETCHED)
        && !role::has_row(settings)
        && settings.role.is_none()
        && settings.labels.is_empty();
    let wait = match own_record(facts).and_then(|record| record.assignment.labels.get(key)) {
        Some(source) if settings.origins.is_gone(source) => return Fate::Stays(source),
        Some(_) => settings.remove_labels_after,
        None if looks_unlisted => return Fate::Stays(Origins::FETCHED),
        None => settings.remove_labels_after.min(WAIT_FOR_INHERITED),
    };
    // `join` accepts a lost role, but it may be a script's, so that alone removes nothing.
    if facts.request.is_order() && role::missing(settings, facts).is_some() {
        return Fate::Stays("its role");
    }
    match wait.saturating_sub(facts.labels_settled_for) {
        left if left.is_zero() || facts.request.is_order() => Fate::Goes,
        left => Fate::GoesIn(left),
    }
}

/// The source of a label's value, if it is gone and a weaker one's value has come to show.
pub fn lost_source<'a>(settings: &Settings, facts: &'a Facts, node: &Node, key: &str) -> Option<&'a str> {
    let source = own_record(facts)?.assignment.labels.get(key)?;
    let would_change = node.labels.get(key)? != settings.labels.get(key)?;
    (would_change && settings.origins.is_gone(source) && !facts.request.is_order()).then_some(source)
}

pub fn patch(settings: &Settings, facts: &Facts, record: &Record, node: &Node) -> Option<NodePatch> {
    let mut patch = NodePatch::default();
    let mut annotate = |key: &str, value: String| {
        if node.annotations.get(key).map_or("", String::as_str) != value {
            patch.annotations.insert(key.to_owned(), Some(value).filter(|value| !value.is_empty()));
        }
    };
    if let Some(socket) = &record.runtime_socket
        && let Some((key, until_minor)) = record.distribution.quirks().runtime_annotation
        && minor_version(&node.kubelet_version).is_some_and(|minor| minor < until_minor)
        && !node.annotations.contains_key(key)
    {
        annotate(key, format!("unix://{}", socket.display()));
    }
    if role::is_known(settings, facts) {
        let mut owned: BTreeSet<_> = settings.labels.keys().map(String::as_str).collect();
        for key in lacked(settings, node) {
            match fate(settings, facts, key) {
                Fate::Goes => drop(patch.labels.insert(key.to_owned(), None)),
                // From now on it is the administrator's.
                Fate::Stays(_) if facts.request.is_order() => {}
                Fate::Stays(_) | Fate::GoesIn(_) => drop(owned.insert(key)),
            }
        }
        annotate(Node::TAINTS, role::given_taints(settings, node));
        annotate(LABELS, Vec::from_iter(owned).join(","));
        let differs = |(key, value): &(&String, &String)| {
            node.labels.get(*key) != Some(value) && lost_source(settings, facts, node, key).is_none()
        };
        let changed = settings.labels.iter().filter(differs);
        patch.labels.extend(changed.map(|(key, value)| (key.clone(), Some(value.clone()))));
    }
    (patch != NodePatch::default()).then_some(patch)
}

/// A label that stays although its source is gone.
pub fn orphan(settings: &Settings, facts: &Facts, name: &str, node: &Node) -> Option<Problem> {
    let is_reported = role::is_known(settings, facts) && !facts.request.is_order();
    let outranked =
        settings.labels.keys().filter_map(|key| Some((&**key, lost_source(settings, facts, node, key)?)));
    let stays =
        |key| if let Fate::Stays(source) = fate(settings, facts, key) { Some((key, source)) } else { None };
    let (key, source) = lacked(settings, node).filter_map(stays).chain(outranked).find(|_| is_reported)?;
    let message = format!(
        "the label {key} stays, since {source}, which gave it, is absent or has nothing for this node"
    );
    let next = format!("put that back; or run `kubectl label node {name} {key}-`");
    Some(Problem::new(Reason::RoleMissing, message, next))
}

/// The labels that are about to go, and when the first will.
pub fn going(settings: &Settings, facts: &Facts, node: &Node) -> Option<(String, Duration)> {
    let going = |key| match fate(settings, facts, key) {
        Fate::GoesIn(left) if role::is_known(settings, facts) => Some((key, left)),
        _ => None,
    };
    let (keys, waits): (Vec<_>, Vec<_>) = lacked(settings, node).filter_map(going).unzip();
    Some((keys.join(", "), waits.into_iter().min()?))
}
