//! The document that the config service hands out, held to the rules by which an agent will read it.

use super::faults::Faults;
use super::layer::{Rank, Reader};
use super::tree::{Map, Node, Origin, Value};
use super::values::{self, Draft};
use super::{k3s, validate};
use crate::model::{Distribution, Secret, yaml};

/// Every open connection may hold a copy.
const LARGEST: usize = 128 << 10;

#[derive(Clone, Default)]
pub struct ServedDocument(Map);

impl ServedDocument {
    /// The error has a line for each fault.
    pub fn read(root: &Node) -> Result<Self, String> {
        let mut faults = Faults::default();
        let layer = Reader { rank: Rank::Fetched, base: None, faults: &mut faults }.tree(root);
        validate::check_roles(&layer, &mut faults);
        let document = Self(layer.entries);
        if let Some(token) = document.0.get("token") {
            faults.invalid.push(token.origin.fault("token", "the service makes the tokens; remove it"));
        }
        let of_roles = document.roles().filter_map(|(_, role)| role.get(k3s::KEY));
        for (name, node) in of_roles.chain(document.0.get(k3s::KEY)).filter_map(Node::map).flatten() {
            // Workers need vpn-auth; the other secrets are the servers'.
            if k3s::is_secret(name) && !name.starts_with("vpn-auth") {
                let cause = "a secret of the control plane is never served; set it on the host";
                faults.invalid.push(node.origin.fault(name, cause));
            }
        }
        if document.render(&[], &[]).len() > LARGEST {
            let cause = "larger than the limit of 128 KiB; list single machines in the inventory";
            faults.invalid.push(root.origin.fault("node", cause));
        }
        faults.problem().map_or(Ok(document), |problem| Err(problem.message))
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let mut draft = Draft::default();
        values::distribution(&mut draft, self.0.get("distribution")?.text()?).ok()?;
        draft.settings.distribution
    }

    pub fn role_names(&self) -> Vec<&str> {
        self.roles().map(|(name, _)| name.as_str()).collect()
    }

    fn roles(&self) -> impl Iterator<Item = (&String, &Node)> {
        self.0.get("roles").and_then(Node::map).into_iter().flatten()
    }

    /// As JSON. `defaults` yield to any form of their setting; `overrides` win, over roles too.
    pub fn render(&self, defaults: &[(&str, &str)], overrides: &[(&str, &str)]) -> String {
        let (mut entries, origin) = (self.0.clone(), Origin::new("the service"));
        for (name, text) in defaults {
            let has_rival = super::keys::Key::named(name).and_then(|key| super::layer::rival(&entries, key));
            if has_rival.is_none() {
                entries.entry((*name).to_owned()).or_insert_with(|| Node::from_text(&origin, *text));
            }
        }
        for (name, text) in overrides {
            entries.insert((*name).to_owned(), Node::from_text(&origin, *text));
            if let Some(Value::Map(roles)) = entries.get_mut("roles").map(|roles| &mut roles.value) {
                for role in roles.values_mut() {
                    if let Value::Map(role) = &mut role.value {
                        role.shift_remove(*name);
                    }
                }
            }
        }
        yaml::escape(&serde_json::to_string(&Node::new(&origin, Value::Map(entries))).unwrap_or_default())
            + "\n"
    }
}

/// A key as an agent would read and send it.
pub fn config_key(text: &str) -> Result<Secret, String> {
    values::config_key(&mut Draft::default(), text).map(|()| Secret::new(text))
}
