//! Joins: wins the name, records the intent with the new files, and only then touches what is there.

use std::io;

use super::enrol::Enrolment;
use super::locate::token;
use super::memory::Memory;
use super::observe::Pass;
use super::report::step;
use super::{balancer, converge, drift, kubelet, reset};
use crate::decide::{assignment, balancer_endpoints, is_disowned};
use crate::distro::{find_datastore, runtime};
use crate::model::{
    BALANCER_PORT, Claim, Datastore, Environment, Inputs, Kubelet, NodeType, Phase, Problem, Record, Repair,
    Result,
};

/// Whether the name was won.
pub async fn join(pass: &mut Pass, claim: &Claim, repair: Repair, memory: &mut Memory) -> Result<bool> {
    let Some(enrolment) = pass.enrolment.take() else { return Ok(false) };
    let Enrolment { client, name, registration, cluster, .. } = &enrolment;
    if !client.claim(name, registration, claim).await.map_err(|error| error.problem(&cluster.server))? {
        return Ok(false);
    }
    step(format_args!("claimed the name {name}"));
    begin(pass, &enrolment, claim, repair)?;
    // Before the first pod sees the old one. A failure is tried again, and told of, once the node has registered.
    if pass.settings.set_hostname && !pass.facts.state.present && pass.host.set_hostname(name).is_ok() {
        step(format_args!("called the host {name}"));
    }
    (memory.application, memory.watch, memory.present_node) = (None, None, None);
    memory.drift = drift::Cache::after_join(&enrolment.environment);
    finish(pass, memory).await.map(|()| true)
}

fn begin(pass: &mut Pass, enrolment: &Enrolment, claim: &Claim, repair: Repair) -> io::Result<()> {
    let (Pass { host, backend, settings, facts, .. }, cluster) = (&*pass, &enrolment.cluster);
    let old = facts.record.clone().unwrap_or_default();
    let earlier = old.applied.as_ref().map(|applied| converge::render(pass, applied)).unwrap_or_default();
    let is_for_credentials = matches!(repair, Repair::Credentials | Repair::CredentialFiles);
    // A repair is no way round the drain, the turn and the way back that a pending setting needs.
    let proven =
        old.applied.clone().filter(|_| is_for_credentials && old.has_worked() && !is_disowned(facts));
    let keeps_config = is_for_credentials && !facts.quirks().logs_in_at_start;
    let in_use = (!old.balancer.is_empty()).then(|| old.balancer_address().port());
    let port = if keeps_config { in_use } else { balancer::port_for_join(pass, in_use, repair) };
    let balanced = port.is_some();
    let mut record = Record {
        claim_id: Some(claim.id.clone()),
        claimed_at: claim.at,
        name: Some(enrolment.name.clone()),
        node_uid: enrolment.registration.node.as_ref().map(|node| node.uid.clone()),
        ca: Some(cluster.ca.clone()),
        server: Some(cluster.server.clone()),
        balancer: if balanced { balancer_endpoints(settings, &cluster.server) } else { Vec::new() },
        balancer_port: port.filter(|port| *port != BALANCER_PORT),
        detour: cluster.detour && !balanced,
        ..carried_over(pass, old, repair)?
    };
    let server = if balanced { record.balancer_endpoint()? } else { cluster.server.clone() };
    if enrolment.client.endpoint().host() != cluster.server.host() {
        record.control_planes = vec![enrolment.client.endpoint().clone()];
    }
    let mut files = backend.credentials(enrolment.applicant(pass), &enrolment.identity, &server)?;
    if !keeps_config {
        let environment = Environment { server: Some(server), ..enrolment.environment.clone() };
        let inputs = match &proven {
            Some(applied) => converge::applied_again(pass, applied, environment),
            None => Inputs::new(&pass.loaded, environment),
        };
        let rendered = converge::render(pass, &inputs).except(&files).install(host, &earlier)?;
        files = [converge::prepare(pass, &inputs.environment)?, rendered, files].concat();
        record.ready_when.clone_from(&settings.ready_when);
        (record.address, record.working) = (Some(enrolment.address), None);
        record.second_address = enrolment.environment.second_address;
        record = converge::with_applied(record, pass, inputs);
        record.first_address.take_if(|first| *first == enrolment.address);
    }
    let promotes = facts.node_type == NodeType::ControlPlane && facts.quirks().control_plane_tool.is_some();
    reset::set_aside(pass)?;
    host.stage(files)?;
    pass.save(record.begin_join(repair, promotes))
}

/// What still holds of the old record.
fn carried_over(pass: &Pass, old: Record, repair: Repair) -> io::Result<Record> {
    let (blank, facts) = (pass.blank_record(), &pass.facts);
    let repairs = if facts.state.present { old.repairs.after_one_more(facts.now) } else { old.repairs };
    if facts.state.present && repair != Repair::Reset && !is_disowned(facts) {
        let Record { identity, distribution, node_type, kubelet_restarts, last_seen, .. } = blank;
        return Ok(Record { identity, distribution, node_type, repairs, kubelet_restarts, last_seen, ..old });
    }
    let cni_configs_before =
        if facts.state.present { old.cni_configs_before } else { Some(pass.host.cni_configs()?) };
    let control_planes = if repair == Repair::Reset { Vec::new() } else { old.control_planes };
    let assignment = assignment(&pass.settings, facts);
    Ok(Record { cni_configs_before, control_planes, repairs, assignment, ..blank })
}

/// Row 1, and the second half of every join and reset.
pub async fn finish(pass: &mut Pass, memory: &mut Memory) -> Result<(), Problem> {
    memory.forget_kubelet();
    if pass.record().phase() == Phase::Resetting {
        if let Err(problem) = reset::clear(pass).await {
            if matches!(find_datastore(&pass.host).await, Ok(Some(_))) {
                abandon(pass).await?;
            }
            return Err(problem);
        }
        let cni_configs_before = Some(pass.host.cni_configs()?);
        pass.save(Record { cni_configs_before, ..pass.record() }.finish_reset())?;
    }
    let Phase::Installing { keep_running } = pass.record().phase() else { return Ok(()) };
    if !keep_running {
        kubelet::stop(pass).await?;
    }
    // If the files are gone they were applied, or else the next pass finds credentials missing.
    if let Some(files) = pass.host.staged()? {
        pass.host.apply(&files)?;
        runtime::reload(&pass.host, &files).await?;
        step(format_args!("wrote the files for {}", pass.backend.unit()));
    }
    pass.save(pass.record().finish_install())?;
    if !pass.record().balancer.is_empty() {
        balancer::start(pass).await?;
    }
    if !keep_running {
        kubelet::start(pass, None).await?;
        step(format_args!("started {}", pass.backend.unit()));
    }
    Ok(())
}

/// A datastore has turned up, so the host gets its kubelet back.
async fn abandon(pass: &mut Pass) -> io::Result<()> {
    pass.save(pass.record().abandon())?;
    if pass.facts.kubelet == Kubelet::Stopped && pass.facts.state.configured {
        pass.unit = pass.host.unit(pass.backend.unit()).await;
        kubelet::start(pass, None).await?;
    }
    Ok(())
}

pub async fn promote(pass: &mut Pass) -> Result<(), Problem> {
    if pass.facts.kubelet == Kubelet::Stopped {
        kubelet::start(pass, None).await?;
    }
    pass.loaded.incomplete.clone().map_or(Ok(()), Err)?;
    let own_api =
        pass.backend.promote(&pass.host, &pass.loaded, &pass.record(), token(&pass.loaded)?).await?;
    step(format_args!("made this a control-plane node"));
    let record = pass.record().finish_promotion();
    let Some(server) = own_api else { return Ok(pass.save(record)?) };
    // It runs etcd now, so it is restarted and never stopped.
    pass.facts.datastore = Datastore::of(find_datastore(&pass.host).await);
    Ok(converge::change_server(pass, &server, Record { detour: false, ..record }).await?)
}

pub async fn remove_old_member(pass: &mut Pass, id: &str) -> Result<(), Problem> {
    let Some(enrolment) = pass.enrolment.take() else { return Ok(()) };
    pass.backend.remove_old_member(enrolment.candidate(pass)?, id).await
}
