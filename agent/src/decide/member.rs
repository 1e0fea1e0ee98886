//! Rows 4 to 8: the kubelet's cluster accepts its credentials.

use std::time::Duration;

use super::ownership::{claim, own_record, record_of_state};
use super::{
    act, ask, balancer, may_restart, readiness, rejoin, report, role, save, start_kubelet, start_up_time,
};
use crate::model::{
    Datastore, Facts, Kubelet, Node, NodeType, Outcome, Plan, Problem, Question, Reason, Record,
    Registration, ResetPolicy, Settings, Sighting, Step,
};

/// A kubelet registers once per start.
const TIME_TO_REGISTER_AGAIN: Duration = Duration::from_secs(15);
const CONTROL_PLANES_FRESH_SECONDS: u64 = 3600;

pub fn decide(settings: &Settings, facts: &Facts, registration: &Registration) -> Plan {
    let record = record_of_state(facts);
    let seen_this_boot = Some(Sighting { boot_id: facts.machine.boot_id.clone() });
    // Before row 4, or a kubelet that was stopped for the farewell would bring the Node back.
    // A k3s server's unit is also its API server and its datastore.
    let may_stop = !facts.distribution.is_rancher() || facts.datastore == Datastore::Absent;
    if let Some(record) =
        record.filter(|record| may_stop && registration.node.is_none() && record.last_seen == seen_this_boot)
    {
        let record = Record { left: true, last_seen: None, node_uid: None, ..record.clone() };
        return Plan { steps: vec![save(record), Step::StopKubelet], ..report(left()) };
    }
    if let Some(plan) = start_kubelet(facts) {
        return plan;
    }
    let mut outcome = readiness::judge(settings, facts, registration.node.as_ref());
    let on_detour = record.is_some_and(|record| record.detour);
    let doubted = names_another_cluster(settings, facts);
    match &facts.cluster {
        None if doubted || on_detour => return ask(Question::Cluster),
        Some(Ok(cluster)) if !facts.state.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&cluster.ca)) => {
            if settings.reset == ResetPolicy::Always {
                return rejoin::decide(settings, facts);
            }
            let why = member_of_other_cluster(facts);
            return report(Outcome { dissent: Some(why.clone()), why, ..outcome });
        }
        Some(Ok(cluster)) if on_detour && !cluster.detour && may_restart(facts) => {
            return act(vec![Step::ChangeServer(cluster.server.clone())]);
        }
        Some(Err(problem)) if doubted => outcome.dissent = Some(problem.clone()),
        _ => {}
    }
    if let (Some(old), Some(new)) = (record.and_then(|record| record.address), &facts.address)
        && !facts.machine.holds(old)
        && settings.incomplete.is_none()
        && facts.datastore == Datastore::Absent
        && may_restart(facts)
    {
        return act(vec![Step::ChangeAddress(new.ip)]);
    }
    if let Some(step) = balancer::switch(settings, facts) {
        return act(vec![step]);
    }
    match &registration.node {
        Some(node) => Plan { steps: upkeep(settings, facts, registration, node), ..report(outcome) },
        None => without_node(facts, record, outcome),
    }
}

pub fn left() -> Problem {
    Problem::new(Reason::Left, "this node has left its cluster", "run `muster-agent join` to bring it back")
}

fn names_another_cluster(settings: &Settings, facts: &Facts) -> bool {
    match facts.state.ca.as_ref().and_then(|ca| settings.trust.names(ca)) {
        _ if settings.incomplete.is_some() => false,
        Some(named) => !named,
        // Without a pin, worth the requests only when a person waits for the answer.
        None => {
            let listed = facts.state.server.as_ref().is_some_and(|server| settings.servers.contains(server));
            facts.request.by_hand && !settings.servers.is_empty() && !listed
        }
    }
}

fn member_of_other_cluster(facts: &Facts) -> Problem {
    let server = facts.state.server.as_ref().map(ToString::to_string).unwrap_or_default();
    Problem::new(
        Reason::MemberOfOtherCluster,
        format!("this is a working node of the cluster at {server}, and the settings name another one"),
        "drain it, run `muster-agent reset` and join again; or set `reset: always`",
    )
}

/// Row 7.
fn without_node(facts: &Facts, record: Option<&Record>, outcome: Outcome) -> Plan {
    let was_registered = record.is_some_and(|record| record.node_uid.is_some());
    let (patience, why) = if was_registered {
        let next = "to remove a node for good, drain it before deleting it, or run `muster-agent reset`";
        (
            TIME_TO_REGISTER_AGAIN,
            Problem::new(Reason::NodeDeleted, "the Node was deleted; it will register again", next),
        )
    } else {
        (start_up_time(facts), readiness::kubelet_failed(facts, "the kubelet runs but has not registered"))
    };
    // Doubled with each recent restart, so that a slow machine's kubelet is not cut short for ever.
    let restarts = facts.record.as_ref().map_or(0, |record| record.kubelet_restarts.recent(facts.now));
    let patience = patience * (1 << restarts.min(3));
    match facts.kubelet {
        Kubelet::Running(age) if age >= patience => {
            // Without its Node, k3s gets back in only with a token, and would try a dead one for ever.
            let obstacle = match &facts.cluster {
                None if facts.distribution.is_rancher() => return ask(Question::Cluster),
                cluster => cluster.iter().flatten().find_map(|cluster| cluster.obstacle.clone()),
            };
            if let Some(why) = obstacle.filter(|problem| problem.reason == Reason::TokenRejected) {
                return report(Outcome { why, ..outcome });
            }
            let steps = may_restart(facts).then_some(Step::RestartKubelet).into_iter().collect();
            Plan { steps, ..report(Outcome { why, ..outcome }) }
        }
        _ => report(outcome),
    }
}

/// Row 8: keeps the record, the claim and the labels true. A node with no record is adopted here.
fn upkeep(settings: &Settings, facts: &Facts, registration: &Registration, node: &Node) -> Vec<Step> {
    if !readiness::is_registered(facts, node) {
        return Vec::new();
    }
    let held = registration.lease.as_ref().and_then(|lease| lease.claim.as_ref());
    let old = record_of_state(facts).cloned().unwrap_or_else(|| Record {
        kubelet_restarts: own_record(facts).map(|record| record.kubelet_restarts).unwrap_or_default(),
        ..Record::default()
    });
    let known_id = old.claim_id.as_ref().or(held.map(|claim| &claim.id));
    let id = known_id.unwrap_or(&facts.machine.spare_claim_id).clone();
    let identity = if facts.machine.identity.is_empty() { &old.identity } else { &facts.machine.identity };
    let stays_out = node.cordoned || node.is_control_plane();
    let record = Record {
        identity: identity.clone(),
        distribution: facts.distribution,
        node_type: if node.is_control_plane() || facts.distribution.is_rancher() {
            facts.node_type
        } else {
            NodeType::Worker
        },
        claim_id: Some(id.clone()),
        name: facts.state.name.clone(),
        node_uid: Some(node.uid.clone()),
        ca: facts.state.ca.clone(),
        last_seen: stays_out.then(|| Sighting { boot_id: facts.machine.boot_id.clone() }),
        ..old
    };
    let mut steps = Vec::new();
    if facts.record.as_ref() != Some(&record) {
        steps.push(save(record.clone()));
    }
    let claim = claim(facts, &id);
    if held != Some(&claim) {
        steps.push(Step::RestoreClaim(claim));
    }
    steps.extend(role::patch(settings, &record, node).map(Step::PatchNode));
    if facts.now.abs_diff(record.control_planes_at) > CONTROL_PLANES_FRESH_SECONDS {
        steps.push(Step::RememberControlPlanes);
    }
    steps
}
