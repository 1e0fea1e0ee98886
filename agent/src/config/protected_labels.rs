//! The labels that a node may not give itself. Only the config service can set them.

use std::collections::BTreeMap;

use super::keys::WORD_BREAKS;
use super::kubelet::{NODES_OWN_LABELS, check_label, check_pair};
use super::layer::scalar;
use super::tree::{Node, Value};

pub const ROLE_LABEL: &str = "node-role.kubernetes.io/";
/// Tools take a Node with one of these for a control plane.
const RESERVED_ROLES: [&str; 3] = ["control-plane", "master", "etcd"];

type Labels = BTreeMap<String, String>;

pub fn is_protected(key: &str) -> bool {
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let under =
        |domain: &str| prefix.strip_suffix(domain).is_some_and(|sub| sub.is_empty() || sub.ends_with('.'));
    let is_own =
        under("node.kubernetes.io") || under("kubelet.kubernetes.io") || NODES_OWN_LABELS.contains(&key);
    (under("kubernetes.io") || under("k8s.io")) && !is_own
}

/// A label that either a node or the service may set.
pub fn check(key: &str, value: &str) -> Result<(), String> {
    match key.strip_prefix(ROLE_LABEL) {
        Some(role) if RESERVED_ROLES.contains(&role) => {
            Err(format!("{key} marks a control plane, and the service never sets it; choose another name"))
        }
        _ if is_protected(key) => check_pair(key, value),
        _ => check_label(key, value),
    }
}

/// Those of a served document.
#[derive(Clone, Default)]
pub struct ProtectedLabels {
    common: Labels,
    by_role: BTreeMap<String, Labels>,
}

impl ProtectedLabels {
    /// Takes them out of the document, which an agent would otherwise refuse.
    pub fn take_from(document: &mut Node) -> Result<Self, String> {
        let mut taken = Self { common: take(document)?, ..Self::default() };
        let roles = document.map_mut().and_then(|map| map.get_mut("roles")?.map_mut());
        for (name, role) in roles.into_iter().flatten() {
            taken.by_role.insert(name.clone(), take(role)?);
        }
        Ok(taken)
    }

    pub fn any_key(&self) -> Option<&String> {
        self.by_role.values().chain([&self.common]).flat_map(Labels::keys).next()
    }

    pub fn of(&self, role: Option<&str>) -> Labels {
        let of_role = role.and_then(|role| self.by_role.get(role)).cloned().unwrap_or_default();
        self.common.clone().into_iter().chain(of_role).collect()
    }
}

fn take(settings: &mut Node) -> Result<Labels, String> {
    let mut taken = Vec::new();
    if let Some(labels) = settings.map_mut().and_then(|map| map.get_mut("labels")) {
        take_below(labels, &mut taken);
    }
    let checked = |(key, node): (String, Node)| {
        let value = scalar(&node).ok_or_else(|| node.origin.fault("labels", "expected one value"))?;
        check(&key, &value).map_err(|cause| node.origin.fault("labels", cause)).map(|()| (key, value))
    };
    taken.into_iter().map(checked).collect()
}

/// In each form that labels may have: a map, a list, or words.
fn take_below(Node { origin, value }: &mut Node, taken: &mut Vec<(String, Node)>) {
    match value {
        Value::Map(map) => taken.extend(map.extract_if(.., |key, _| is_protected(key))),
        Value::List(items) => items.iter_mut().for_each(|item| take_below(item, taken)),
        Value::Text(text) => {
            let pair = |word: &str| {
                word.split_once('=')
                    .map_or((word.to_owned(), String::new()), |(key, value)| (key.into(), value.into()))
            };
            let (protected, others): (Vec<_>, Vec<_>) =
                text.split(WORD_BREAKS).partition(|word| is_protected(&pair(word).0));
            taken.extend(
                protected.into_iter().map(pair).map(|(key, value)| (key, Node::from_text(origin, value))),
            );
            *text = others.join(" ");
        }
        Value::Null | Value::Bare(_) => {}
    }
}
