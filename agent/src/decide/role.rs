//! Whether the settings describe this node's role, and how its taints differ from that.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::ownership::{disowned, own_record, present_name};
use super::{labels, readiness};
use crate::model::{
    Assignment, CaBundle, Facts, Inputs, Node, Origins, Problem, Reason, Settings, Taint, Trust,
};

pub const ACCEPT: &str = "if it is meant, `muster-agent join` accepts the settings as they are";

/// Whether the settings are whole, and about this node in this cluster.
pub fn is_known(settings: &Settings, facts: &Facts) -> bool {
    !is_empty(settings) && fits(settings, facts)
}

/// The same for the node's files, about which settings may speak without any word of a role.
pub fn describes_files(settings: &Settings, facts: &Facts) -> bool {
    let is_blank = || {
        Inputs::new(settings, Default::default()).settings.is_blank()
            && settings.ready_when.is_empty()
            && settings.origins.of("ready-when").is_none()
    };
    !(is_empty(settings) && is_blank())
        && fits(settings, facts)
        && readiness::other_kind(settings, facts).is_none()
}

fn fits(settings: &Settings, facts: &Facts) -> bool {
    let other_cluster = facts.state.ca.as_ref().and_then(|ca| settings.trust.names(ca)) == Some(false);
    settings.incomplete.is_none()
        && !other_cluster
        && !is_another_row(settings, facts)
        && loss(settings, facts).is_none()
}

/// Empty settings say nothing about the role: a joined node's config may have been removed.
pub fn is_empty(settings: &Settings) -> bool {
    matches!(settings.trust, Trust::Unset | Trust::FirstUse)
        && settings.role.is_none()
        && settings.labels.is_empty()
        && settings.taints.is_empty()
}

pub fn has_row(settings: &Settings) -> bool {
    settings.origins.of("node-name") == Some(Origins::FETCHED) && !settings.origins.is_name_a_pattern
}

/// Whether the settings name this machine in particular.
fn has_own_name(settings: &Settings) -> bool {
    settings.node_name.is_some() && !settings.origins.is_name_a_pattern
}

/// A row with another name is another machine's, for all that the node can tell.
pub fn is_another_row(settings: &Settings, facts: &Facts) -> bool {
    has_row(settings) && present_name(facts).is_some_and(|name| Some(name) != settings.node_name.as_deref())
}

/// A missing row or role that nobody has accepted.
pub fn loss(settings: &Settings, facts: &Facts) -> Option<Problem> {
    missing(settings, facts).filter(|_| !facts.request.is_order())
}

/// The row or role that the node had, and that whole settings no longer give it.
pub fn missing(settings: &Settings, facts: &Facts) -> Option<Problem> {
    let speaks = settings.incomplete.is_none() && !is_empty(settings);
    let had = &own_record(facts).filter(|_| speaks && disowned(facts).is_none())?.assignment;
    let is_named = settings.origins.of("role").is_some();
    // Another role's `match` also fits, and would take the place of one that was lost.
    let is_fallback = |role: &String| {
        !is_named && settings.role != had.role && (had.role_named || !settings.origins.roles.contains(role))
    };
    let (what, next) = match &had.role {
        _ if had.has_row && settings.origins.is_gone(Origins::FETCHED) => {
            ("the settings no longer have the config-url that named this node".to_owned(), "put it back")
        }
        _ if had.has_row && !has_own_name(settings) => (NO_ROW.to_owned(), CORRECT_ROW),
        Some(role) if settings.role.is_none() || is_fallback(role) => {
            (format!("the settings no longer give this node its role {role}"), "correct the row or the role")
        }
        _ => return None,
    };
    let message = format!("{what}; the node keeps its name and labels");
    Some(Problem::new(Reason::RoleMissing, message, format!("{next}; {ACCEPT}")))
}

const NO_ROW: &str = "the config service has no row for this machine";
const CORRECT_ROW: &str = "correct the inventory: a row needs this machine's MAC or serial";

/// A disk that a row named is on other hardware, which has no row. It may be a new board, whose pods'
/// data would go with a reset.
pub fn awaited_row(settings: &Settings, facts: &Facts, ca: &CaBundle) -> Option<Problem> {
    let record =
        facts.record.as_ref().filter(|_| own_record(facts).is_none() && !facts.request.is_order())?;
    let waits = record.assignment.has_row
        && record.assignment.hostname == facts.machine.hostname
        && record.ca.as_ref().is_some_and(|own| own.shares_a_key_with(ca))
        && !has_own_name(settings);
    let message = format!("{NO_ROW}, and its disk is that of {}", record.name.as_deref()?);
    waits.then(|| Problem::new(Reason::RoleMissing, message, format!("{CORRECT_ROW}; {ACCEPT}")))
}

/// What these settings give a node.
pub fn assignment(settings: &Settings, facts: &Facts) -> Assignment {
    let source = |key: &String| (key.clone(), settings.origins.of_label(key).unwrap_or_default().to_owned());
    Assignment {
        has_row: has_row(settings),
        role: settings.role.clone(),
        role_named: settings.origins.of("role").is_some(),
        labels: settings.labels.keys().map(source).collect(),
        hostname: facts.machine.hostname.clone(),
    }
}

/// The assignment to record, if the settings are followed. A label keeps its source for as long as it stays.
pub fn followed(settings: &Settings, facts: &Facts, node: &Node) -> Option<Assignment> {
    let mut new = is_known(settings, facts).then(|| assignment(settings, facts))?;
    let had = own_record(facts).into_iter().flat_map(|record| record.assignment.labels.clone());
    let stays = |(key, _): &(String, String)| {
        labels::lacked(settings, node).any(|lacked| lacked == key)
            || labels::lost_source(settings, facts, node, key).is_some()
    };
    new.labels.extend(had.filter(stays));
    Some(new)
}

pub fn was_given(node: &Node, taint: &Taint) -> bool {
    listed(node, Node::TAINTS).contains(taint.to_string().as_str())
}

/// The value for the annotation [`Node::TAINTS`].
pub fn given_taints(settings: &Settings, node: &Node) -> String {
    let carried = |taint: &&Taint| node.taints.contains(taint) || was_given(node, taint);
    let taints = settings.taints.iter().filter(carried).chain(stale_taints(settings, node));
    taints.format(",").to_string()
}

/// A node may not change its own taints, so a difference is reported. A taint that the Node once
/// had is not missed: start-up taints are there to be removed.
pub fn drift(settings: &Settings, facts: &Facts, name: &str, node: &Node) -> Option<Problem> {
    let missing =
        settings.taints.iter().filter(|taint| !node.taints.contains(taint) && !was_given(node, taint));
    let replaced =
        |old: &Taint| settings.taints.iter().any(|new| (&new.key, new.effect) == (&old.key, old.effect));
    let extra = stale_taints(settings, node).filter(|taint| !replaced(taint));
    let removals = extra.map(|taint| format!("{}:{:?}-", taint.key, taint.effect));
    let changes = missing.map(ToString::to_string).chain(removals).join(" ");
    let message = "the Node's taints differ from its role's, and a node may not change its own";
    let next = format!("kubectl taint node {name} --overwrite {changes}");
    (is_known(settings, facts) && !changes.is_empty()).then(|| Problem::new(Reason::RoleDrift, message, next))
}

/// Taints from an earlier role.
fn stale_taints<'a>(settings: &'a Settings, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| was_given(node, taint) && !settings.taints.contains(taint))
}

pub fn listed<'a>(node: &'a Node, annotation: &str) -> BTreeSet<&'a str> {
    node.annotations.get(annotation).into_iter().flat_map(|list| list.split(',')).collect()
}
