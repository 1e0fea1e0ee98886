//! The smallest repair that works: wait, restart the kubelet, replace credentials, reset.
//!
//! `decide` is pure. Where it needs a fact that costs a request, it asks for it, so a healthy node
//! pays for none that it does not use. The rows are those of `docs/repairs.md`.

mod balancer;
mod member;
mod name;
mod ownership;
mod readiness;
mod rejoin;
mod role;
#[cfg(test)]
mod tests;

pub use balancer::balancer_endpoints;
pub use member::left;
pub use ownership::{gate, node_name, own_record};
pub use rejoin::repair_for;

use crate::model::{
    Credentials, Datastore, Facts, Kubelet, Outcome, Plan, Problem, Question, Reason, Record, Settings,
    Standing, Step, Then,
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
    let record = own_record(facts);
    if let Some(begun) = record.and_then(|record| record.begun) {
        match &facts.datastore {
            Datastore::Possible(evidence) if begun.reset => return report(holds_datastore(evidence)),
            _ if begun.replaces_credentials() => return act(vec![Step::Finish]),
            _ if facts.state.credentials == Credentials::Usable => return act(vec![Step::JoinControlPlane]),
            // A person has undone the half-made control plane, so the join starts again.
            _ => {}
        }
    }
    if record.is_some_and(|record| record.left) {
        return Plan { steps: stop_kubelet(facts), ..report(member::left()) };
    }
    if let Some(why) = ownership::disowned(facts) {
        return disown(settings, facts, why);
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
        (_, Some(Standing::Accepted(registration))) => member::decide(settings, facts, registration),
        (_, Some(_)) => start_kubelet(facts).unwrap_or_else(|| rejoin::decide(settings, facts)),
    }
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
    plan.steps = mark.into_iter().chain(stop_kubelet(facts)).chain(plan.steps).collect();
    plan
}

/// Row 4. While its restarts back off, the later rows apply.
fn start_kubelet(facts: &Facts) -> Option<Plan> {
    let startable = facts.state.credentials == Credentials::Usable && facts.kubelet == Kubelet::Stopped;
    (startable && may_restart(facts)).then(|| act(vec![Step::StartKubelet]))
}

/// How long a kubelet may take to register. k3s first imports its images and starts its runtime.
fn start_up_time(facts: &Facts) -> std::time::Duration {
    std::time::Duration::from_secs(if facts.distribution.is_rancher() { 600 } else { 60 })
}

fn may_restart(facts: &Facts) -> bool {
    facts.record.as_ref().is_none_or(|record| record.kubelet_restarts.wait(facts.now).is_none())
}

/// A kubelet that may be running etcd is left alone.
fn stop_kubelet(facts: &Facts) -> Vec<Step> {
    let stop = facts.kubelet != Kubelet::Stopped && facts.datastore == Datastore::Absent;
    stop.then_some(Step::StopKubelet).into_iter().collect()
}

pub fn holds_datastore(evidence: &str) -> Problem {
    Problem::new(
        Reason::HoldsDatastore,
        format!("this host may hold a cluster's data, so Muster will not touch it: {evidence}"),
        "to retire a control-plane host, run `systemctl disable --now muster-agent`, then `kubeadm reset` or \
         the uninstall script of k3s or RKE2",
    )
}

fn save(record: Record) -> Step {
    Step::SaveRecord(Box::new(record))
}

fn act(steps: Vec<Step>) -> Plan {
    Plan { steps, then: Then::Again }
}

fn ask(question: Question) -> Plan {
    Plan { steps: Vec::new(), then: Then::Ask(question) }
}

fn report(outcome: impl Into<Outcome>) -> Plan {
    Plan { steps: Vec::new(), then: Then::Report(outcome.into()) }
}
