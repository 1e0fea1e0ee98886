//! The steps of a change to a working node. The way back is on disk before any file is touched.

use std::io;

use super::drift::Specs;
use super::memory::Memory;
use super::observe::Pass;
use super::report::warn;
use super::{kubelet, post};
use crate::config::changes::stale_state;
use crate::decide::{registration, time_allowed};
use crate::distro::runtime;
use crate::model::{
    Change, ChangeStep, Datastore, Drift, FailedChange, FileChange, Record, SlotAnswer, SlotRequest, Stage,
    plain_text,
};

pub async fn carry_out(pass: &mut Pass, step: &ChangeStep, memory: &mut Memory) -> io::Result<()> {
    let drift = pass.facts.drift.clone().and_then(Result::ok).unwrap_or_default();
    match step {
        ChangeStep::Drain => {
            let limit = pass
                .facts
                .request
                .apply
                .and_then(|apply| apply.drain_timeout)
                .unwrap_or(pass.settings.drain_timeout);
            let until = pass.facts.now.saturating_add(limit.as_secs());
            let change = Change { stage: Stage::Draining, drains: true, until, ..begin(pass, &drift) };
            pass.save(Record { change: Some(change), failed_change: None, ..pass.record() })
        }
        ChangeStep::Apply => apply(pass, &drift, memory).await,
        ChangeStep::Keep => {
            let mut record = pass.record();
            let inputs = record.change.take().map(|change| change.inputs);
            let applied_sources = pass.settings.origins.lasting();
            pass.save(Record {
                applied: inputs.clone(),
                working: inputs,
                applied_by_hand: false,
                applied_sources,
                ..record
            })?;
            pass.host.forget_rollback()
        }
        ChangeStep::RollBack(cause) => {
            let said = match pass.unit.as_ref().ok().filter(|_| pass.facts.kubelet_crashed) {
                Some(unit) => unit.last_log_line().await,
                None => None,
            };
            let cause = cause
                .clone()
                .map(|cause| said.iter().fold(cause, |cause, line| format!("{cause}. It said: {line}")));
            roll_back(pass, cause, memory).await
        }
        ChangeStep::GiveUp(cause) => {
            end(pass, cause.clone()).unwrap_or_else(warn);
            Ok(())
        }
    }
}

fn begin(Pass { facts, .. }: &Pass, drift: &Drift) -> Change {
    let was_ready = registration(facts).is_some_and(|seen| seen.node.iter().any(|node| node.ready));
    Change {
        inputs: drift.inputs.clone(),
        by_hand: facts.request.apply.is_some(),
        was_ready,
        ..Change::default()
    }
}

async fn apply(pass: &mut Pass, drift: &Drift, memory: &mut Memory) -> io::Result<()> {
    let (client, name) = pass.member().ok_or_else(|| io::Error::other("the cluster does not answer"))?;
    let pods = client.pods_on(name).await.map_err(io::Error::other)?;
    let refused_pods = pods.into_iter().filter(|pod| pod.refusal.is_some()).map(|pod| pod.uid).collect();
    let specs = Specs::new(pass, &drift.inputs)?;
    let (files, (current, wanted)) = (specs.changes(pass, &drift.inputs)?, specs.documents(pass)?);
    let stale: Vec<_> = stale_state(&current, &wanted)
        .into_iter()
        .map(|path| FileChange::Remove { path: path.into() })
        .collect();
    pass.host.save_rollback(&files, &stale)?;
    let drains = pass.record().change.is_some();
    let change = Change { stage: Stage::Writing, drains, refused_pods, ..begin(pass, drift) };
    pass.save(Record { change: Some(change.clone()), failed_change: None, ..pass.record() })?;
    let tried = async {
        put_in_place(pass, &[files, stale].concat(), memory).await??;
        let until = pass.host.system.now().saturating_add(time_allowed(&pass.facts)).as_secs();
        pass.save(Record { change: Some(Change { stage: Stage::Trying, until, ..change }), ..pass.record() })
    };
    match tried.await {
        Ok(()) => Ok(()),
        Err(error) => roll_back(pass, Some(format!("{error}, so it was rolled back")), memory).await,
    }
}

async fn roll_back(pass: &mut Pass, cause: Option<String>, memory: &mut Memory) -> io::Result<()> {
    // First, so that a kill from here on is not taken for a kubelet that has proved the new files.
    let mut record = pass.record();
    record.failed_change = failure(pass, cause.clone()).or(record.failed_change);
    record.change.iter_mut().for_each(|change| change.stage = Stage::Writing);
    // A full disk must not keep the old files from returning.
    let is_noted = pass.save(record).map_err(warn).is_ok();
    // To try again for a runtime that does not restart would only restart the kubelet for ever.
    put_in_place(pass, &pass.host.rollback()?.unwrap_or_default(), memory).await?.unwrap_or_else(warn);
    if is_noted {
        end(pass, None)?;
    }
    pass.host.forget_rollback()
}

fn failure(pass: &Pass, cause: Option<String>) -> Option<FailedChange> {
    let revision = pass.record().change?.inputs.revision();
    Some(FailedChange { revision, cause: plain_text(&cause?), at: pass.host.system.now().as_secs() })
}

fn end(pass: &mut Pass, cause: Option<String>) -> io::Result<()> {
    let failed_change = failure(pass, cause).or(pass.record().failed_change);
    pass.save(Record { change: None, failed_change, ..pass.record() })
}

/// The inner result is that of the runtime's restart. A kubelet that was stopped is started whatever fails.
async fn put_in_place(
    pass: &mut Pass,
    files: &[FileChange],
    memory: &mut Memory,
) -> io::Result<io::Result<()>> {
    // A running kubelet would write its state files again.
    let has_state = files
        .iter()
        .filter_map(FileChange::file)
        .any(|path| path.to_string_lossy().ends_with("_manager_state"));
    memory.forget_kubelet();
    let stops = has_state && pass.facts.datastore == Datastore::Absent;
    if stops {
        kubelet::stop(pass).await?;
    }
    let reloaded = match pass.host.apply(files) {
        Ok(()) => Ok(runtime::reload(&pass.host, files).await),
        Err(error) if stops => Err(error),
        Err(error) => return Err(error),
    };
    pass.host.unit(pass.backend.unit()).await?.forget_crashes().await?;
    pass.unit = pass.host.unit(pass.backend.unit()).await;
    kubelet::start(pass, None).await.and(reloaded)
}

/// A service that does not answer gives no turn.
pub async fn request_slot(pass: &Pass) -> SlotAnswer {
    let ask = async {
        let (target, (_, node)) =
            pass.settings.rollout.as_ref().zip(pass.member()).ok_or("it is not known")?;
        let revision = pass.facts.drift.iter().flatten().map(|drift| drift.inputs.revision()).collect();
        let request = SlotRequest { node: node.to_owned(), role: pass.settings.role.clone(), revision };
        let reply = post::post(target, &request).await.map_err(|failure| failure.to_string())?;
        serde_json::from_slice::<SlotAnswer>(&reply.body)
            .map_err(|_| "its answer is not understood".to_owned())
    };
    match ask.await {
        Ok(answer) => SlotAnswer { message: plain_text(&answer.message), ..answer },
        Err(cause) => {
            let message = plain_text(&format!("the config service gives no turn: {cause}"));
            SlotAnswer { granted: false, message, retry_seconds: fastrand::u64(10..30) }
        }
    }
}
