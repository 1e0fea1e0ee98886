//! While it is paused the agent watches and reports, and repairs nothing.

use std::time::Duration;

use super::ownership::disowned;
use super::{ask, despite, lacks_standing, report};
use crate::model::{Facts, Outcome, Pause, Plan, Problem, Question, Reason, Settings, Step, Then};

/// What is left of a plan.
pub fn restrain(settings: &Settings, facts: &Facts, pause: Pause, mut plan: Plan) -> Plan {
    let is_allowed = |step: &Step| match step {
        Step::SaveRecord(_) | Step::RememberControlPlanes => true,
        // Only `apply` begins a change now, and one that was begun must end in a good config.
        Step::Change(_) | Step::Evict(_) | Step::Cordon(_) => true,
        // A person's cordon leaves no trace on a Node that was cordoned already.
        Step::Uncordon => facts.request.apply.is_some(),
        // It would speak as another machine, and harm that one.
        Step::StopKubelet => disowned(facts).is_some(),
        _ => false,
    };
    let is_whole = plan.steps.iter().all(is_allowed) || matches!(plan.steps.last(), Some(Step::Change(_)));
    plan.steps.retain(is_allowed);
    let may_ask = lacks_standing(facts) && disowned(facts).is_none();
    let outcome = match plan.then {
        Then::Report(outcome) if outcome.ready => outcome,
        Then::Report(outcome) => Outcome { why: paused(&outcome.why.message), ..outcome },
        Then::Ask(Question::Name(_)) | Then::Again if !is_whole && may_ask => return ask(Question::Standing),
        Then::Ask(Question::Name(_)) | Then::Again if !is_whole => Outcome {
            dissent: None,
            ..despite(settings, facts, paused("the node needs a start, a join or a repair"))
        },
        _ => return plan,
    };
    let left =
        pause.until.map_or(Duration::MAX, |until| Duration::from_secs(until.saturating_sub(facts.now)));
    Plan { steps: plan.steps, row: plan.row, ..report(outcome.recheck_in(left)) }
}

fn paused(state: &str) -> Problem {
    Problem::new(
        Reason::Paused,
        format!("the agent is paused; {state}"),
        "run `muster-agent resume` when the work is done",
    )
}
