//! A kubelet that does not work has nothing to lose, so it gets every correction at once.
//! If that does not help, it gets back what last worked.

use std::time::Duration;

use super::kubelet::{STEADY, may_have_been_cut_off};
use super::ownership::record_of_state;
use super::{act, ask, readiness, role};
use crate::model::{Datastore, Facts, Inputs, Kubelet, Outcome, Plan, Question, Record, Settings, Step};

/// Longer than a kubelet takes to come back from one crash.
const CRASH_LOOP: Duration = Duration::from_secs(20);

/// Part of row 4. A node that Muster adopted keeps its files.
pub fn decide(settings: &Settings, facts: &Facts, outcome: &Outcome) -> Option<Plan> {
    let record = record_of_state(facts).filter(|record| record.address.is_some())?;
    let describes_node = role::is_known(settings, facts) && readiness::other_kind(settings, facts).is_none();
    let has_all_settings = facts.request.by_hand || !record.applied_by_hand;
    if outcome.kubelet_works || !describes_node || !has_all_settings || !is_failing(facts, record) {
        return None;
    }
    // A process that has only just started may be the one that lasts.
    let is_young = facts.kubelet_process.is_some_and(|age| age < STEADY);
    let is_due =
        (!record.has_worked() && !is_young) || facts.request.by_hand || facts.crash_loop_for >= CRASH_LOOP;
    let has_failed =
        |inputs: &Inputs| record.failed_change.iter().any(|failed| failed.revision == inputs.revision());
    match &facts.inputs {
        None => Some(ask(Question::Inputs)),
        Some(Ok(inputs)) if is_due && !has_failed(inputs) && Some(inputs) != record.applied.as_ref() => {
            Some(act(vec![Step::RewriteFiles]).in_row(4))
        }
        Some(Ok(_)) if facts.crash_loop_for >= CRASH_LOOP && record.last_working().is_some() => {
            Some(act(vec![Step::RestoreFiles]).in_row(4))
        }
        Some(_) => None,
    }
}

fn is_failing(facts: &Facts, record: &Record) -> bool {
    // Without the inputs of the files, a person's changes to them cannot be told, or kept.
    let are_files_known = record.applied.is_some();
    if record.has_worked() {
        let is_down = facts.kubelet_crashed && facts.kubelet == Kubelet::Stopped;
        is_down && are_files_known && facts.datastore == Datastore::Absent
    } else if matches!(facts.kubelet, Kubelet::Running(age) if age >= STEADY) {
        (facts.kubelet_crashed || are_files_known) && !may_have_been_cut_off(facts)
    } else {
        facts.kubelet_crashed
    }
}
