//! The document that the config service hands out, held to the rules by which an agent will read it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use itertools::Itertools;
use semver::Version;

use super::faults::Faults;
use super::key::Key;
use super::layer::{self, Layer, Rank, Reader};
use super::tree::{Map, Node, Origin, Value, entries_of};
use super::{k3s, protected_labels, resolve, roles, validate, values};
use crate::model::{Distribution, Finding, Introduction, Settings, yaml};

/// Every open connection may hold a copy.
const LARGEST: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct ServedDocument(Map);

/// What makes one machine's document differ from the rest.
#[derive(Clone, Copy, Default)]
pub(crate) struct ForMachine<'a> {
    pub agent: Option<&'a Version>,
    /// They win over its role's. Those that a node may not give itself are left out.
    pub labels: Option<&'a BTreeMap<String, String>>,
    /// The other roles' settings are kept from it.
    pub only_role: Option<&'a str>,
}

impl ServedDocument {
    /// The error has a line for each fault.
    pub fn read(root: &Node) -> Result<Self, String> {
        let mut faults = Faults::default();
        let layer = Reader { rank: Rank::Fetched, base: None, faults: &mut faults }.tree(root);
        validate::check_roles(&layer, &mut faults);
        let document = Self(layer.entries);
        if let Some(token) = document.0.get("token") {
            faults.refuse(token, "token", "the service makes the tokens; remove it");
        }
        let of_roles = entries_of(&document.0, "roles").filter_map(|(_, role)| role.get(k3s::KEY));
        for (name, node) in of_roles.chain(document.0.get(k3s::KEY)).filter_map(Node::map).flatten() {
            // Workers need vpn-auth; the other secrets are the servers'.
            if k3s::is_secret(name) && !name.starts_with("vpn-auth") {
                let cause = "a secret of the control plane is never served; set it on the host";
                faults.refuse(node, name, cause);
            }
        }
        if document.render(&[], &[]).len() > LARGEST {
            let cause = "larger than the limit of 128 KiB; list single machines in the inventory";
            faults.refuse(root, "node", cause);
        }
        faults.problem().map_or(Ok(document), |problem| Err(problem.message))
    }

    pub fn distribution(&self) -> Option<Distribution> {
        values::peek(&self.0, &["distribution"]).distribution
    }

    pub fn role_names(&self) -> Vec<&str> {
        entries_of(&self.0, "roles").map(|(name, _)| name.as_str()).collect()
    }

    /// What is wrong with the kubelet's fields and flags in it.
    pub(crate) fn kubelet_findings(&self) -> Vec<Finding> {
        validate::kubelet_findings(&self.0)
    }

    /// The role that it names for every machine.
    pub(crate) fn named_role(&self) -> Option<&str> {
        self.0.get("role").and_then(Node::text).filter(|name| !name.is_empty())
    }

    /// The role of a machine whose row names none.
    pub(crate) fn role_of(&self, stated: &Introduction, address: Option<IpAddr>) -> Option<String> {
        let named = self.named_role().map(str::to_owned);
        named.or_else(|| roles::matching_stated(self.0.get("roles")?.map()?, stated, address))
    }

    /// What a machine of this role gets, with its placeholders unfilled.
    pub(crate) fn settings_of(&self, role: Option<&str>) -> Settings {
        let entries = resolve::merge(&[Layer { rank: Rank::Fetched, entries: self.0.clone() }], role);
        resolve::unfilled(&entries)
    }

    /// The entries that a machine of this role gets, but for the roles.
    pub(crate) fn entries_of(&self, role: Option<&str>) -> serde_json::Map<String, serde_json::Value> {
        let entries = resolve::merge(&[Layer { rank: Rank::Fetched, entries: self.0.clone() }], role);
        entries
            .iter()
            .filter(|(name, _)| *name != "roles")
            .map(|(name, node)| (name.clone(), node.to_json()))
            .collect()
    }

    /// All that gives a role to a machine whose row names none, in its order.
    pub(crate) fn role_rules(&self) -> Vec<(&str, serde_json::Value)> {
        let matches = entries_of(&self.0, "roles")
            .filter_map(|(name, role)| Some((name.as_str(), role.get("match")?.to_json())));
        let named = self.0.get("role").and_then(Node::text).map(|name| (name, true.into()));
        named.into_iter().chain(matches).collect()
    }

    /// The keys, for this role, that an agent of this version is not sent.
    pub(crate) fn withheld(&self, agent: &Version, role: Option<&str>) -> Vec<String> {
        let of_role =
            role.and_then(|role| self.0.get("roles")?.get(role)?.map()).into_iter().flat_map(Map::keys);
        self.0.keys().chain(of_role).filter(|name| !is_known_to(agent, name)).unique().cloned().collect()
    }

    /// As JSON. `defaults` yield to any form of their setting; `overrides` win, over roles too.
    pub fn render(&self, defaults: &[(&str, &str)], overrides: &[(&str, &str)]) -> String {
        self.render_for(ForMachine::default(), defaults, overrides)
    }

    /// An agent refuses a document with a key that it does not know, so it gets none.
    pub(crate) fn render_for(
        &self,
        ForMachine { agent, labels, only_role }: ForMachine<'_>,
        defaults: &[(&str, &str)],
        overrides: &[(&str, &str)],
    ) -> String {
        let (mut entries, origin) = (self.0.clone(), Origin::new("the service"));
        for (name, text) in defaults {
            if Key::named(name).and_then(|key| layer::other_form(&entries, key)).is_none() {
                entries.entry((*name).to_owned()).or_insert_with(|| Node::from_text(&origin, *text));
            }
        }
        for (name, text) in overrides {
            entries.insert((*name).to_owned(), Node::from_text(&origin, *text));
            let roles = entries.get_mut("roles").and_then(Node::map_mut).into_iter().flatten();
            for role in roles.filter_map(|(_, role)| role.map_mut()) {
                role.shift_remove(*name);
            }
        }
        for (key, value) in
            labels.into_iter().flatten().filter(|(key, _)| !protected_labels::is_protected(key))
        {
            let label = Map::from([(key.clone(), Node::from_text(&origin, value))]);
            layer::set(&mut entries, "labels", &Node::new(&origin, Value::Map(label)));
            let roles = entries.get_mut("roles").and_then(Node::map_mut).into_iter().flatten();
            for labels in roles.filter_map(|(_, role)| role.map_mut()?.get_mut("labels")?.map_mut()) {
                labels.shift_remove(key);
            }
        }
        if let Some((roles, own)) = entries.get_mut("roles").and_then(Node::map_mut).zip(only_role) {
            roles.retain(|name, _| name == own);
        }
        if let Some(agent) = agent {
            entries.retain(|name, _| is_known_to(agent, name));
            let roles = entries.get_mut("roles").and_then(Node::map_mut).into_iter().flatten();
            roles
                .filter_map(|(_, role)| role.map_mut())
                .for_each(|role| role.retain(|name, _| is_known_to(agent, name)));
        }
        yaml::escape(&serde_json::to_string(&Node::new(&origin, Value::Map(entries))).unwrap_or_default())
            + "\n"
    }
}

fn is_known_to(agent: &Version, name: &str) -> bool {
    let release = Version::new(agent.major, agent.minor, agent.patch);
    Key::named(name).and_then(|key| Version::parse(key.since).ok()).is_none_or(|since| since <= release)
}
