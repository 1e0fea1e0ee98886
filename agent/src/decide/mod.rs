//! The smallest repair that works: wait, restart the kubelet, replace credentials, reset.
//!
//! `decide` is pure. Where it needs a fact that costs a request, it asks for it, so a healthy node
//! pays for none that it does not use. The rows are those of `docs/repairs.md`.

mod address;
mod balancer;
mod change;
mod cordon;
mod departure;
mod evidence;
mod kubelet;
mod labels;
mod maintenance;
mod member;
mod name;
mod ownership;
mod readiness;
mod rejoin;
mod renewal;
mod retirement;
mod rewrite;
mod role;
#[cfg(test)]
mod tests;
mod trial;
mod upkeep;

pub(crate) use address::usable_addresses;
pub use balancer::balancer_endpoints;
pub(crate) use change::{obstacle as obstacle_to_change, recorded_progress};
pub(crate) use cordon::{FOR_READY_WHEN, conditions, have_held as have_conditions_held};
pub use departure::left;
pub(crate) use departure::removed_server;
pub(crate) use evidence::own_server;
pub(crate) use kubelet::{STEADY, renews_unregistered};
pub(crate) use labels::to_come as labels_to_come;
pub use ownership::{gate, node_name, own_record};
pub(crate) use ownership::{present_name, registration};
pub(crate) use rejoin::known_ca;
pub use rejoin::repair_for;
pub(crate) use role::{assignment, is_known as is_role_known};
pub(crate) use trial::time_allowed;

use crate::model::{
    Access, Credentials, Datastore, Facts, Outcome, Phase, Plan, Problem, Question, Reason, Record, Settings,
    Stage, Step, Then,
};

pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    let plan = first_row_that_fits(settings, facts);
    let plan = match facts.pause.filter(|_| !facts.request.is_order()) {
        Some(pause) => maintenance::restrain(settings, facts, pause, plan),
        None => plan,
    };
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
    match own_record(facts).map(|record| (record.phase(), record)) {
        Some((Phase::Resetting | Phase::Installing { .. }, record)) => {
            return finish(facts, record).in_row(1);
        }
        _ if retirement::is_ordered(settings, facts) => return retirement::decide(settings, facts).in_row(2),
        Some((Phase::Promoting, _)) if may_promote(settings, facts) => {
            return act(vec![Step::JoinControlPlane]).in_row(1);
        }
        Some((_, record)) if facts.is_removed_server && !record.may_rejoin_datastore => {
            return report(departure::removed_server()).in_row(2);
        }
        Some((Phase::Left, _)) if settings.retired.is_some() && !facts.state.present => {
            return report(settings.incomplete.clone().unwrap_or_else(left)).in_row(2);
        }
        Some((Phase::Left, record)) => return departure::stay_out(facts, record).in_row(2),
        _ => {}
    }
    if let Some(why) = ownership::disowned(facts) {
        return Plan { row: Some(3), ..disown(settings, facts, why) };
    }
    let change = own_record(facts).and_then(|record| record.change.as_ref());
    if let Some(change) = change.filter(|change| change.stage != Stage::Draining) {
        return trial::decide(settings, facts, change).in_row(1);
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
        (_, Some(Access::Accepted(registration))) => member::decide(settings, facts, registration).in_row(8),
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
fn finish(facts: &Facts, record: &Record) -> Plan {
    let Datastore::Possible(evidence) = &facts.datastore else { return act(vec![Step::Finish]) };
    let steps = Vec::from_iter((!facts.is_datastore_in_doubt).then(|| save(record.clone().abandon())));
    Plan { steps, ..report(holds_datastore(evidence)) }
}

/// It begins once the kubelet works, since an etcd member that never starts can cost the quorum. Once begun
/// it goes on, unless a person has undone the half-made control plane.
fn may_promote(settings: &Settings, facts: &Facts) -> bool {
    let works = |seen| readiness::judge(settings, facts, seen).kubelet_works && !is_disowned(facts);
    facts.state.credentials == Credentials::Usable
        && (facts.datastore != Datastore::Absent || ownership::registration(facts).is_some_and(works))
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
    let mark = ownership::displaced_record(facts).map(save);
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

/// Whether the cluster has yet to be asked about credentials that it might accept.
fn lacks_standing(facts: &Facts) -> bool {
    facts.state.credentials == Credentials::Usable && facts.standing.is_none()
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

/// Only a certificate for a name shows what the cluster holds under it.
fn ask_about(name: &str) -> Plan {
    Plan { steps: vec![Step::RequestCertificate(name.to_owned())], ..ask(Question::Name(name.to_owned())) }
}

fn report(outcome: impl Into<Outcome>) -> Plan {
    Plan { steps: Vec::new(), then: Then::Report(outcome.into()), row: None }
}
