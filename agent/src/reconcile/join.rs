//! Joins: wins the name, records the intent with the new files, and only then touches what is there.

use std::io;

use super::act::save;
use super::enrol::Enrolment;
use super::locate::token;
use super::memory::Memory;
use super::observe::Pass;
use super::report::step;
use super::{balancer, converge, host_fault, kubelet, reset};
use crate::decide::{assignment, balancer_endpoints, is_disowned};
use crate::distro::find_datastore;
use crate::model::{self, Claim, Environment, Inputs, Kubelet, NodeType, Phase, Problem, Record, Repair};

/// Whether the name was won.
pub async fn join(
    pass: &mut Pass,
    claim: &Claim,
    repair: Repair,
    memory: &mut Memory,
) -> Result<bool, Problem> {
    let Some(enrolment) = pass.enrolment.take() else { return Ok(false) };
    let Enrolment { client, name, registration, cluster, .. } = &enrolment;
    if !client.claim(name, registration, claim).await.map_err(|error| error.problem(&cluster.server))? {
        return Ok(false);
    }
    step(format_args!("claimed the name {name}"));
    begin(pass, &enrolment, claim, repair).map_err(|error| host_fault(&error))?;
    (memory.application, memory.watch, memory.present_node) = (None, None, None);
    finish(pass, memory).await.map(|()| true)
}

fn begin(pass: &mut Pass, enrolment: &Enrolment, claim: &Claim, repair: Repair) -> io::Result<()> {
    let (Pass { host, backend, settings, facts, .. }, cluster) = (&*pass, &enrolment.cluster);
    let old = facts.record.clone().unwrap_or_default();
    let keeps_config =
        matches!(repair, Repair::Credentials | Repair::CredentialFiles) && !facts.quirks().logs_in_at_start;
    let balanced = model::balancer::is_wanted(settings, facts.distribution, facts.node_type)
        .filter(|_| !keeps_config)
        .unwrap_or(!old.balancer.is_empty());
    let server = if balanced { model::balancer::endpoint()? } else { cluster.server.clone() };
    let mut record = Record {
        claim_id: Some(claim.id.clone()),
        claimed_at: claim.at,
        name: Some(enrolment.name.clone()),
        node_uid: enrolment.registration.node.as_ref().map(|node| node.uid.clone()),
        ca: Some(cluster.ca.clone()),
        server: Some(cluster.server.clone()),
        balancer: if balanced { balancer_endpoints(settings, &cluster.server) } else { Vec::new() },
        detour: cluster.detour && !balanced,
        ..carried_over(pass, old, repair)?
    };
    let mut files = backend.credentials(enrolment.applicant(pass), &enrolment.identity, &server)?;
    if !keeps_config {
        let inputs =
            Inputs::new(&pass.loaded, Environment { server: Some(server), ..enrolment.environment.clone() });
        let rendered = converge::render(pass, &inputs).except(&files).install(host)?;
        files = [backend.prepare(host, settings), rendered, files].concat();
        record = converge::with_applied(
            Record { address: Some(enrolment.address), working: None, ..record },
            pass,
            inputs,
        );
        record.first_address.take_if(|first| *first == enrolment.address);
    }
    let promotes = facts.node_type == NodeType::ControlPlane && facts.quirks().control_plane_tool.is_some();
    reset::set_aside(pass)?;
    host.stage(files)?;
    save(pass, record.begin_join(repair, promotes))
}

/// What still holds of the old record.
fn carried_over(pass: &Pass, old: Record, repair: Repair) -> io::Result<Record> {
    let (blank, facts) = (pass.blank_record(), &pass.facts);
    let kept = Record {
        cni_configs_before: if facts.state.present {
            old.cni_configs_before.clone()
        } else {
            Some(pass.host.cni_configs()?)
        },
        control_planes: if repair == Repair::Reset { Vec::new() } else { old.control_planes.clone() },
        repairs: if facts.state.present { old.repairs.after_one_more(facts.now) } else { old.repairs },
        assignment: assignment(&pass.settings, facts),
        ..blank
    };
    if !facts.state.present || repair == Repair::Reset || is_disowned(facts) {
        return Ok(kept);
    }
    let Record { identity, distribution, node_type, repairs, .. } = kept;
    Ok(Record {
        identity,
        distribution,
        node_type,
        repairs,
        last_seen: None,
        kubelet_restarts: kept.kubelet_restarts,
        ..old
    })
}

/// Row 1, and the second half of every join and reset.
pub async fn finish(pass: &mut Pass, memory: &mut Memory) -> Result<(), Problem> {
    memory.forget_kubelet();
    let fault = |error: io::Error| host_fault(&error);
    if pass.record().phase() == Phase::Resetting {
        if let Err(problem) = reset::clear(pass).await {
            if matches!(find_datastore(&pass.host).await, Ok(Some(_))) {
                abandon(pass).await.map_err(fault)?;
            }
            return Err(problem);
        }
        let cni_configs_before = Some(pass.host.cni_configs().map_err(fault)?);
        save(pass, Record { cni_configs_before, ..pass.record() }.finish_reset()).map_err(fault)?;
    }
    let Phase::Installing { keep_running } = pass.record().phase() else { return Ok(()) };
    if !keep_running {
        kubelet::stop(pass).await.map_err(fault)?;
    }
    // If the files are gone they were applied, or else the next pass finds credentials missing.
    if let Some(files) = pass.host.staged().map_err(fault)? {
        pass.host.apply(&files).map_err(fault)?;
        step(format_args!("wrote the files for {}", pass.backend.unit()));
    }
    save(pass, pass.record().finish_install()).map_err(fault)?;
    if !pass.record().balancer.is_empty() {
        balancer::start(&pass.host).await?;
    }
    if !keep_running {
        kubelet::start(pass, None).await.map_err(fault)?;
        step(format_args!("started {}", pass.backend.unit()));
    }
    Ok(())
}

/// A datastore has turned up, so the host gets its kubelet back.
async fn abandon(pass: &mut Pass) -> io::Result<()> {
    save(pass, pass.record().abandon())?;
    if pass.facts.kubelet == Kubelet::Stopped && pass.facts.state.configured {
        pass.unit = pass.host.unit(pass.backend.unit()).await;
        kubelet::start(pass, None).await?;
    }
    Ok(())
}

pub async fn promote(pass: &mut Pass) -> Result<(), Problem> {
    if pass.facts.kubelet == Kubelet::Stopped {
        kubelet::start(pass, None).await.map_err(|error| host_fault(&error))?;
    }
    pass.loaded.incomplete.clone().map_or(Ok(()), Err)?;
    pass.backend.promote(&pass.host, &pass.loaded, &pass.record(), token(&pass.loaded)?).await?;
    step(format_args!("made this a control-plane node"));
    save(pass, pass.record().finish_promotion()).map_err(|error| host_fault(&error))
}

pub async fn remove_old_member(pass: &mut Pass, id: &str) -> Result<(), Problem> {
    let Some(enrolment) = pass.enrolment.take() else { return Ok(()) };
    pass.backend
        .remove_old_member(enrolment.applicant(pass), &enrolment.client, token(&pass.loaded)?, id)
        .await
}
