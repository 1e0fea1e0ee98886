//! The smallest repair that works: wait, restart the kubelet, replace credentials, reset.
//!
//! `decide` is pure. Where it needs a fact that costs a request, it asks for it, so a healthy node
//! pays for none that it does not use. The rows are those of `docs/repairs.md`.

mod address;
mod balancer;
mod departure;
mod evidence;
mod kubelet;
mod labels;
mod member;
mod name;
mod ownership;
mod readiness;
mod rejoin;
mod role;
#[cfg(test)]
mod tests;
mod upkeep;

pub(crate) use address::usable_addresses;
pub use balancer::balancer_endpoints;
pub use departure::left;
pub(crate) use evidence::own_server;
pub(crate) use ownership::present_name;
pub use ownership::{gate, node_name, own_record};
pub use rejoin::repair_for;
pub(crate) use role::{assignment, is_known as is_role_known};

use crate::model::{
    Credentials, Datastore, Facts, Outcome, Plan, Problem, Question, Reason, Record, Settings, Standing,
    Step, Then,
};

pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    let plan = first_row_that_fits(settings, facts);
    let repairs = plan.then == Then::Again || plan.steps.contains(&Step::RestartKubelet);
    match &facts.rival {
        Some(tool) if repairs => report(Problem::new(
            Reason::WaitingForHost,
            format!("{tool} is running, so nothing is repaired meanwhile"),
            "to keep the node out afterwards, run `systemctl disable --now muster-agent`",
        )),
        _ => plan,
    }
}

fn first_row_that_fits(settings: &Settings, facts: &Facts) -> Plan {
    if let Some(problem) = &facts.unreadable_record {
        return only_look(settings, facts, problem);
    }
    if let Some(plan) = own_record(facts).and_then(|record| finish(facts, record)) {
        return plan.in_row(1);
    }
    if let Some(record) = own_record(facts).filter(|record| record.left) {
        return departure::stay_out(facts, record).in_row(2);
    }
    if let Some(why) = ownership::disowned(facts) {
        return Plan { row: Some(3), ..disown(settings, facts, why) };
    }
    match (&facts.state.credentials, &facts.standing) {
        (Credentials::Missing | Credentials::Corrupt(_) | Credentials::Unknown(_), _) => {
            rejoin::decide(settings, facts)
        }
        // Only the server can say whether "expired" is this host's clock.
        (_, None) => {
            let steps = facts.balancer_stopped.then_some(Step::StartBalancer).into_iter().collect();
            Plan { steps, ..ask(Question::Standing) }
        }
        (_, Some(Standing::Accepted(registration))) => {
            member::decide(settings, facts, registration).in_row(8)
        }
        (_, Some(_)) => kubelet::start(facts).unwrap_or_else(|| rejoin::decide(settings, facts)),
    }
}

/// Without its record the agent cannot know what is safe, but it can still say how the node is.
fn only_look(settings: &Settings, facts: &Facts, problem: &Problem) -> Plan {
    match (&facts.state.credentials, &facts.standing) {
        (Credentials::Usable, None) => ask(Question::Standing),
        _ => report(despite(settings, facts, problem.clone())),
    }
}

/// The node's true facts, under a problem of the agent's own.
pub(crate) fn despite(settings: &Settings, facts: &Facts, why: Problem) -> Outcome {
    match ownership::registration(facts).filter(|_| !is_disowned(facts)) {
        Some(seen) => Outcome { dissent: Some(why.clone()), why, ..readiness::judge(settings, facts, seen) },
        None => why.into(),
    }
}

/// Row 1.
fn finish(facts: &Facts, record: &Record) -> Option<Plan> {
    let begun = record.begun?;
    match &facts.datastore {
        Datastore::Possible(evidence) if begun.replaces_credentials() => {
            let steps = Vec::from_iter((!facts.is_datastore_in_doubt).then(|| save(abandoned(record))));
            Some(Plan { steps, ..report(holds_datastore(evidence)) })
        }
        _ if begun.replaces_credentials() => Some(act(vec![Step::Finish])),
        _ if facts.state.credentials == Credentials::Usable => Some(act(vec![Step::JoinControlPlane])),
        // A person has undone the half-made control plane, so the join starts again.
        _ => None,
    }
}

/// The record without the work that was begun. Work that only waited would go on as soon as somebody
/// moved the datastore aside.
pub(crate) fn abandoned(record: &Record) -> Record {
    let Record { identity, distribution, node_type, runtime_socket, cni_configs_before, .. } = record.clone();
    Record { identity, distribution, node_type, runtime_socket, cni_configs_before, ..Record::default() }
}

/// Whether the credentials on disk are another machine's.
pub fn is_disowned(facts: &Facts) -> bool {
    ownership::disowned(facts).is_some()
}

/// Row 3: the credentials on disk are another machine's, so they must not be used.
fn disown(settings: &Settings, facts: &Facts, why: &str) -> Plan {
    let mut plan = rejoin::decide(settings, facts);
    if let Then::Report(outcome) = &mut plan.then {
        outcome.why.message = format!("{why}; {}", outcome.why.message);
    }
    let mark = ownership::outclaimed_record(facts).map(save);
    plan.steps = mark.into_iter().chain(kubelet::stop(facts)).chain(plan.steps).collect();
    plan
}

pub fn holds_datastore(evidence: &str) -> Problem {
    Problem::new(
        Reason::HoldsDatastore,
        format!("this host may hold a cluster's data, so Muster will not touch it: {evidence}"),
        "correct the settings, or repair its kubelet with the distribution's own tools",
    )
}

fn save(record: Record) -> Step {
    Step::SaveRecord(Box::new(record))
}

fn act(steps: Vec<Step>) -> Plan {
    Plan { steps, then: Then::Again, row: None }
}

fn ask(question: Question) -> Plan {
    Plan { steps: Vec::new(), then: Then::Ask(question), row: None }
}

fn report(outcome: impl Into<Outcome>) -> Plan {
    Plan { steps: Vec::new(), then: Then::Report(outcome.into()), row: None }
}
