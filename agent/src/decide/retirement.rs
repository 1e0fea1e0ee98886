//! Row 2: a node that its config service has retired is drained, leaves, and erases its keys.

use std::time::Duration;

use super::ownership::{own_record, phase, present_name, registration};
use super::{act, ask, despite, lacks_standing, report};
use crate::model::{
    Datastore, Facts, Kubelet, NodeType, Outcome, Phase, Plan, Pod, Pods, Problem, Question, Reason,
    ResetPolicy, Retirement, Settings, Step,
};

const LOOK_AGAIN: Duration = Duration::from_secs(3);
const BY_HAND: &str = "if that lasts, run `muster-agent reset` on it";

/// The word must be about this very node: not a namesake in another cluster, nor one that has joined since.
pub fn is_ordered(settings: &Settings, facts: &Facts) -> bool {
    let Some(Retirement { name, pins, at }) = &settings.retired else { return false };
    let claimed_at = own_record(facts).and_then(|record| record.claimed_at);
    present_name(facts) == Some(name)
        && facts.state.ca.iter().flat_map(|ca| ca.pins()).any(|pin| pins.contains(&pin.to_string()))
        && at.zip(claimed_at).is_none_or(|(retired, claimed)| claimed <= retired)
        && facts.pause.is_none()
}

/// No wait runs out: nobody watches, and a disruption budget or an outage may be what holds the pods.
pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    if lacks_standing(facts) {
        return ask(Question::Standing);
    }
    let retired = |state: &str, next: &str| -> Outcome {
        let message = format!("the config service has retired this node; {state}");
        despite(settings, facts, Problem::new(Reason::Retired, message, next))
    };
    if facts.datastore != Datastore::Absent || facts.node_type == NodeType::ControlPlane {
        let next =
            "take it out with the distribution's own tools, or run `muster-agent fleet retire --undo NAME`";
        return report(retired("a control plane never leaves by itself", next));
    }
    if settings.reset == ResetPolicy::Never {
        return report(retired("it stays, since `reset` is never", "run `muster-agent reset --drain` on it"));
    }
    // Only a kubelet ends a pod whose eviction was granted.
    let stays = |pod: &&Pod| pod.must_leave() && !(pod.is_terminating && facts.kubelet == Kubelet::Stopped);
    let staying: Vec<_> = match (registration(facts).map(|_| &facts.workloads), &facts.pods) {
        _ if phase(facts) == Phase::Left => Vec::new(),
        (Some(None), _) => return ask(Question::Workloads),
        (Some(Some(Ok(pods))), _) => pods.iter().filter(stays).cloned().collect(),
        (_, None) => return ask(Question::Pods),
        (_, Some(Pods::None)) => Vec::new(),
        _ => return report(retired("it may run pods, and cannot ask the cluster to drain them", BY_HAND)),
    };
    if staying.is_empty() {
        return act(vec![Step::Retire]);
    }
    let outcome =
        retired(&format!("it leaves once {} pods have", staying.len()), BY_HAND).recheck_in(LOOK_AGAIN);
    let is_open = registration(facts).and_then(|seen| seen.node.as_ref()).is_some_and(|node| !node.cordoned);
    let step = if is_open { Step::Cordon("retirement") } else { Step::Evict(staying) };
    Plan { steps: vec![step], ..report(outcome) }
}
