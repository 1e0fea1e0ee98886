//! Row 2: a node that its config service has retired is drained, leaves, and erases its keys.

use std::time::Duration;

use super::ownership::{phase, present_name, registration};
use super::{act, ask, despite, report};
use crate::model::{
    Credentials, Datastore, Facts, Kubelet, NodeType, Outcome, Phase, Plan, Problem, Question, Reason,
    ResetPolicy, Settings, Step,
};

const LOOK_AGAIN: Duration = Duration::from_secs(3);

/// The word must be about this very node: a row with another name is another machine's.
pub fn is_ordered(settings: &Settings, facts: &Facts) -> bool {
    settings.retired.is_some() && settings.retired.as_deref() == present_name(facts) && facts.pause.is_none()
}

pub fn decide(settings: &Settings, facts: &Facts) -> Plan {
    if facts.state.credentials == Credentials::Usable && facts.standing.is_none() {
        return ask(Question::Standing);
    }
    let retired = |state: &str, next: &str| -> Outcome {
        let message = format!("the config service has retired this node; {state}");
        despite(settings, facts, Problem::new(Reason::Retired, message, next))
    };
    if facts.datastore != Datastore::Absent || facts.node_type == NodeType::ControlPlane {
        let next = "take it out with the distribution's own tools, or run `muster-agent fleet retire --undo`";
        return report(retired("a control plane never leaves by itself", next));
    }
    if settings.reset == ResetPolicy::Never {
        return report(retired("it stays, since `reset` is never", "run `muster-agent reset --drain` on it"));
    }
    let may_drain = facts.retired_for < settings.drain_timeout
        && facts.kubelet != Kubelet::Stopped
        && phase(facts) != Phase::Left;
    let staying = match &facts.workloads {
        _ if !may_drain => Vec::new(),
        None => return ask(Question::Workloads),
        Some(Ok(pods)) => pods.iter().filter(|pod| pod.must_leave()).cloned().collect(),
        Some(Err(problem)) => {
            return report(
                retired(&format!("its drain waits: {}", problem.message), "").recheck_in(LOOK_AGAIN),
            );
        }
    };
    if staying.is_empty() {
        return act(vec![Step::Retire]);
    }
    let outcome = retired(&format!("it leaves once {} pods have", staying.len()), "").recheck_in(LOOK_AGAIN);
    let is_open = registration(facts).and_then(|seen| seen.node.as_ref()).is_some_and(|node| !node.cordoned);
    let step = if is_open { Step::Cordon("retirement") } else { Step::Evict(staying) };
    Plan { steps: vec![step], ..report(outcome) }
}
