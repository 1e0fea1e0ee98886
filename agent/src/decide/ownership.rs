//! Whose state is on this disk, and what this machine is called.

use crate::model::{
    Access, Claim, Datastore, Facts, Identity, Likeness, Machine, Node, Phase, Record, Registration, Settings,
};

const FOREIGN: &str = "this disk's state was made on another machine";
const DISPLACED: &str = "another machine holds the name in the kubelet's credentials";

/// Why the kubelet must not start, if so. It needs no network.
pub fn gate(record: &Record, identity: &Identity, datastore: &Datastore) -> Option<&'static str> {
    match record.phase() {
        _ if *datastore != Datastore::Absent => None,
        _ if record.identity.compare(identity) == Likeness::Different => Some(FOREIGN),
        Phase::Resetting | Phase::Installing { .. } => Some("a reset or a join is under way"),
        Phase::Left => Some("this node has left its cluster; `muster-agent join` brings it back"),
        Phase::Displaced => Some(DISPLACED),
        Phase::Promoting | Phase::Member => None,
    }
}

pub fn phase(facts: &Facts) -> Phase {
    own_record(facts).map_or(Phase::Member, Record::phase)
}

/// The record, unless another machine wrote it.
pub fn own_record(facts: &Facts) -> Option<&Record> {
    facts.record.as_ref().filter(|record| likeness(facts, record) != Likeness::Different)
}

fn likeness(facts: &Facts, record: &Record) -> Likeness {
    record.identity.compare(&facts.machine.identity)
}

/// The name that this node should have.
pub fn node_name<'a>(settings: &'a Settings, facts: &'a Facts) -> Option<&'a str> {
    let recorded =
        own_record(facts).filter(|_| !is_unproven(facts)).and_then(|record| record.name.as_deref());
    settings.node_name.as_deref().or(recorded).or(facts.machine.hostname.as_deref())
}

/// The name under which the kubelet's files would start it, unless they are another machine's.
pub fn present_name(facts: &Facts) -> Option<&str> {
    let state = Some(&facts.state).filter(|state| state.present && disowned(facts).is_none())?;
    let recorded = own_record(facts).and_then(|record| record.name.as_deref());
    // Whole flags that name no node leave the kubelet to use the hostname.
    state.name.as_deref().or(recorded).or(facts.machine.hostname.as_deref().filter(|_| state.configured))
}

/// Whether the record shows that this very machine has been a node with these files.
pub fn is_proven(facts: &Facts) -> bool {
    facts.record.iter().any(|record| record.name.is_some() && likeness(facts, record) == Likeness::Same)
}

/// Why the credentials on disk are not this machine's to use, if so.
pub fn disowned(facts: &Facts) -> Option<&'static str> {
    match (&facts.record, own_record(facts)) {
        (Some(_), None) => Some(FOREIGN),
        (_, Some(record)) if record.phase() == Phase::Displaced => Some(DISPLACED),
        _ => (is_unproven(facts) || is_displaced(facts)).then_some(DISPLACED),
    }
}

/// The record to save on first seeing that another machine has our name, so that `gate` knows.
pub fn displaced_record(facts: &Facts) -> Option<Record> {
    let mut record = match (&facts.record, own_record(facts)) {
        (None, _) => Record { identity: facts.machine.identity.clone(), ..Record::default() },
        (_, Some(record)) if record.phase() != Phase::Displaced => record.clone(),
        _ => return None,
    };
    if is_unproven(facts) {
        (record.name, record.claim_id) = (None, None);
    }
    // A wrong verdict must not keep a control plane from being adopted later.
    (facts.datastore == Datastore::Absent).then(|| record.displace())
}

/// The record, if it is about the credentials on disk. A person may have joined anew without us.
pub fn record_of_state(facts: &Facts) -> Option<&Record> {
    let same_ca = |record: &Record| matches!((&record.ca, &facts.state.ca), (Some(a), Some(b)) if a.shares_a_key_with(b));
    own_record(facts)
        .filter(|record| record.name.is_some() && record.name == facts.state.name && same_ca(record))
}

pub fn claim(facts: &Facts, id: &str, at: u64) -> Claim {
    let address = facts.address.as_ref().map(|address| address.ip);
    Claim { id: id.to_owned(), hardware: facts.machine.identity.clone(), address, at: Some(at) }
}

pub fn has_our_uuid(node: &Node, machine: &Machine) -> bool {
    machine.system_uuid.as_ref().is_some_and(|uuid| uuid.eq_ignore_ascii_case(&node.system_uuid))
}

pub fn shows_this_machine(node: &Node, machine: &Machine) -> bool {
    has_our_uuid(node, machine)
        || machine.boot_id.as_ref() == Some(&node.boot_id)
        || node.internal_addresses.iter().any(|ip| machine.holds(*ip))
}

pub fn registration(facts: &Facts) -> Option<&Registration> {
    match &facts.standing {
        Some(Access::Accepted(registration)) => Some(registration),
        _ => None,
    }
}

/// Nothing on disk ties the state to this machine, and its Node shows another.
fn is_unproven(facts: &Facts) -> bool {
    let proven = record_of_state(facts).is_some_and(|record| likeness(facts, record) == Likeness::Same);
    let node = registration(facts).and_then(|registration| registration.node.as_ref());
    // A kubelet that has only just registered has not reported its addresses yet.
    let another =
        |node: &Node| !node.internal_addresses.is_empty() && !shows_this_machine(node, &facts.machine);
    !proven && node.is_some_and(another)
}

fn is_displaced(facts: &Facts) -> bool {
    let lease = registration(facts).and_then(|registration| registration.lease.as_ref());
    let Some(claim) = lease.and_then(|lease| lease.claim.as_ref()) else { return false };
    let hardware = claim.hardware.compare(&facts.machine.identity);
    let at_our_address = claim.address.is_some_and(|ip| facts.machine.holds(ip));
    let Some(record) = record_of_state(facts).filter(|record| record.claim_id.is_some()) else {
        return hardware == Likeness::Different || (hardware == Likeness::Unknown && !at_our_address);
    };
    // A restore of etcd brings back the claims that ours replaced.
    let is_older = match (claim.at, record.claimed_at) {
        (Some(theirs), Some(ours)) => theirs < ours,
        _ => hardware == Likeness::Same && at_our_address,
    };
    record.claim_id.as_ref() != Some(&claim.id) && !is_older
}
