//! Turns a pass's outcome into the status.

use super::memory::Memory;
use super::observe::Pass;
use crate::decide::{node_name, present_name};
use crate::model::{Kubelet, Outcome, Reason, Status, plain_text};

/// Adds what is worth a process or a request only once something is wrong.
pub async fn with_details(pass: &Pass, mut outcome: Outcome, memory: &mut Memory) -> Outcome {
    if let Some(failure) = &pass.balancer_failure {
        outcome.why = failure.clone();
    }
    match (outcome.why.reason, &pass.unit, pass.member()) {
        (Reason::KubeletFailed, Ok(unit), _) if pass.facts.kubelet_stopped_for.is_none() => {
            if pass.facts.kubelet == Kubelet::Stopped || pass.facts.quirks().manages_host {
                memory.last_log_line = unit.last_log_line().await;
            }
            if let Some(words) = &memory.last_log_line {
                outcome.why.message = format!("{}: {}", outcome.why.message, plain_text(words));
            }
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
        ..outcome.clone().into()
    }
}
