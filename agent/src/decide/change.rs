//! Part of row 8: whether a working node gets its pending settings now, and its drain before that.

use std::time::Duration;

use itertools::Itertools;

use super::kubelet::STEADY;
use super::ownership::record_of_state;
use super::{act, ask, cordon, readiness, report, role, upkeep};
use crate::model::{
    Change, ChangeState, ChangeStep, Datastore, Drift, Facts, Need, Node, NodeType, Outcome, Plan, Problem,
    Progress, Question, Record, Registration, Settings, Stage, Step,
};

/// Lets an editor finish.
pub const SETTLE: Duration = Duration::from_secs(5);
/// Settings that lack something may be a file that was cut short.
const SETTLE_TO_TAKE_AWAY: Duration = Duration::from_secs(60);
/// Seconds after a drain's deadline in which an empty node may still get its files.
const LAST_TRIES: u64 = 60;
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What comes next for the pending settings.
enum Next {
    Stay(ChangeState, String),
    /// For this long, unless there is news.
    Wait(Duration, String),
    Ask(Question),
    Evict(Step, String),
    Do(ChangeStep),
}

pub fn decide(
    settings: &Settings,
    facts: &Facts,
    seen: &Registration,
    node: &Node,
    outcome: Outcome,
) -> Plan {
    let may_differ = readiness::is_registered(facts, node) && role::describes_files(settings, facts);
    if may_differ && facts.drift.is_none() {
        return ask(Question::Drift);
    }
    let (record, drift) = (record_of_state(facts), facts.drift.as_ref());
    let next = match (record.and_then(|record| record.change.as_ref()), drift) {
        (Some(change), _) => Some(drain(settings, facts, node, change)),
        (_, Some(Ok(drift))) => {
            drift.needs().map(|needs| begin(settings, facts, drift, needs, node, &outcome))
        }
        (_, Some(Err(problem))) => Some(Next::Stay(
            ChangeState::Blocked,
            format!("what is pending cannot be told: {}", problem.message),
        )),
        (None, None) => None,
    };
    let mut steps = upkeep::steps(settings, facts, seen, None);
    steps.extend(cordon::step(settings, facts, node, &outcome));
    let (state, message, outcome) = match next {
        None => return Plan { steps, ..report(outcome) },
        Some(Next::Ask(Question::Slot)) => {
            return Plan { steps: vec![Step::RequestSlot], ..ask(Question::Slot) };
        }
        Some(Next::Ask(question)) => return ask(question),
        Some(Next::Do(step)) => return act([steps, vec![Step::Change(step)]].concat()),
        Some(Next::Stay(state, message)) => (state, message, outcome),
        Some(Next::Wait(wait, message)) => (ChangeState::Waiting, message, outcome.recheck_in(wait)),
        Some(Next::Evict(step, message)) => {
            steps.push(step);
            (ChangeState::Draining, message, outcome)
        }
    };
    let revision = drift.and_then(|drift| drift.as_ref().ok()).map(|drift| drift.inputs.revision());
    let change = Some(Progress { state, revision: revision.unwrap_or_default(), message });
    let outcome = if state == ChangeState::Draining { outcome.recheck_in(LOOK_AGAIN) } else { outcome };
    Plan { steps, ..report(Outcome { change, ..outcome }) }
}

fn begin(
    settings: &Settings,
    facts: &Facts,
    drift: &Drift,
    needs: Need,
    node: &Node,
    outcome: &Outcome,
) -> Next {
    let (record, apply) = (record_of_state(facts), facts.request.apply);
    let failed = record.and_then(|record| record.failed_change.as_ref());
    let failed = failed.filter(|failed| failed.revision == drift.inputs.revision());
    if let Some(failed) = failed.filter(|failed| apply.is_none_or(|apply| failed.at >= apply.at)) {
        return Next::Stay(ChangeState::Failed, failed.cause.clone());
    }
    if let Some(problem) = obstacle(drift) {
        return Next::Stay(ChangeState::Blocked, problem.explanation());
    }
    if let Some(why) = hold(settings, facts, drift, needs, node) {
        let flag = if needs == Need::Drain { " --drain" } else { "" };
        let hazard = drift.hazard.as_ref().map(|hazard| format!(", since {hazard}")).unwrap_or_default();
        let message = format!("it needs a {needs}{hazard}, and {why}; `muster-agent apply{flag}` makes it");
        return Next::Stay(ChangeState::Held, message);
    }
    // A kubelet that is already failing could prove nothing.
    let is_steady = outcome.kubelet_works && facts.kubelet_process.is_some_and(|age| age >= STEADY);
    if !is_steady || !(outcome.ready || apply.is_some()) || facts.rival.is_some() {
        let wait = if is_steady { SETTLE_TO_TAKE_AWAY } else { LOOK_AGAIN };
        return Next::Wait(
            wait,
            "the node must first work as it is, with no other tool changing it".to_owned(),
        );
    }
    let first_step = if needs == Need::Drain { ChangeStep::Drain } else { ChangeStep::Apply };
    apply.map_or_else(|| turn(settings, facts, drift), |_| None).unwrap_or(Next::Do(first_step))
}

/// Why the change cannot be made at all.
pub fn obstacle(drift: &Drift) -> Option<Problem> {
    let lasting = drift.pending.iter().filter(|pending| pending.needs == Need::Rejoin);
    let lasting = lasting.map(|pending| &pending.setting).join(", ");
    let next = "put that back; or run `muster-agent reset --drain`, delete the Node, and join";
    let message = format!("only a new join can change {lasting}, and a change is made whole");
    let rejoin =
        (!lasting.is_empty()).then(|| Problem::new(crate::model::Reason::ResetRequired, message, next));
    rejoin.or_else(|| drift.obstacle.clone())
}

/// Why it is left to a person, if so.
fn hold(settings: &Settings, facts: &Facts, drift: &Drift, needs: Need, node: &Node) -> Option<String> {
    if let Some(apply) = facts.request.apply {
        return (needs == Need::Drain && !apply.may_drain).then(|| "none was allowed".to_owned());
    }
    let record = record_of_state(facts);
    let mut sources = record.iter().flat_map(|record| &record.applied_sources);
    let gone = sources.find(|source| drift.takes_away && settings.origins.is_gone(source));
    let is_control_plane = facts.node_type == NodeType::ControlPlane
        || facts.datastore != Datastore::Absent
        || node.is_control_plane();
    Some(match (settings.apply_changes, gone) {
        (None, _) => "apply-changes is never".to_owned(),
        _ if is_control_plane => "a control plane changes only by command".to_owned(),
        (Some(most), _) if most < needs => format!("apply-changes is {most}"),
        _ if facts.pause.is_some() => "the agent is paused".to_owned(),
        _ if record.is_some_and(|record| record.applied_by_hand) => {
            "a join by hand had other settings".to_owned()
        }
        (_, Some(source)) => format!("{source}, which gave settings, is absent or empty"),
        _ => return None,
    })
}

/// `None` once it is this node's turn.
fn turn(settings: &Settings, facts: &Facts, drift: &Drift) -> Option<Next> {
    let is_shared = settings.origins.of("config-url").is_some() || drift.has_new_cluster_config;
    let is_unpaced = is_shared && settings.rollout.is_none();
    let settle = if drift.takes_away { SETTLE_TO_TAKE_AWAY } else { SETTLE };
    let wait = settle + if is_unpaced { drift.spread } else { Duration::ZERO };
    Some(match (wait.saturating_sub(drift.settled_for), &facts.slot) {
        _ if !facts.request.is_service() => {
            Next::Stay(ChangeState::Waiting, "the service will make it".to_owned())
        }
        (left, _) if !left.is_zero() => {
            Next::Wait(left, format!("it is made once the settings have stood for {} s", wait.as_secs()))
        }
        (_, None) => settings.rollout.as_ref().map(|_| Next::Ask(Question::Slot))?,
        (_, Some(answer)) if answer.granted => return None,
        (_, Some(answer)) => {
            Next::Wait(Duration::from_secs(answer.retry_seconds.max(1)), answer.message.clone())
        }
    })
}

fn drain(settings: &Settings, facts: &Facts, node: &Node, change: &Change) -> Next {
    let draining = |message: &str| Next::Stay(ChangeState::Draining, message.to_owned());
    let is_late = facts.now >= change.until;
    let give_up =
        |why: String| Next::Do(ChangeStep::GiveUp(Some(format!("the drain did not end in time: {why}"))));
    let stay = |why: &str| if is_late { give_up(why.to_owned()) } else { draining(why) };
    // The service may have other settings than the command.
    if !(facts.request.apply.is_some() || (facts.request.is_service() && !change.by_hand)) {
        let is_left = change.by_hand && !facts.apply_runs;
        return if is_left { Next::Do(ChangeStep::GiveUp(None)) } else { draining("it was begun elsewhere") };
    }
    let Some(Ok(drift)) = &facts.drift else { return stay("the settings cannot be had") };
    let is_same = drift.inputs.revision() == change.inputs.revision() && !drift.pending.is_empty();
    if !is_same || hold(settings, facts, drift, Need::Drain, node).is_some() {
        return Next::Do(ChangeStep::GiveUp(None));
    }
    let pods = match &facts.workloads {
        _ if !node.cordoned => return stay("the Node is being cordoned"),
        None => return Next::Ask(Question::Workloads),
        Some(Err(problem)) => return stay(&problem.message),
        Some(Ok(pods)) => pods.iter().filter(|pod| pod.must_leave()),
    };
    let staying =
        format!("{} pods have yet to leave: {}", pods.clone().count(), pods.clone().take(5).join(", "));
    match (pods.clone().next(), obstacle(drift)) {
        (None, Some(problem)) => stay(&problem.message),
        (None, None) if facts.rival.is_some() => stay("another tool is changing the node"),
        (None, None) if facts.now >= change.until.saturating_add(LAST_TRIES) => {
            give_up("the files could not be changed".to_owned())
        }
        (None, None) => Next::Do(ChangeStep::Apply),
        _ if is_late => give_up(staying + "; see their disruption budgets"),
        _ => Next::Evict(Step::Evict(pods.filter(|pod| !pod.is_terminating).cloned().collect()), staying),
    }
}

/// How a change stands by the record alone.
pub fn recorded_progress(record: &Record) -> Option<Progress> {
    let under_way = record.change.as_ref().map(|change| {
        let (state, message) = match change.stage {
            Stage::Draining => (ChangeState::Draining, "the node is being drained"),
            Stage::Writing | Stage::Trying => {
                (ChangeState::Applying, "the kubelet has yet to prove the new settings")
            }
        };
        Progress { state, revision: change.inputs.revision(), message: message.to_owned() }
    });
    let failed = record.failed_change.clone();
    under_way.or(failed.map(|failed| Progress {
        state: ChangeState::Failed,
        revision: failed.revision,
        message: failed.cause,
    }))
}
