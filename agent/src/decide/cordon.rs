//! The node cordons itself for a drain, and at each boot until `ready-when` holds. It lifts no other cordon.

use super::ownership::record_of_state;
use super::role;
use crate::model::{Facts, Node, Outcome, Problem, ReadyWhen, Reason, Settings, Step};

pub const FOR_READY_WHEN: &str = "ready-when";

/// The settings' conditions, or else the last that were known.
pub fn conditions<'a>(settings: &'a Settings, facts: &'a Facts) -> Option<&'a ReadyWhen> {
    let recorded = record_of_state(facts).map(|record| &record.ready_when).filter(|known| !known.is_empty());
    role::describes_files(settings, facts).then_some(&settings.ready_when).or(recorded)
}

/// Once they have, a file that goes or a unit that restarts is no reason to close the node.
pub fn have_held(facts: &Facts) -> bool {
    record_of_state(facts)
        .is_some_and(|record| record.ready_at_boot.is_some() && record.ready_at_boot == facts.machine.boot_id)
}

pub fn is_open(settings: &Settings, facts: &Facts) -> bool {
    let are_known =
        conditions(settings, facts).is_some() || (settings.incomplete.is_none() && role::is_empty(settings));
    have_held(facts) || (are_known && facts.awaited.is_empty())
}

pub fn step(settings: &Settings, facts: &Facts, node: &Node, outcome: &Outcome) -> Option<Step> {
    let drains =
        record_of_state(facts).and_then(|record| record.change.as_ref()).is_some_and(|change| change.drains);
    match (!facts.awaited.is_empty()).then_some(FOR_READY_WHEN).or(drains.then_some("drain")) {
        Some(purpose) => (!node.cordoned).then_some(Step::Cordon(purpose)),
        None => (node.has_own_cordon() && outcome.kubelet_works && is_open(settings, facts))
            .then_some(Step::Uncordon),
    }
}

pub fn awaited(facts: &Facts) -> Option<Problem> {
    let message = format!("the node takes no new pods until these are there: {}", facts.awaited.join(", "));
    let next = "see ready-when, and the set-up that brings them";
    (!facts.awaited.is_empty()).then(|| Problem::new(Reason::WaitingForConditions, message, next))
}
