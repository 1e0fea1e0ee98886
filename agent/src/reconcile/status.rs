//! Turns a pass's outcome into the status.

use super::locate::Search;
use super::memory::Memory;
use super::observe::Pass;
use crate::checks;
use crate::decide::{
    is_disowned, node_name, own_record, own_server, present_name, recorded_progress, registration,
};
use crate::distro::Survey;
use crate::model::{
    Details, Drift, Inputs, Kubelet, Outcome, Pending, Reason, Status, plain_text, timestamp,
};

/// With their values cut short, these fit in a report.
const MOST_PENDING: usize = 50;

/// Adds what is worth a process or a request only once something is wrong.
pub async fn with_details(pass: &Pass, mut outcome: Outcome, memory: &mut Memory) -> Outcome {
    if let Some(failure) = &pass.balancer_failure {
        outcome.why = failure.clone();
    }
    match (outcome.why.reason, &pass.unit, pass.member()) {
        (Reason::KubeletFailed, Ok(unit), _) if pass.facts.kubelet_stopped_for.is_none() => {
            if pass.facts.kubelet == Kubelet::Stopped || pass.facts.quirks().manages_host {
                memory.last_log_line = unit.last_log_line().await;
            } else if !pass.facts.kubelet_crashed {
                memory.last_log_line = pass.host.kubelets_complaint(pass.backend.unit()).await;
            }
            if let Some(words) = &memory.last_log_line {
                outcome.why.message = format!("{}: {}", outcome.why.message, plain_text(words));
            }
            let (name, version) =
                (present_name(&pass.facts), memory.kubelet_version.clone().unwrap_or_default());
            let survey = Survey::of_member(version, None);
            let context = checks::Context::new(&pass.host, &pass.settings, Ok(unit), &*pass.backend, &survey);
            if let Some(cause) = checks::harmful_site_flags(&checks::Context { name, ..context }) {
                outcome.why.message = format!("{}; {cause}", outcome.why.message);
            }
        }
        (Reason::ServerUnreachable, ..) => {
            let named = Search::new(&pass.loaded, &pass.facts).endpoints;
            let endpoints = named.iter().chain(own_server(&pass.facts).filter(|own| !named.contains(own)));
            outcome.why = checks::explain_silence(&pass.host, endpoints, outcome.why).await;
        }
        (Reason::ServingCertificatePending, _, Some((client, name))) => {
            let process = pass.kubelet.map(|process| process.id);
            if memory.serving_request.as_ref().is_none_or(|(asked_for, _)| *asked_for != process) {
                memory.serving_request = Some((process, client.serving_request(name).await.ok().flatten()));
            }
            if let Some((_, Some(request))) = &memory.serving_request {
                let request = plain_text(request);
                outcome.why.next =
                    format!("run `kubectl certificate approve {request}`, or install an approver");
            }
        }
        _ => {}
    }
    outcome
}

pub fn of(pass: &Pass, outcome: &Outcome) -> Status {
    let Pass { settings, facts, .. } = pass;
    let name = pass.member().map(|(_, name)| name).or(present_name(facts)).or(node_name(settings, facts));
    let ours = facts.found_cluster().map(|cluster| &cluster.server);
    let in_use = pass.member().and(pass.facts.state.server.as_ref());
    let server = in_use.or(ours).or(pass.settings.servers.first()).or(pass.facts.state.server.as_ref());
    Status {
        node: name.map(plain_text),
        role: pass.settings.role.as_deref().map(plain_text),
        server: server.map(ToString::to_string),
        details: details(pass, outcome, facts.drift.iter().flatten().next()),
        ..outcome.clone().into()
    }
}

/// The same where `drift` is the last that was known, for a pass that could not look.
pub fn with_drift(pass: &Pass, outcome: &Outcome, drift: Option<&Drift>) -> Status {
    let drift = drift.filter(|_| own_record(&pass.facts).is_some_and(|record| record.name.is_some()));
    Status { details: details(pass, outcome, drift), ..of(pass, outcome) }
}

fn details(Pass { facts, .. }: &Pass, outcome: &Outcome, drift: Option<&Drift>) -> Details {
    let node = registration(facts).filter(|_| !is_disowned(facts)).and_then(|seen| seen.node.as_ref());
    let record = own_record(facts);
    let in_step = drift
        .filter(|drift| drift.pending.is_empty() && drift.inputs != Inputs::default())
        .map(|drift| &drift.inputs);
    let recorded =
        record.filter(|record| facts.drift.is_none() || record.change.is_some()).and_then(recorded_progress);
    Details {
        agent_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        kubelet_version: node
            .map(|node| plain_text(&node.kubelet_version))
            .filter(|version| !version.is_empty()),
        cordoned: node.is_some_and(|node| node.cordoned),
        paused: facts.pause.is_some(),
        paused_until: facts.pause.and_then(|pause| pause.until).map(timestamp),
        revision: in_step.or(record.and_then(|record| record.applied.as_ref())).map(Inputs::revision),
        pending: drift
            .iter()
            .flat_map(|drift| &drift.pending)
            .take(MOST_PENDING)
            .map(Pending::shortened)
            .collect(),
        change: outcome.change.clone().or(recorded),
        ..Details::default()
    }
}
