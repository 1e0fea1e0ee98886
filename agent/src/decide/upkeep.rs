//! Row 8: keeps the record, the claim and the labels true. A node with no record is adopted here.

use super::ownership::{claim, own_record, record_of_state};
use super::{address, change, cordon, departure, evidence, kubelet, labels, readiness, role, save};
use crate::model::{CaBundle, Drift, Facts, LastSeen, Node, NodeType, Record, Registration, Settings, Step};

const CONTROL_PLANES_FRESH_SECONDS: u64 = 3600;

/// `other` is the CA of another cluster that has just answered too.
pub fn steps(settings: &Settings, facts: &Facts, seen: &Registration, other: Option<&CaBundle>) -> Vec<Step> {
    let held = seen.lease.as_ref().and_then(|lease| lease.claim.as_ref());
    let node = seen.node.as_ref().filter(|node| readiness::is_registered(facts, node));
    let current = node.map(|node| current_record(settings, facts, node, seen));
    let Some(mut record) = current.or_else(|| record_of_state(facts).cloned()) else { return Vec::new() };
    if node.is_some() && kubelet::works(facts, seen) {
        record.working.clone_from(&record.applied);
    }
    if let Some(Ok(drift)) = facts.drift.as_ref().filter(|_| record.change.is_none()) {
        record = in_step(settings, facts, record, drift);
    }
    if let Some(other) = other {
        record = evidence::beside(record, other);
    }
    let mut steps = Vec::from_iter((facts.record.as_ref() != Some(&record)).then(|| save(record.clone())));
    let (Some(node), Some(id), Some(at)) = (node, &record.claim_id, record.claimed_at) else { return steps };
    let claim = claim(facts, id, at);
    if held != Some(&claim) {
        steps.push(Step::RestoreClaim(claim));
    }
    steps.extend(labels::patch(settings, facts, &record, node).map(Step::PatchNode));
    let is_due = |name: &String| {
        settings.set_hostname
            && role::describes_files(settings, facts)
            && facts.machine.hostname.as_ref() != Some(name)
    };
    steps.extend(record.name.clone().filter(is_due).map(Step::SetHostname));
    if is_time_to_ask_cluster(facts, &record) {
        steps.push(Step::RememberControlPlanes);
    }
    steps
}

pub fn is_time_to_ask_cluster(facts: &Facts, record: &Record) -> bool {
    facts.now.abs_diff(record.control_planes_at) > CONTROL_PLANES_FRESH_SECONDS
}

/// What follows when nothing is pending. An upgrade may have brought the cluster's config.
fn in_step(settings: &Settings, facts: &Facts, mut record: Record, drift: &Drift) -> Record {
    // An older agent noted none.
    if facts.request.is_service() && (drift.pending.is_empty() || record.applied_sources.is_empty()) {
        record.applied_sources = settings.origins.lasting();
    }
    if !drift.pending.is_empty() {
        return record;
    }
    record.failed_change.take_if(|_| drift.settled_for >= change::SETTLE);
    if let Some(applied) = record.applied.as_mut().filter(|_| facts.request.is_service()) {
        applied.environment.published_config.clone_from(&drift.inputs.environment.published_config);
        record.applied_by_hand = false;
    }
    record
}

fn current_record(settings: &Settings, facts: &Facts, node: &Node, seen: &Registration) -> Record {
    let held = seen.lease.as_ref().and_then(|lease| lease.claim.as_ref());
    let old = record_of_state(facts).cloned().unwrap_or_else(|| Record {
        kubelet_restarts: own_record(facts).map(|record| record.kubelet_restarts).unwrap_or_default(),
        ..Record::default()
    });
    let id = old.claim_id.as_ref().or(held.map(|claim| &claim.id)).unwrap_or(&facts.machine.spare_claim_id);
    let identity = if facts.machine.identity.is_empty() { &old.identity } else { &facts.machine.identity };
    let boot_id = &facts.machine.boot_id;
    let seen_now = || LastSeen { boot_id: boot_id.clone(), version: Some(seen.version.clone()) };
    let earlier = old.last_seen.clone().filter(|seen| seen.boot_id == *boot_id && seen.version.is_some());
    let has_its_type = node.is_control_plane() || facts.quirks().unit_is_control_plane();
    let held_since = held.filter(|claim| claim.id == *id).and_then(|claim| claim.at);
    // A lost record may have held a later claim, which a restore of etcd would bring back as another's.
    let held_since = held_since.max(old.claim_id.is_none().then_some(facts.now));
    Record {
        identity: identity.clone(),
        distribution: facts.distribution,
        node_type: if has_its_type { facts.node_type } else { NodeType::Worker },
        claim_id: Some(id.clone()),
        claimed_at: old.claimed_at.or(held_since).or(Some(facts.now)),
        name: facts.state.name.clone(),
        node_uid: Some(node.uid.clone()),
        ca: facts.state.ca.clone(),
        server: facts.state.server.clone(),
        last_seen: departure::stays_out(node).then(|| earlier.unwrap_or_else(seen_now)),
        floating_addresses: address::floating(facts, &old),
        assignment: role::followed(settings, facts, node).unwrap_or_else(|| old.assignment.clone()),
        ready_when: cordon::conditions(settings, facts).unwrap_or(&old.ready_when).clone(),
        ready_at_boot: boot_id.clone().filter(|_| cordon::is_open(settings, facts)),
        may_rejoin_datastore: old.may_rejoin_datastore && facts.is_removed_server,
        ..old
    }
}
