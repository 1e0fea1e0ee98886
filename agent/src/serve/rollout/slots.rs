//! Who may change now. A machine takes a slot before it begins, and keeps it until it reports that it works.

use std::collections::{BTreeMap, HashMap, HashSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Policy;
use crate::model::{ChangeState, SlotRequest};
use crate::serve::State;
use crate::serve::fleet::Heard;

/// A report that arrives sooner after a grant may have been sent before it.
const IN_FLIGHT_SECONDS: u64 = 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slot {
    version: u32,
    role: String,
    revision: String,
    /// In Unix seconds.
    since: u64,
    /// So that every replica knows of it.
    failure: Option<String>,
}

/// By the names of their holders.
pub type Slots = BTreeMap<String, Slot>;

/// What a replica knows of the fleet.
pub struct Situation<'a> {
    pub policy: &'a Policy,
    pub roles: Vec<&'a str>,
    /// For a grant, only the asker, the holders, and those whose change is under way or has failed.
    pub heard: HashMap<&'a str, Heard<'a>>,
    /// How many machines each role has.
    pub sizes: &'a HashMap<String, usize>,
    /// They hold no slot, and halt nothing.
    pub retired: HashSet<&'a str>,
    pub now: u64,
}

impl Situation<'_> {
    /// Machines whose role the service does not define share one budget.
    pub fn group<'a>(&self, role: Option<&'a str>) -> &'a str {
        role.filter(|role| self.roles.contains(role)).unwrap_or_default()
    }

    pub fn members(&self, role: &str) -> impl Iterator<Item = &Heard<'_>> {
        self.heard.values().filter(move |it| {
            self.group(it.report.role.as_deref()) == role && it.report.state() != State::Left
        })
    }

    /// The roles, and that of the machines which have none.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        self.roles.iter().copied().chain([""])
    }

    /// Frees the slots of those that are done, and notes failures.
    pub fn settle(&self, mut slots: Slots) -> Slots {
        slots.retain(|name, slot| {
            let Some(Heard { report, ago, .. }) = self.heard.get(name.as_str()) else {
                return !self.retired.contains(name.as_str());
            };
            let is_later =
                self.now.saturating_sub(ago.as_secs()) > slot.since.saturating_add(IN_FLIGHT_SECONDS);
            let has_it = report.details.revision.as_ref() == Some(&slot.revision);
            match &report.details.change {
                _ if report.state() == State::Left => !is_later,
                Some(change) if change.state == ChangeState::Failed && change.revision == slot.revision => {
                    slot.failure = Some(change.message.clone());
                    true
                }
                Some(change) if !matches!(change.state, ChangeState::Held | ChangeState::Blocked) => true,
                _ => {
                    !(report.ready
                        && (has_it
                            || is_later
                            || (slot.failure.is_some() && ago.as_secs() < IN_FLIGHT_SECONDS)))
                }
            }
        });
        slots
    }

    /// Those that hold a slot, and those that a person is changing.
    pub fn changing<'a>(&'a self, slots: &'a Slots, role: &'a str) -> Vec<&'a str> {
        let by_hand = self
            .members(role)
            .filter(|it| !it.is_silent() && it.report.details.is_changing())
            .map(|it| it.name);
        slots
            .iter()
            .filter(|(_, slot)| slot.role == role)
            .map(|(name, _)| name.as_str())
            .chain(by_hand)
            .sorted()
            .dedup()
            .collect()
    }

    pub fn halt(&self, slots: &Slots, role: &str) -> Option<String> {
        let of_holder = |(name, slot): (&String, &Slot)| {
            let is_old = self.now.saturating_sub(slot.since) > 300;
            let is_silent = is_old && self.heard.get(name.as_str()).is_none_or(Heard::is_silent);
            let failure = slot
                .failure
                .as_ref()
                .map(|cause| format!("revision {} failed on {name}: {cause}", slot.revision));
            failure.or(is_silent.then(|| format!("{name} took a slot, and has gone silent")))
        };
        let of_other = |it: &Heard<'_>| {
            let change =
                it.report.details.change.as_ref().filter(|change| change.state == ChangeState::Failed)?;
            (!it.is_silent() && !slots.contains_key(it.name))
                .then(|| format!("revision {} failed on {}: {}", change.revision, it.name, change.message))
        };
        let paused =
            self.policy.of(role).is_paused.then(|| "it is paused in the service's config".to_owned());
        let held = || slots.iter().filter(|(_, slot)| slot.role == role).find_map(of_holder);
        paused.or_else(held).or_else(|| self.members(role).filter_map(of_other).min())
    }

    /// The slots with one for this machine; or why it must wait.
    pub fn grant(&self, mut slots: Slots, request: &SlotRequest) -> Result<Slots, String> {
        let role = self.group(request.role.as_deref());
        // A machine that failed is the one to try a correction, so it does not stand in its own way.
        let is_holder = slots.get(&request.node).is_some_and(|slot| slot.role == role);
        let is_failed = |it: &Heard<'_>| it.report.details.change_state() == Some(ChangeState::Failed);
        let has_failed = slots.get(&request.node).is_some_and(|slot| slot.failure.is_some())
            || self.heard.get(&*request.node).is_some_and(is_failed);
        let pace = self.policy.of(role);
        if let Some(why) = self.halt(&slots, role).filter(|_| !has_failed || pace.is_paused) {
            return Err(format!("the rollout is halted: {why}"));
        }
        let others = self.changing(&slots, role).into_iter().filter(|name| *name != request.node).count();
        if !is_holder && others >= pace.budget(self.sizes.get(role).copied().unwrap_or_default()) {
            return Err("other machines of its role are changing".to_owned());
        }
        let slot = Slot {
            version: 1,
            role: role.to_owned(),
            revision: request.revision.clone(),
            since: self.now,
            failure: None,
        };
        slots.insert(request.node.clone(), slot);
        Ok(slots)
    }
}
