//! Carries out a plan's steps. Each is idempotent, and a kill at any point leaves what the next pass completes.

use std::io;
use std::time::Duration;

use super::memory::Memory;
use super::observe::Pass;
use super::report::warn;
use super::{apply, balancer, changes, converge, cordon, enrol, join, kubelet, reset, start_config};
use crate::decide::registration;
use crate::host::pod_network::BRIDGE;
use crate::kube::ApiError;
use crate::model::{Cluster, Problem, Reason, Record, Step};

const LONGEST_JITTER_MILLIS: u64 = 3000;

pub async fn act(pass: &mut Pass, what: &Step, memory: &mut Memory) -> Result<(), Problem> {
    let cause = changes::cause(pass, what);
    let applicant = pass.enrolment.as_ref().filter(|_| matches!(what, Step::Join { .. }));
    let speaker = applicant.map(|enrolment| (&enrolment.client, &*enrolment.name)).or(pass.member());
    let speaker = speaker.map(|(client, name)| (client.clone(), name.to_owned()));
    let is_done = carry_out(pass, what, memory).await?;
    memory.has_changed |= is_done
        && (cause.is_some()
            || matches!(
                what,
                Step::Join { .. } | Step::Finish | Step::JoinControlPlane | Step::StartBalancer
            ));
    if let (true, Some(cause)) = (is_done, cause) {
        changes::announce(&pass.host, what, &cause, speaker).await;
    }
    Ok(())
}

/// Whether the step was done.
async fn carry_out(pass: &mut Pass, what: &Step, memory: &mut Memory) -> Result<bool, Problem> {
    let failed = |error| {
        Problem::new(Reason::KubeletFailed, format!("could not {what}: {error}"), "run `muster-agent doctor`")
    };
    match what {
        Step::RequestCertificate(name) => {
            pass.facts.name = enrol::request_certificate(pass, name, memory).await.err().map(Err)
        }
        Step::Join { claim, repair } => return join::join(pass, claim, *repair, memory).await,
        Step::Finish => join::finish(pass, memory).await?,
        Step::Retire => reset::retire(pass, memory).await?,
        Step::JoinControlPlane => join::promote(pass).await?,
        Step::RemoveEtcdMember(id) => join::remove_old_member(pass, id).await?,
        Step::RequestSlot => pass.facts.slot = Some(apply::request_slot(pass).await),
        Step::Change(step) => {
            let failed = |error| Problem::from(io::Error::other(format!("could not {what}: {error}")));
            apply::carry_out(pass, step, memory).await.map_err(failed)?;
        }
        Step::Cordon(_) | Step::Uncordon => {
            return Ok(warn_unless_done(
                what,
                cordon::follow(pass, what).await.map_err(io::Error::other),
                memory,
            ));
        }
        Step::Evict(_)
        | Step::SaveRecord(_)
        | Step::RestoreClaim(_)
        | Step::PatchNode(_)
        | Step::SetHostname(_)
        | Step::RememberControlPlanes => {
            // A full disk makes a working node no less so, and must not save a clone's kubelet.
            return Ok(warn_unless_done(what, keep_up(pass, what, memory).await.map(|()| true), memory));
        }
        Step::StopKubelet => {
            memory.forget_kubelet();
            kubelet::stop(pass).await.map_err(failed)?;
        }
        Step::StartKubelet | Step::RenewCertificates => {
            start_again(pass, pass.record()).await.map_err(failed)?
        }
        Step::RestartKubelet => {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_JITTER_MILLIS))).await;
            let record = Record { node_uid: None, last_seen: None, ..pass.record() };
            start_again(pass, record).await.map_err(failed)?;
        }
        Step::RewriteFiles => converge::rewrite(pass, memory).await.map_err(failed)?,
        Step::RestoreFiles => converge::restore(pass, memory).await.map_err(failed)?,
        Step::ChangeAddress(ip) => converge::change_address(pass, *ip).await.map_err(failed)?,
        Step::DeleteBridge => {
            let bridge = pass.host.system.pod_links().into_iter().find(|(name, _)| *name == BRIDGE);
            bridge.map_or(Ok(()), |(_, index)| pass.host.system.delete_link(index))?;
        }
        Step::RestoreStartConfig => pass.host.apply(&start_config::restored(pass)?)?,
        Step::RepinToken => {
            let hash = pass.facts.found_cluster().and_then(Cluster::token_hash);
            hash.map_or(Ok(()), |hash| pass.host.apply(&pass.backend.repin(&pass.host, &hash)))?;
        }
        Step::ChangeServer(server) => {
            let detour = pass.facts.found_cluster().is_some_and(|cluster| cluster.detour);
            let record = Record { detour, balancer: Vec::new(), ..pass.record() };
            converge::change_server(pass, server, record).await.map_err(failed)?;
            balancer::retire(&pass.host).await.map_err(failed)?;
        }
        Step::StartBalancer => pass.balancer_failure = balancer::start(pass).await.err(),
        Step::UseBalancer(endpoints) => balancer::switch_to(pass, endpoints).await.map_err(failed)??,
    }
    Ok(true)
}

fn warn_unless_done(what: &Step, done: io::Result<bool>, memory: &mut Memory) -> bool {
    done.unwrap_or_else(|error| {
        warn(format_args!("could not {what}: {error}"));
        let rest = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(ApiError::Status { retry_after: Some(asked), .. }) => *asked,
            _ => Duration::ZERO,
        };
        memory.undone_step = memory.undone_step.max(Some(rest));
        false
    })
}

async fn start_again(pass: &mut Pass, record: Record) -> io::Result<()> {
    let changes = start_config::restored(pass).map_err(warn).unwrap_or_default();
    kubelet::restart(pass, &changes, record).await
}

async fn keep_up(pass: &mut Pass, what: &Step, memory: &mut Memory) -> io::Result<()> {
    if let Step::PatchNode(patch) = what {
        start_config::relabel(pass, patch).unwrap_or_else(warn);
    }
    match (what, pass.member(), registration(&pass.facts)) {
        (Step::SaveRecord(record), ..) => pass.save(*record.clone()),
        (Step::SetHostname(name), ..) => pass.host.set_hostname(name),
        (Step::RestoreClaim(claim), Some((client, name)), Some(seen)) => {
            client.claim(name, seen, claim).await.map(drop).map_err(io::Error::other)
        }
        (Step::PatchNode(patch), Some((client, _)), _) => match &mut memory.watch {
            Some((_, watch)) => watch.patch(client, patch).await.map_err(io::Error::other),
            None => Ok(()),
        },
        (Step::Evict(pods), Some((client, _)), _) => {
            cordon::evict(client, pods).await.map_err(io::Error::other)
        }
        (Step::RememberControlPlanes, Some((client, _)), _) => {
            let found = client.control_planes().await;
            // Also after a failure, so that a cluster which refuses is not asked at every pass.
            let mut record = Record { control_planes_at: pass.facts.now, ..pass.record() };
            if let Some(found) = found.as_ref().ok().filter(|found| !found.is_empty()) {
                record.control_planes.clone_from(found);
            }
            pass.save(record)?;
            found.map(drop).map_err(io::Error::other)
        }
        _ => Ok(()),
    }
}
