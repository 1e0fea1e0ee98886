//! When a node name may be taken. A token gets a certificate for any name, so this is the only guard.

use std::time::Duration;

use super::ownership::{has_our_uuid, phase};
use super::readiness::is_registered;
use crate::model::{
    Claim, Credentials, Facts, Likeness, NameFacts, NodeType, Phase, Problem, Reason, Settings,
};

/// Three missed renewals of a kubelet's Lease.
const QUIET: Duration = Duration::from_secs(30);
const LONG_GONE: Duration = Duration::from_secs(300);
const RENAME: &str = "give this host another hostname or node-name";
const HURRY: &str = "if it is gone for good, `muster-agent join --take-name` waits 30 s";

/// Why the name cannot be taken now, if so.
pub fn obstacle(settings: &Settings, facts: &Facts, seen: &NameFacts, ours: &Claim) -> Option<Problem> {
    let name = &seen.name;
    let (node, lease) = (seen.registration.node.as_ref(), seen.registration.lease.as_ref());
    let conflict = |what: String| Some(Problem::new(Reason::NameConflict, what, RENAME));
    let after = |wait: Duration, holder: &str| {
        let next = if wait > QUIET { HURRY } else { "" };
        let message =
            format!("{name} {holder}; it is taken once its Lease has been quiet for {} s", wait.as_secs());
        (seen.unchanged_for < wait).then(|| Problem::new(Reason::WaitingForPredecessor, message, next))
    };
    if facts.node_type == NodeType::Worker && node.is_some_and(|node| node.is_control_plane()) {
        let mut next = RENAME.to_owned();
        if node.is_some_and(|node| !node.ready) && seen.unchanged_for >= LONG_GONE {
            next += &format!("; or, if that machine is gone for good, run `kubectl delete node {name}`");
        }
        return Some(Problem::new(Reason::NameConflict, format!("{name} is a control-plane node"), next));
    }
    // A Node that no kubelet has reported on was made in advance, for whoever comes.
    if lease.is_none() && node.is_none_or(|node| node.boot_id.is_empty()) {
        return if seen.was_held { after(QUIET, "was another machine's just now") } else { None };
    }
    let claim = lease.and_then(|lease| lease.claim.as_ref());
    let held_by_us = is_held_by_us(facts, seen, ours);
    let mut addresses = node.map(|node| node.internal_addresses.clone()).unwrap_or_default();
    // Between a claim and its kubelet's first report, only the claim knows the holder's address.
    if let Some(claim) = claim.filter(|claim| addresses.is_empty() || claim.id != ours.id) {
        addresses = claim.address.map_or(addresses, |address| vec![address]);
    }
    let at_our_address = addresses.iter().any(|ip| facts.machine.holds(*ip));
    let holder = match addresses.first() {
        Some(address) => format!("is held by a machine at {address}"),
        None => "is held by another machine".to_owned(),
    };
    // A machine that lost the name finds its old claim again after a restore of etcd.
    let was_displaced = phase(facts) == Phase::Displaced && claim.is_some_and(|claim| claim.id != ours.id);
    // The address has changed, but the kubelet that renews is this boot's own.
    let is_own_kubelet =
        facts.kubelet_process.is_some() && node.is_some_and(|node| is_registered(facts, node));
    if held_by_us && !was_displaced && (at_our_address || addresses.is_empty() || is_own_kubelet) {
        None
    } else if seen.seen_to_renew && seen.unchanged_for < QUIET {
        conflict(format!("{name} {holder}, which is alive"))
    } else if held_by_us || at_our_address || facts.request.take_name {
        after(QUIET, &holder)
    } else {
        match settings.take_name_after {
            Some(wait) => after(wait.max(QUIET), &holder),
            None => conflict(format!("{name} {holder}, and the settings say `take-name-after: never`")),
        }
    }
}

/// A restore of etcd can bring back our claim with a former address, and take away the Node that shows our
/// kubelet. Only stopping that kubelet tells whether it is the one that renews.
pub fn may_be_own_renewals(facts: &Facts, seen: &NameFacts, ours: &Claim) -> bool {
    seen.seen_to_renew
        && is_held_by_us(facts, seen, ours)
        && facts.state.credentials != Credentials::Usable
        && !seen.registration.node.iter().any(|node| is_registered(facts, node))
}

/// The claim outranks the Node, which a returning kubelet overwrites before it is stopped.
fn is_held_by_us(facts: &Facts, seen: &NameFacts, ours: &Claim) -> bool {
    match seen.registration.lease.as_ref().and_then(|lease| lease.claim.as_ref()) {
        Some(claim) => claim.id == ours.id || claim.hardware.compare(&ours.hardware) == Likeness::Same,
        None => seen.registration.node.iter().any(|node| has_our_uuid(node, &facts.machine)),
    }
}
