//! From layers to settings: merge, pick the role, fill in placeholders, and read the named files.

use std::path::{Path, PathBuf};

use super::discovery_file::{self, DiscoveryFile};
use super::faults::Faults;
use super::fetch::Remote;
use super::key::{IfAbsent, Key, Shape};
use super::layer::{self, Layer};
use super::machine::Machine;
use super::sources::Files;
use super::tree::{Map, Node, Value, entries_of};
use super::values::{self, Draft};
use super::{check_names, fetch, fit, k3s, kubelet_schema, patches, placeholders, roles};
use crate::model::{Distribution, NodeType, Origins, ReportTarget, Settings};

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
            let node_ip = values::peek(&top, &["node-ip"]).node_ip;
            (roles::matching(defined, machine, node_ip.as_ref(), &mut faults), None)
        }
    };
    let mut entries = merge(layers, role.as_deref());
    super::fit::check_set_hostname(&entries, &mut faults);
    let mut draft = Draft::default();
    draft.settings.role = role;
    for (name, node) in &mut entries {
        let Some(key) = Key::named(name).filter(|key| key.name != discovery_file::KEY) else { continue };
        if key.names_a_file() {
            faults.check(node, key.name, read_file(key, node, files, &mut draft));
        } else if !key.has_placeholders || fill(key, node, machine, &mut faults) {
            read(key, node, &mut draft, &mut faults);
        }
    }
    if let Some(node) = entries.get(discovery_file::KEY) {
        read_discovery_file(node, files, &mut draft.settings, &mut faults);
    }
    if let Some(node) = entries.get("patches") {
        read_patches(node, machine, files, &mut draft.settings, &mut faults);
    }
    settle_distribution(&entries, machine, &mut draft, &mut faults);
    let awaited = draft.awaited_files.iter().filter(|(is_needed, _)| is_needed(&draft.settings));
    faults.awaited.extend(awaited.map(|(_, line)| line.clone()));
    draft.settings.report = report_target(&draft.remote, &draft.remote.report_url, machine);
    draft.settings.rollout = report_target(&draft.remote, &draft.remote.rollout_url, machine);
    draft.settings.certificate_service = report_target(&draft.remote, &draft.remote.certificate_url, machine);
    let is_name_a_pattern = top.get("node-name").and_then(Node::text).is_some_and(|name| name.contains('{'));
    let roles = defined.keys().cloned().collect();
    draft.settings.origins = Origins { roles, is_name_a_pattern, ..origins(layers, &entries) };
    draft.settings.kubelet_findings = kubelet_schema::findings(&entries);
    let certain = draft.settings.kubelet_findings.iter().filter(|finding| finding.applies_to(None));
    let certain = certain.map(|finding| finding.message.clone()).collect();
    draft.settings.warnings.extend([faults.warnings.clone(), warnings(&entries), certain].concat());
    Resolved { draft, entries, faults, unknown_role }
}

fn read_discovery_file(node: &Node, files: &Files, settings: &mut Settings, faults: &mut Faults) {
    let place = node.text().unwrap_or_default();
    let fault =
        |cause: &str| node.origin.fault(discovery_file::KEY, format!("{}{cause}", fetch::shown(place)));
    match DiscoveryFile::read(files, place)
        .and_then(|file| file.map(|file| file.fill(files, place, settings)).transpose())
    {
        Ok(Some(())) => {}
        Ok(None) if discovery_file::url(place).is_some() => {
            faults.awaited.push(fault(" has not been fetched"))
        }
        Ok(None) => faults.awaited.push(fault(" is absent or empty")),
        Err(cause) => faults.invalid.push(fault(&format!(": {}", cause.replace(place, "it")))),
    }
}

fn read_patches(node: &Node, machine: &Machine, files: &Files, settings: &mut Settings, faults: &mut Faults) {
    let directory = node.text().unwrap_or_default();
    match faults.check(node, "patches", patches::read(&machine.host, files, Path::new(directory))) {
        Some(None) => faults.awaited.push(node.origin.fault("patches", format!("{directory} is absent"))),
        found => settings.kubelet_patches = found.flatten().unwrap_or_default(),
    }
}

fn report_target(remote: &Remote, url: &Option<url::Url>, machine: &Machine) -> Option<ReportTarget> {
    let url = url.clone()?;
    let is_config_server = remote.url.as_ref().is_some_and(|config| config.origin() == url.origin());
    let (pins, ca, key) = (remote.pins.clone(), remote.ca.clone(), remote.key.clone());
    Some(ReportTarget {
        url,
        pins,
        ca,
        key,
        is_config_server,
        introduction: machine.introduction(),
        session: None,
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
    let names_server = entries.contains_key("server") || entries.contains_key(discovery_file::KEY);
    let is_final = names_server && !entries.contains_key("config-url");
    let distribution = settings.distribution.or(installed).or(is_final.then_some(Distribution::Kubeadm));
    fit::check(entries, settings, distribution, faults);
    if is_final && distribution == Some(Distribution::K3s) && settings.node_type == NodeType::Worker {
        fit::check_k3s_agent(entries, faults);
    }
}

/// Whether every placeholder below the node had a value.
fn fill(key: &Key, node: &mut Node, machine: &Machine, faults: &mut Faults) -> bool {
    let mut fill_child = |child| fill(key, child, machine, faults);
    let is_secret = |name: &str| key.name == k3s::KEY && k3s::is_secret(name);
    match &mut node.value {
        // A placeholder is never a number or a boolean.
        Value::Null | Value::Bare(_) => true,
        Value::List(items) => items.iter_mut().fold(true, |all, item| fill_child(item) & all),
        Value::Map(map) => {
            map.iter_mut().fold(true, |all, (name, item)| (is_secret(name) || fill_child(item)) & all)
        }
        Value::Text(text) => placeholders::fill(text, machine, key.is_url())
            .map(|filled| *text = filled)
            .map_err(|awaited| faults.awaited.push(node.origin.fault(key.name, awaited)))
            .is_ok(),
    }
}

/// What checked entries say on no machine in particular.
pub fn unfilled(entries: &Map) -> Settings {
    let mut draft = Draft::default();
    for (key, node) in entries.iter().filter_map(|(name, node)| Some((Key::named(name)?, node))) {
        read(key, node, &mut draft, &mut Faults::default());
    }
    draft.settings
}

fn read(key: &Key, node: &Node, draft: &mut Draft, faults: &mut Faults) {
    let mut take =
        |item: &Node, text: &str| faults.check(item, key.name, (key.read)(draft, text)).unwrap_or(());
    let label = |name: &str, item: &Node| format!("{name}={}", item.text().unwrap_or(""));
    match (key.shape, node.map()) {
        (Shape::Roles, _) => {}
        (Shape::Tree, _) => take(node, &node.to_json().to_string()),
        (_, Some(labels)) => labels.iter().for_each(|(name, item)| take(item, &label(name, item))),
        (_, None) => node.items().iter().for_each(|item| take(item, item.text().unwrap_or_default())),
    }
}

fn read_file(key: &Key, node: &Node, files: &Files, draft: &mut Draft) -> Result<(), String> {
    let path = node.text().unwrap_or_default();
    let awaited = node.origin.fault(key.name, format!("{path} is absent or empty"));
    match (files.text(Path::new(path))?, key.if_absent) {
        (Some(text), _) => (key.read)(draft, &text).map_err(|cause| format!("{path}: {cause}"))?,
        (None, Some(IfAbsent::Note(note))) => note(draft, Path::new(path)),
        (None, Some(IfAbsent::WaitIf(is_needed))) => draft.awaited_files.push((is_needed, awaited)),
        (None, _) => return Err(format!("{path}: the file is absent or empty")),
    }
    Ok(())
}

fn origins(layers: &[Layer], entries: &Map) -> Origins {
    let source = |node: &Node| match &*node.origin.name {
        url if url.starts_with("https://") => Origins::FETCHED.to_owned(),
        name => name.to_owned(),
    };
    let labels = entries_of(entries, "labels").map(|(key, node)| (format!("labels.{key}"), source(node)));
    let says_something = |(name, _): &(&String, &Node)| *name != "version";
    let keys = entries.iter().map(|(name, node)| (name.clone(), source(node))).chain(labels).collect();
    let all = layers.iter().flat_map(|layer| &layer.entries).filter(says_something);
    Origins { keys, sources: all.map(|(_, node)| source(node)).collect(), ..Origins::default() }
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

    pub fn names_server(&self) -> bool {
        self.has("server") || self.has(discovery_file::KEY)
    }

    /// The files that the entries name.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let named = self.entries.iter().filter(|(name, _)| Key::named(name).is_some_and(|key| key.is_path));
        let texts = named.flat_map(|(_, node)| node.items()).filter_map(Node::text);
        texts.map(PathBuf::from).filter(|path| path.is_absolute())
    }
}
