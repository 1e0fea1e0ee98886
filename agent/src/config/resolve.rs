//! From layers to settings: merge, pick the role, fill in placeholders, and read the named files.

use std::path::{Path, PathBuf};

use super::faults::Faults;
use super::keys::{Key, Shape};
use super::layer::{self, Layer};
use super::machine::Machine;
use super::sources::Files;
use super::tree::{Map, Node, Value};
use super::values::{self, Draft, Remote};
use super::{check_names, fit, k3s, kubelet, placeholders, roles};
use crate::model::{Distribution, NodeType, Origins, ReportTarget};

pub struct Resolved {
    pub draft: Draft,
    /// The entries in force, the role's among them.
    pub entries: Map,
    pub faults: Faults,
    /// Kept apart from the faults, since a document that is yet to be fetched may define the role.
    pub unknown_role: Option<String>,
}

/// Merges the layers, which come weakest first. Within one source the role's entries win over the
/// top level; a stronger source wins over both. `roles` is kept only while no role is chosen, as there
/// may be thousands.
pub fn merge(layers: &[Layer], role: Option<&str>) -> Map {
    let mut entries = Map::new();
    for source in layers.chunk_by(|a, b| a.rank == b.rank) {
        let of_role = source.iter().filter_map(|layer| layer.entries.get("roles")?.get(role?)?.map());
        for (name, node) in source.iter().map(|layer| &layer.entries).chain(of_role).flatten() {
            if role.is_none() || name != "roles" {
                layer::set(&mut entries, name, node);
            }
        }
    }
    entries.retain(|name, node| name != "match" && node.text() != Some(""));
    entries
}

pub fn resolve(layers: &[Layer], machine: &Machine, files: &Files, mut faults: Faults) -> Resolved {
    let top = merge(layers, None);
    let no_roles = Map::new();
    let defined = top.get("roles").and_then(Node::map).unwrap_or(&no_roles);
    let (role, unknown_role) = match top.get("role").map(|node| roles::named(node, defined)) {
        Some(Ok(name)) => (Some(name), None),
        Some(Err(unknown)) => (None, Some(unknown)),
        None => {
            let mut scratch = Draft::default();
            top.get("node-ip").and_then(|node| values::node_ip(&mut scratch, node.text()?).ok());
            (roles::matching(defined, machine, scratch.settings.node_ip.as_ref(), &mut faults), None)
        }
    };
    let mut entries = merge(layers, role.as_deref());
    let mut draft = Draft::default();
    draft.settings.role = role;
    for (name, node) in &mut entries {
        let Some(key) = Key::named(name) else { continue };
        if key.has_placeholders && !fill(key, node, machine, &mut faults) {
            continue;
        }
        match (node.text().map(Path::new), key.read_file) {
            (Some(path), Some(read_file)) => {
                let named = |cause| format!("{}: {cause}", path.display());
                let read = files
                    .text(path)
                    .and_then(|text| read_file(&mut draft, path, text.as_deref()).map_err(named));
                faults.keep(read.map_err(|cause| node.origin.fault(name, cause)));
            }
            _ => read(key, node, &mut draft, &mut faults),
        }
    }
    settle_distribution(&entries, machine, &mut draft, &mut faults);
    draft.settings.report = report_target(&draft.remote, machine);
    let is_name_a_pattern = top.get("node-name").and_then(Node::text).is_some_and(|name| name.contains('{'));
    let roles = defined.keys().cloned().collect();
    draft.settings.origins = Origins { roles, is_name_a_pattern, ..origins(layers, &entries) };
    draft.settings.warnings = warnings(&entries);
    Resolved { draft, entries, faults, unknown_role }
}

fn report_target(remote: &Remote, machine: &Machine) -> Option<ReportTarget> {
    let url = remote.report_url.clone()?;
    Some(ReportTarget {
        is_config_server: remote.url.as_ref().is_some_and(|config| config.origin() == url.origin()),
        url,
        pins: remote.pins.clone(),
        ca: remote.ca.clone(),
        key: remote.key.clone(),
        introduction: machine.introduction(),
    })
}

/// What depends on the distribution and the type of node, which any source may have set.
fn settle_distribution(entries: &Map, machine: &Machine, draft: &mut Draft, faults: &mut Faults) {
    let settings = &mut draft.settings;
    let installed = machine.host.rancher_product();
    // So that a host without k3s says so, instead of offering the token to kubeadm's discovery.
    if settings.distribution.is_none() && installed.is_none() && fit::has_k10_token(settings) {
        settings.distribution = Some(Distribution::K3s);
    }
    let is_final = entries.contains_key("server") && !entries.contains_key("config-url");
    let distribution = settings.distribution.or(installed).or(is_final.then_some(Distribution::Kubeadm));
    fit::check(entries, settings, distribution, faults);
    if is_final && distribution == Some(Distribution::K3s) && settings.node_type == NodeType::Worker {
        fit::check_k3s_agent(entries, faults);
    }
    let is_needed =
        |name: &str| name != "certificate-key-file" || settings.node_type == NodeType::ControlPlane;
    for (name, node) in entries.iter().filter(|(name, _)| draft.awaited_files.contains(&name.as_str())) {
        let cause = format!("{} is absent or empty", node.text().unwrap_or_default());
        faults.awaited.extend(is_needed(name).then(|| node.origin.fault(name, cause)));
    }
}

/// Whether every placeholder below the node had a value.
fn fill(key: &Key, node: &mut Node, machine: &Machine, faults: &mut Faults) -> bool {
    let children: Vec<_> = match &mut node.value {
        Value::Null => Vec::new(),
        Value::List(items) => items.iter_mut().collect(),
        Value::Map(map) => {
            let is_secret = |name: &str| key.name == k3s::KEY && k3s::is_secret(name);
            map.iter_mut().filter(|(name, _)| !is_secret(name)).map(|(_, child)| child).collect()
        }
        Value::Bare(text) | Value::Text(text) => {
            match placeholders::fill(text, machine, key.name == "config-url") {
                Ok(filled) if filled == *text => {}
                Ok(filled) => node.value = Value::Text(filled),
                Err(awaited) => {
                    faults.awaited.push(node.origin.fault(key.name, awaited));
                    return false;
                }
            }
            return true;
        }
    };
    children.into_iter().map(|child| fill(key, child, machine, faults)).filter(|filled| !filled).count() == 0
}

fn read(key: &Key, node: &Node, draft: &mut Draft, faults: &mut Faults) {
    let mut take = |item: &Node, text: &str| {
        faults.keep((key.read)(draft, text).map_err(|cause| item.origin.fault(key.name, cause)));
    };
    match (key.shape, node.map()) {
        (Shape::Roles, _) => {}
        (Shape::Tree, Some(map)) if key.name == k3s::KEY => {
            let kept = map.iter().filter(|(_, node)| node.text() != Some(""));
            draft.settings.k3s_config.extend(kept.map(|(name, node)| (name.clone(), node.to_json())));
        }
        (Shape::Tree, Some(map)) => {
            let config = &mut draft.settings.kubelet_config;
            config.extend(map.iter().map(|(field, node)| (field.clone(), node.to_json())));
            kubelet::quote_quantities(config);
        }
        (_, Some(labels)) => {
            for (name, item) in labels {
                take(item, &format!("{name}={}", item.text().unwrap_or_default()));
            }
        }
        (_, None) => node.items().iter().for_each(|item| take(item, item.text().unwrap_or_default())),
    }
}

fn origins(layers: &[Layer], entries: &Map) -> Origins {
    let source = |node: &Node| match &*node.origin.name {
        url if url.starts_with("https://") => Origins::FETCHED.to_owned(),
        name => name.to_owned(),
    };
    let labels = entries.get("labels").and_then(Node::map).into_iter().flatten();
    let labels = labels.map(|(key, node)| (format!("labels.{key}"), source(node)));
    let says_something = |(name, _): &(&String, &Node)| *name != "version";
    Origins {
        keys: entries.iter().map(|(name, node)| (name.clone(), source(node))).chain(labels).collect(),
        sources: layers
            .iter()
            .flat_map(|layer| &layer.entries)
            .filter(says_something)
            .map(|(_, node)| source(node))
            .collect(),
        ..Origins::default()
    }
}

/// Faults that a released config may have, and that so must not keep a node from joining.
pub fn warnings(entries: &Map) -> Vec<String> {
    let names = entries.get("ignore-checks").into_iter().flat_map(Node::items);
    names
        .filter_map(|name| Some(name.origin.fault("ignore-checks", check_names::fault(name.text()?)?)))
        .collect()
}

impl Resolved {
    pub fn has(&self, key: &str) -> bool {
        self.entries.get(key).is_some_and(|node| !node.items().is_empty())
    }

    /// The files that the entries name.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.entries.iter().filter(|(name, _)| Key::named(name).is_some_and(|key| key.is_path));
        named.flat_map(|(_, node)| node.items()).filter_map(|item| item.text().map(PathBuf::from))
    }
}
