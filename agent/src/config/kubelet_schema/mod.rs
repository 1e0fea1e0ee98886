//! Checks the kubelet's fields and flags against two tables. A line of each has a name, a type and, unless
//! every supported kubelet has it, the first and last minor version. `*` stands for any key of a map.

mod types;

use std::ops::RangeInclusive;

use serde_json::Value;
pub use types::{Amount, amount};

use super::key::{nearest, quotable};
use super::tree::{Map, Node};
use super::{kubelet, values};
use crate::model::Finding;

const FIELDS: &str = include_str!("fields.txt");
const FLAGS: &str = include_str!("flags.txt");

struct Row {
    name: &'static str,
    kind: &'static str,
    versions: Option<RangeInclusive<u32>>,
}

fn rows(table: &'static str) -> impl Iterator<Item = Row> {
    table.lines().filter_map(|line| {
        let mut words = line.split(' ');
        let (name, kind, span) =
            (words.next()?, words.next()?, words.next().and_then(|span| span.split_once('-')));
        let versions =
            span.map(|(first, last)| first.parse().unwrap_or(0)..=last.parse().unwrap_or(u32::MAX));
        Some(Row { name, kind, versions })
    })
}

/// Of the merged entries of one role, each with its place.
pub fn findings(entries: &Map) -> Vec<Finding> {
    let mut found: Vec<_> = super::k3s::findings(entries).collect();
    if let Some(node) = entries.get("kubelet-config") {
        let config = values::kubelet_config(&node.to_json().to_string()).unwrap_or_default();
        check_map("", &config, &mut |path, finding| {
            let at = path.split('.').fold(node, |node, key| node.get(key).unwrap_or(node));
            found.push(placed(at, "kubelet-config", finding));
        });
    }
    for item in entries.get("kubelet-args").into_iter().flat_map(Node::items) {
        let argument = item.text().unwrap_or_default().trim_start_matches('-');
        let (name, value) =
            argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)));
        let findings = check_flag(name, value);
        found.extend(findings.into_iter().map(|finding| placed(item, "kubelet-args", finding)));
    }
    found
}

/// Of a config that no file holds.
pub fn findings_in(config: &serde_json::Map<String, Value>, source: &str) -> Vec<Finding> {
    let mut found = Vec::new();
    check_map("", config, &mut |_, it| {
        found.push(Finding { message: format!("{source}: {}", it.message), ..it })
    });
    found
}

fn placed(node: &Node, key: &str, finding: Finding) -> Finding {
    Finding { message: node.origin.fault(key, finding.message), ..finding }
}

fn check_map(above: &str, map: &serde_json::Map<String, Value>, note: &mut dyn FnMut(&str, Finding)) {
    // Null takes a field of the cluster's away.
    for (key, value) in map.iter().filter(|(_, value)| !value.is_null()) {
        let path = format!("{above}{key}");
        let (below, any) = (format!("{path}."), format!("{above}*"));
        if let Some(row) = rows(FIELDS).find(|row| row.name == path || row.name == any) {
            let shown =
                if row.name == any { format!("{above}{}", kubelet::quoted(key)) } else { path.clone() };
            types::check_field(row.kind, value)
                .err()
                .into_iter()
                .for_each(|fix| note(&path, fatal(&shown, &fix)));
            row.version_finding(false).into_iter().for_each(|finding| note(&path, finding));
        } else if rows(FIELDS).any(|row| row.name.starts_with(&below)) {
            match value.as_object() {
                Some(map) => check_map(&below, map, note),
                None => note(&path, fatal(&path, "write a map, such as {key: value}")),
            }
        } else {
            let known = rows(FIELDS).filter_map(|row| row.name.strip_prefix(above)?.split('.').next());
            note(&path, unknown(&format!("field {above}{}", quotable(key)), nearest(key, known), "ignores"));
        }
    }
}

/// Of a flag that does not come from the settings, whose labels have been checked.
pub fn check_sites_flag(name: &str, value: Option<&str>) -> Vec<Finding> {
    let labels = value.filter(|_| name == "node-labels").into_iter().flat_map(|list| list.split(','));
    let refused = labels
        .filter_map(|label| label.split_once('='))
        .filter_map(|(key, value)| kubelet::check_label(key, value).err());
    refused.map(|fix| fatal(name, &fix)).chain(check_flag(name, value)).collect()
}

fn check_flag(name: &str, value: Option<&str>) -> Vec<Finding> {
    let name = name.replace('_', "-");
    let Some(row) = rows(FLAGS).find(|row| row.name == name) else {
        let near = nearest(&name, rows(FLAGS).map(|row| row.name));
        return vec![unknown(&format!("flag --{}", quotable(&name)), near, "exits on")];
    };
    let misfit = types::check_flag(row.kind, value).err().map(|fix| fatal(&name, &fix));
    misfit.into_iter().chain(row.version_finding(true)).collect()
}

impl Row {
    fn version_finding(&self, is_fatal: bool) -> Option<Finding> {
        let message = match self.versions.clone()?.into_inner() {
            (0, last) => format!("{} is gone from kubelets after 1.{last}; remove it", self.name),
            (first, _) => format!("{} needs a kubelet of 1.{first} or later", self.name),
        };
        Some(Finding { message, is_fatal, unless: self.versions.clone() })
    }
}

fn fatal(name: &str, fix: &str) -> Finding {
    Finding { message: format!("{name}: {fix}"), is_fatal: true, unless: None }
}

/// No more than a warning, since the kubelet may be newer than the tables.
fn unknown(what: &str, near: Option<&str>, verb: &str) -> Finding {
    let guess = near.map(|near| format!("; did you mean {near}?")).unwrap_or_default();
    let message = format!("Muster knows no {what}, and a kubelet {verb} one that it lacks{guess}");
    Finding { message, is_fatal: false, unless: None }
}
