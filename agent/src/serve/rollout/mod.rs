//! Paces changes. The slots are a ConfigMap that is written by compare-and-swap, so that the budget holds
//! across replicas and restarts.

mod policy;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

pub use self::policy::Policy;
use self::slots::{Situation, Slots};
use super::overview::Rollout;
use super::{Service, Shared, now};
use crate::kube::{ApiError, Client};
use crate::model::{ChangeState, SlotAnswer, SlotRequest, plain_text};

const CONFIG_MAP: &str = "muster-rollout";
const PERIOD: Duration = Duration::from_secs(2);

/// The slots as they were last read.
#[derive(Default)]
pub struct Known {
    slots: Slots,
    /// Why they cannot be read or written.
    fault: Option<String>,
}

fn situation(service: &Service) -> Situation<'_> {
    let settings = &service.site.settings;
    let retired = service.site.inventory.entries.iter().filter(|entry| entry.retired.is_some());
    let retired: HashSet<_> = retired.map(|entry| entry.name.as_str()).collect();
    let mut heard = service.fleet.heard(Instant::now());
    heard.retain(|name, _| !retired.contains(name));
    Situation { policy: &settings.rollout, roles: settings.node.role_names(), heard, retired, now: now() }
}

/// Frees slots as reports come in. A fleet at rest costs the cluster nothing.
pub async fn keep(shared: &Shared) -> Infallible {
    let mut has_looked = false;
    loop {
        let is_active = {
            let service = shared.lock();
            let is_under_way = |state| !matches!(state, ChangeState::Held | ChangeState::Blocked);
            let heard = service.fleet.heard(Instant::now());
            let is_wanted = heard
                .values()
                .any(|it| !it.is_silent() && it.report.details.change_state().is_some_and(is_under_way));
            is_wanted || !service.rollout.slots.is_empty() || (!has_looked && service.grant.is_ok())
        };
        if is_active {
            let _ = update(shared, |_, slots| Ok(slots)).await;
            has_looked = true;
        }
        tokio::time::sleep(PERIOD).await;
    }
}

pub async fn request(shared: &Shared, request: &SlotRequest) -> SlotAnswer {
    // Most must wait, and are told so without a request to the cluster.
    let (foreseen, machines) = {
        let service = shared.lock();
        let situation = situation(&service);
        (
            situation.grant(situation.settle(service.rollout.slots.clone()), request),
            situation.heard.len() as u64,
        )
    };
    let granted = match foreseen {
        Ok(_) => update(shared, |situation, slots| situation.grant(slots, request)).await,
        Err(why) => Err(why),
    };
    if granted.is_ok() {
        tracing::info!("{} may change to revision {}", request.node, request.revision);
    }
    let retry_seconds = (machines / 50).clamp(3, 75);
    SlotAnswer { granted: granted.is_ok(), message: granted.err().unwrap_or_default(), retry_seconds }
}

async fn update(
    shared: &Shared,
    edit: impl Fn(&Situation<'_>, Slots) -> Result<Slots, String>,
) -> Result<(), String> {
    let client = shared.lock().client.clone().ok_or("the service has no usable kubeconfig")?;
    let swapped = swap(shared, &client, edit).await;
    let fault = swapped.as_ref().err().filter(|error| error.code() != Some(409)).map(|error| {
        let next = if error.code() == Some(403) { "; apply the service's rbac.yaml again" } else { "" };
        plain_text(&format!("the ConfigMap kube-system/{CONFIG_MAP} cannot be used: {error}{next}"))
    });
    shared.lock().rollout.fault.clone_from(&fault);
    swapped.unwrap_or_else(|_| Err(fault.unwrap_or_else(|| "another machine asked first".to_owned())))
}

async fn swap(
    shared: &Shared,
    client: &Client,
    edit: impl Fn(&Situation<'_>, Slots) -> Result<Slots, String>,
) -> Result<Result<(), String>, ApiError> {
    let (entries, version) = client.system_entries(CONFIG_MAP).await?;
    let old: Slots = entries
        .into_iter()
        .map(|(name, text)| (name, serde_json::from_str(&text).unwrap_or_default()))
        .collect();
    let (new, verdict) = {
        let service = shared.lock();
        let situation = situation(&service);
        let settled = situation.settle(old.clone());
        edit(&situation, settled.clone()).map_or_else(|why| (settled, Err(why)), |new| (new, Ok(())))
    };
    let differs = |name: &&String| old.get(*name) != new.get(*name);
    let entry = |name: &String| {
        (name.clone(), new.get(name).map_or(Value::Null, |slot| json!(slot).to_string().into()))
    };
    let data: Map<_, _> = old.keys().chain(new.keys()).filter(differs).map(entry).collect();
    if !data.is_empty() {
        client.swap_system_entries(CONFIG_MAP, version.as_deref(), data.into()).await?;
    }
    shared.lock().rollout.slots = new;
    Ok(verdict)
}

/// Of each role in which anything is pending.
pub fn progress(service: &Service) -> Vec<Rollout> {
    let (situation, Known { slots, fault }) = (situation(service), &service.rollout);
    let slots = situation.settle(slots.clone());
    let of_role = |role: &str| {
        let states: Vec<_> = situation.members(role).map(|it| it.report.details.change_state()).collect();
        let pending = states.iter().flatten().count();
        let changing: Vec<_> = situation.changing(&slots, role).into_iter().map(str::to_owned).collect();
        let halted = || {
            situation
                .halt(&slots, role)
                .or(fault.clone().filter(|_| states.contains(&Some(ChangeState::Waiting))))
        };
        (pending > 0 || !changing.is_empty()).then(|| Rollout {
            role: role.to_owned(),
            current: states.len() - pending,
            pending,
            changing,
            halted: halted(),
        })
    };
    situation.roles.iter().copied().chain([""]).filter_map(of_role).collect()
}
