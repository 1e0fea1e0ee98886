//! Paces changes. The slots are a ConfigMap that is written by compare-and-swap, so that the budget holds
//! across replicas and restarts.

mod policy;
mod slots;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

pub use self::policy::Policy;
use self::slots::{Situation, Slots};
use super::overview::Rollout;
use super::site::Site;
use super::{Service, Shared, now};
use crate::kube::{ApiError, Client};
use crate::model::{ChangeState, SlotAnswer, SlotRequest, plain_text};

const CONFIG_MAP: &str = "muster-rollout";
const PERIOD: Duration = Duration::from_secs(2);

/// The slots as they were last read.
#[derive(Default)]
pub struct Known {
    slots: Slots,
    /// Each role's machines, as they were last counted.
    sizes: HashMap<String, usize>,
    /// Why they cannot be read or written.
    fault: Option<String>,
}

/// With the machines of these names.
fn situation<'a>(service: &'a Service, names: impl Iterator<Item = &'a str>) -> Situation<'a> {
    let (Site { settings, inventory, .. }, at) = (&service.site, Instant::now());
    let (retired, others): (HashSet<_>, _) =
        names.partition(|name| inventory.named(name).is_some_and(|entry| entry.retired.is_some()));
    let heard = others.into_iter().filter_map(|name| Some((name, service.fleet.heard(name, at)?))).collect();
    let (policy, roles, sizes) = (&settings.rollout, settings.node.role_names(), &service.rollout.sizes);
    Situation { policy, roles, heard, sizes, retired, now: now() }
}

fn of_fleet<'a>(service: &'a Service, slots: &'a Slots) -> Situation<'a> {
    situation(service, service.fleet.reporters().names().chain(slots.keys().map(String::as_str)))
}

/// The slots without those that are free again, and then the verdict on a request.
fn decide(service: &Service, slots: &Slots, request: Option<&SlotRequest>) -> (Slots, Result<(), String>) {
    let named = slots.keys().chain(request.map(|request| &request.node)).map(String::as_str);
    let situation = situation(service, service.fleet.reporters().busy_names().chain(named));
    let settled = situation.settle(slots.clone());
    match request.map(|request| situation.grant(settled.clone(), request)) {
        Some(Ok(granted)) => (granted, Ok(())),
        Some(Err(why)) => (settled, Err(why)),
        None => (settled, Ok(())),
    }
}

/// Counts each role's machines. Gives whether any wants to change.
pub fn survey(service: &mut Service) -> bool {
    let situation = of_fleet(service, &service.rollout.slots);
    let is_under_way = |state| !matches!(state, ChangeState::Held | ChangeState::Blocked);
    let mut recent = situation.heard.values().filter(|it| !it.is_silent());
    let is_wanted = recent.any(|it| it.report.details.change_state().is_some_and(is_under_way));
    let sizes = situation.groups().map(|role| (role.to_owned(), situation.members(role).count())).collect();
    service.rollout.sizes = sizes;
    is_wanted
}

/// Frees slots as reports come in. A fleet at rest costs the cluster nothing.
pub async fn keep(shared: &Shared) -> Infallible {
    let mut has_looked = false;
    loop {
        let is_active = {
            let mut service = shared.lock();
            survey(&mut service)
                || !service.rollout.slots.is_empty()
                || (!has_looked && service.grant.is_ok())
        };
        if is_active {
            let _ = update(shared, None).await;
            has_looked = true;
        }
        tokio::time::sleep(PERIOD).await;
    }
}

pub async fn request(shared: &Shared, request: &SlotRequest) -> SlotAnswer {
    // Most must wait, and are told so without a request to the cluster.
    let (foreseen, machines) = {
        let service = shared.lock();
        (
            decide(&service, &service.rollout.slots, Some(request)).1,
            service.fleet.reporters().names().len() as u64,
        )
    };
    let granted = match foreseen {
        Ok(()) => update(shared, Some(request)).await,
        Err(why) => Err(why),
    };
    if granted.is_ok() {
        tracing::info!("{} may change to revision {}", request.node, request.revision);
    }
    let retry_seconds = (machines / 50).clamp(3, 75);
    SlotAnswer { granted: granted.is_ok(), message: granted.err().unwrap_or_default(), retry_seconds }
}

async fn update(shared: &Shared, request: Option<&SlotRequest>) -> Result<(), String> {
    let client = shared.lock().client.clone().ok_or("the service has no usable kubeconfig")?;
    let swapped = swap(shared, &client, request).await;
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
    request: Option<&SlotRequest>,
) -> Result<Result<(), String>, ApiError> {
    let (entries, version) = client.system_entries(CONFIG_MAP).await?;
    let old: Slots = entries
        .into_iter()
        .map(|(name, text)| (name, serde_json::from_str(&text).unwrap_or_default()))
        .collect();
    let (new, verdict) = decide(&shared.lock(), &old, request);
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
    let Known { slots, fault, .. } = &service.rollout;
    let situation = of_fleet(service, slots);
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
    situation.groups().filter_map(of_role).collect()
}
