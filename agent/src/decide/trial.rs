//! Part of row 1: a kubelet that was given new settings proves them, or gets the old ones back.

use std::time::Duration;

use itertools::Itertools;

use super::ownership::registration;
use super::{act, ask, lacks_standing, readiness, report};
use crate::model::{
    Change, ChangeStep, Facts, Kubelet, Outcome, Plan, Problem, Question, Reason, Settings, Stage, Step,
};

/// Long enough for it to have admitted its pods again, and posted what became of them.
const PROVEN: Duration = Duration::from_secs(15);
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// How long the kubelet has for that.
pub fn time_allowed(facts: &Facts) -> Duration {
    facts.quirks().start_up_time * 3 / 4
}

pub fn decide(settings: &Settings, facts: &Facts, change: &Change) -> Plan {
    let step = |step| act(vec![Step::Change(step)]);
    let roll_back = |cause: &str| step(ChangeStep::RollBack(Some(format!("{cause}, so it was rolled back"))));
    if !facts.can_roll_back {
        // The old files are back, and the record could not be told. It may not be now either.
        let give_up = Step::Change(ChangeStep::GiveUp(Some("it was rolled back".to_owned())));
        return Plan { steps: vec![give_up], ..ask(Question::Standing) };
    }
    if change.stage == Stage::Writing {
        return step(ChangeStep::RollBack(None));
    }
    if facts.kubelet_crashed || facts.kubelet == Kubelet::Stopped {
        return roll_back("the kubelet did not stay running");
    }
    if lacks_standing(facts) {
        return ask(Question::Standing);
    }
    let starting =
        || Problem::new(Reason::Joining, "the cluster has not confirmed that the kubelet works", "").into();
    let outcome: Outcome =
        registration(facts).map_or_else(starting, |seen| readiness::judge(settings, facts, seen));
    let is_proven = outcome.kubelet_works
        && (outcome.ready || !change.was_ready)
        && facts.kubelet_process.is_some_and(|age| age >= PROVEN);
    // By the kubelet's age too, since the clock may have been set back.
    let is_late = facts.now >= change.until
        || matches!(facts.kubelet, Kubelet::Running(age) if age >= time_allowed(facts));
    match facts.workloads.as_ref().filter(|_| is_proven) {
        None if is_proven => ask(Question::Workloads),
        Some(Ok(pods)) => {
            let new = pods.iter().filter(|pod| !change.refused_pods.contains(&pod.uid));
            let refused =
                new.filter_map(|pod| Some(format!("{pod} ({})", pod.refusal.as_ref()?))).take(5).join(", ");
            if refused.is_empty() {
                step(ChangeStep::Keep)
            } else {
                roll_back(&format!("the kubelet refused the pods {refused}"))
            }
        }
        _ if is_late => {
            roll_back(&format!("the kubelet was not seen to work in time ({})", outcome.why.message))
        }
        _ => report(outcome.recheck_in(LOOK_AGAIN)),
    }
}
