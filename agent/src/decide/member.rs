//! Rows 4 to 8: the kubelet's cluster accepts its credentials.

use std::time::Duration;

use super::kubelet::{self, may_restart};
use super::ownership::record_of_state;
use super::{
    act, address, ask, balancer, change, departure, readiness, rejoin, renewal, report, rewrite, upkeep,
};
use crate::model::{
    Facts, Kubelet, Outcome, Plan, Problem, Question, Reason, Record, Registration, ResetPolicy, Settings,
    Step, doubled,
};

/// A kubelet registers once per start.
const TIME_TO_REGISTER_AGAIN: Duration = Duration::from_secs(15);

pub fn decide(settings: &Settings, facts: &Facts, seen: &Registration) -> Plan {
    let mut outcome = readiness::judge(settings, facts, seen);
    // Row 6 first, or a kubelet that was stopped for the farewell would bring the Node back.
    if let Some(plan) = departure::leave(facts, seen).or_else(|| rewrite::decide(settings, facts, &outcome)) {
        return plan;
    }
    if let Some(start) = kubelet::start(facts) {
        // A move starts it too, and would never get a turn of the backoff beside a kubelet that keeps crashing.
        return address::change(settings, facts).map_or(start, |step| act(vec![step]));
    }
    let record = record_of_state(facts);
    let uses_fallback = record.is_some_and(|record| record.detour);
    let doubted = names_another_cluster(settings, facts);
    let may_be_rotated = renewal::may_be_rotated(settings, facts);
    match &facts.cluster {
        None if doubted || uses_fallback || may_be_rotated => return ask(Question::Cluster),
        // A look for a rotated CA is no reason to move.
        Some(_) if may_be_rotated && !doubted && !uses_fallback => {}
        Some(Ok(cluster)) if !facts.state.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&cluster.ca)) => {
            if settings.reset == ResetPolicy::Always {
                return rejoin::decide(settings, facts);
            }
            let why = member_of_other_cluster(facts);
            let steps = upkeep::steps(settings, facts, seen, Some(&cluster.ca));
            let outcome = Outcome { dissent: Some(why.clone()), why, ..outcome };
            return Plan { steps, ..report(outcome).in_row(5) };
        }
        Some(Ok(cluster)) if uses_fallback && !cluster.detour && may_restart(facts) => {
            return act(vec![Step::ChangeServer(cluster.server.clone())]);
        }
        Some(Err(problem)) if doubted => outcome.dissent = Some(problem.clone()),
        _ => {}
    }
    let mending = (facts.has_lost_start_config.then_some(Step::RestoreStartConfig))
        .or_else(|| renewal::repin(facts, &outcome))
        .or_else(|| address::change(settings, facts))
        .or_else(|| balancer::switch(settings, facts))
        .or_else(|| facts.stale_bridge.iter().any(|bridge| !bridge.is_in_use).then_some(Step::DeleteBridge))
        .or_else(|| renewal::restart(settings, facts, &outcome));
    if let Some(step) = mending {
        return act(vec![step]);
    }
    match &seen.node {
        Some(_) if kubelet::overlooks_its_node(facts, seen) => without_node(facts, None, outcome).in_row(7),
        Some(node) => change::decide(settings, facts, seen, node, outcome),
        None => without_node(facts, record, outcome).in_row(7),
    }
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
        "correct the settings. To move the node, drain it, run `muster-agent reset` and join; or set `reset: always`",
    )
}

/// Row 7.
fn without_node(facts: &Facts, record: Option<&Record>, outcome: Outcome) -> Plan {
    let was_registered = record.is_some_and(|record| record.node_uid.is_some());
    let (patience, why) = if was_registered {
        let next = "to remove a node for good, drain it before deleting it, or run `muster-agent reset`";
        let why = Problem::new(Reason::NodeDeleted, "the Node is missing; it will register again", next);
        (TIME_TO_REGISTER_AGAIN, why)
    } else {
        let why = readiness::kubelet_failed(facts, "the kubelet runs but has not registered");
        (facts.quirks().start_up_time, why)
    };
    // Doubled with each recent restart, so that a slow machine's kubelet is not cut short for ever.
    let restarts = facts.record.as_ref().map_or(0, |record| record.kubelet_restarts.recent(facts.now));
    let patience = doubled(patience, restarts.min(3));
    let has_had_time = matches!(facts.kubelet, Kubelet::Running(age) if age >= patience);
    if !has_had_time || (!was_registered && kubelet::may_have_been_cut_off(facts)) {
        return report(outcome);
    }
    // Without its Node, such a kubelet gets back in only with a token, and would try a dead one for ever.
    if facts.cluster.is_none() && facts.quirks().logs_in_at_start {
        return ask(Question::Cluster);
    }
    let obstacle = facts.found_cluster().and_then(|cluster| cluster.obstacle.clone());
    let dead_token = obstacle.filter(|problem| problem.reason == Reason::TokenRejected);
    let steps = Vec::from_iter((dead_token.is_none() && may_restart(facts)).then_some(Step::RestartKubelet));
    Plan { steps, ..report(Outcome { why: dead_token.unwrap_or(why), ..outcome }) }
}
