//! `serve --check --against`: which machines an edit of the config would touch, and how.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::json;

use super::inventory::{Entry, Inventory};
use super::settings::{Admit, Settings};
use crate::config::changes;
use crate::model::Need;

/// The keys whose effect `how` spells out.
const TOLD: &[&str] = &[
    "apply-changes",
    "ca",
    "ca-cert-hash",
    "cluster-dns",
    "cluster-domain",
    "container-runtime-endpoint",
    "k3s-config",
    "kubelet-args",
    "kubelet-config",
    "labels",
    "local-balancer",
    "match",
    "node-ip",
    "node-name",
    "proxy",
    "ready-when",
    "registry-mirrors",
    "role",
    "server",
    "taints",
    "type",
];

/// A config with its inventory.
pub type Site<'a> = (&'a Settings, &'a Inventory);

pub fn describe(before: Site<'_>, after: Site<'_>) -> String {
    let mut groups = BTreeMap::<_, Vec<&str>>::new();
    let mut lines = of_admission(before.0, after.0);
    for entry in &after.1.entries {
        let is_same_machine = |old: &&Entry| {
            (old.mac.is_some() && old.mac == entry.mac)
                || (old.serial.is_some() && old.serial == entry.serial)
        };
        match before.1.named(&entry.name).or_else(|| before.1.entries.iter().find(is_same_machine)) {
            None => lines.push(format!("{} gets a row", entry.name)),
            Some(old) if old.name != entry.name => {
                lines.push(format!("{} would be called {}, which needs a rejoin", old.name, entry.name))
            }
            Some(old) => {
                lines.extend(of_row(old, entry, after.0));
                groups
                    .entry((before.0.expected_role(old), after.0.expected_role(entry)))
                    .or_default()
                    .push(&entry.name)
            }
        }
    }
    let lost = before.1.entries.iter().filter(|old| after.1.named(&old.name).is_none());
    let is_strict = after.0.admit == Admit::Identity || after.0.refuses_unlisted;
    let until = if is_strict { "; it is not admitted any more" } else { "" };
    lines.extend(lost.map(|old| format!("{} loses its row, and keeps its settings{until}", old.name)));
    let (old_rules, new_rules) = (before.0.node.role_rules(), after.0.node.role_rules());
    let changed = old_rules
        .iter()
        .zip_longest(&new_rules)
        .filter(|rules| rules.as_ref().both().is_none_or(|(old, new)| old != new));
    for role in changed
        .flat_map(|rules| <[_; 2]>::from(rules.left_and_right()))
        .flatten()
        .map(|(role, _)| *role)
        .unique()
    {
        lines.push(format!(
            "machines without a row may move to or from the role {role}; one that had no role gets:"
        ));
        lines.extend(how(before.0, None, after.0, Some(role)).into_iter().map(|line| format!("  {line}")));
    }
    // For the machines that have no row.
    for role in before.0.node.role_names().into_iter().map(|role| Some(role.to_owned())).chain([None]) {
        groups.entry((role.clone(), role)).or_default();
    }
    for ((old, new), names) in groups {
        let how = how(before.0, old.as_deref(), after.0, new.as_deref());
        if how.is_empty() {
            continue;
        }
        let named = |role: &Option<String>| {
            role.as_ref().map_or("no role".to_owned(), |role| format!("the role {role}"))
        };
        let who = if old == new {
            format!("with {}", named(&new))
        } else {
            format!("from {} to {}", named(&old), named(&new))
        };
        let unlisted = (old == new).then_some("any without a row");
        lines.push(format!("machines {who}: {}", names.into_iter().chain(unlisted).join(", ")));
        lines.extend(how.into_iter().map(|line| format!("  {line}")));
    }
    if lines.is_empty() { "no machine would change".to_owned() } else { lines.join("\n") }
}

fn of_admission(before: &Settings, after: &Settings) -> Vec<String> {
    let keys = |it: &Settings| {
        json!({ "admit": if it.admit == Admit::Identity { "identity" } else { "token" },
            "unlisted": if it.refuses_unlisted { "refuse" } else { "serve" },
            "manage-nodes": it.manages_nodes, "approve-serving-certificates": it.approves_serving_certificates })
    };
    changes::differences(&keys(before), &keys(after))
        .iter()
        .map(|it| format!("{} (for all machines)", it.values()))
        .collect()
}

fn of_row(old: &Entry, new: &Entry, settings: &Settings) -> Vec<String> {
    let (name, mut lines) = (&new.name, Vec::new());
    match (old.retired, new.retired) {
        (None, Some(_)) if settings.admit == Admit::Identity => {
            lines.push(format!("{name} is retired: it is drained and reset"))
        }
        (None, Some(_)) => lines.push(format!("{name} is retired: it gets no token")),
        (Some(_), None) => lines.push(format!("{name} is admitted again")),
        _ => {}
    }
    if old.identity.is_some() && old.identity != new.identity {
        lines.push(format!("{name} is taken from the machine that is bound to it"));
    }
    let labels = changes::differences(&json!({ "labels": old.labels }), &json!({ "labels": new.labels }));
    lines.extend(labels.iter().map(|it| format!("{name}: {}", it.values())));
    lines
}

fn how(before: &Settings, old_role: Option<&str>, after: &Settings, new_role: Option<&str>) -> Vec<String> {
    if new_role.is_some_and(|role| !after.node.role_names().contains(&role)) {
        return vec!["the role is gone; they keep their settings, and report RoleMissing".to_owned()];
    }
    let (mut old, mut new) = (before.node.settings_of(old_role), after.node.settings_of(new_role));
    let pending = changes::differences(&changes::document(&old), &changes::document(&new));
    let mut lines: Vec<_> = pending.iter().map(|pending| pending.shortened().to_string()).collect();
    lines.extend(pending.iter().map(|pending| pending.needs).max().map(|needs| match new.apply_changes {
        _ if needs == Need::Rejoin => "so none of this is applied until they join anew".to_owned(),
        Some(most) if most >= needs => format!("so workers take it by a {needs}, in turn"),
        _ => format!(
            "so it waits for `muster-agent apply{}`",
            if needs == Need::Drain { " --drain" } else { "" }
        ),
    }));
    old.labels.extend(before.protected_labels.of(old_role));
    new.labels.extend(after.protected_labels.of(new_role));
    let others = |it: &crate::model::Settings| {
        let taints: Vec<_> = it.taints.iter().map(ToString::to_string).collect();
        let lasting = json!({ "node-ip": it.node_ip.as_ref().map(ToString::to_string), "container-runtime-endpoint": it.runtime_socket, "type": it.node_type });
        let at_once = json!({ "labels": it.labels, "local-balancer": it.local_balancer, "apply-changes": it.apply_changes });
        let servers = json!({ "server": it.servers, "ca": it.trust.pins().iter().join(" ") });
        [
            (at_once, "they follow by themselves"),
            (json!({ "ready-when": it.ready_when }), "from their next boot"),
            (
                json!({ "taints": taints }),
                if after.manages_nodes { "by manage-nodes" } else { "needs `kubectl taint`" },
            ),
            (
                servers,
                if it.proxy.is_some() {
                    "needs a restart, for NO_PROXY"
                } else {
                    "for their next join or repair"
                },
            ),
            (lasting, "needs a rejoin"),
        ]
    };
    for ((old, effect), (new, _)) in others(&old).into_iter().zip(others(&new)) {
        lines.extend(
            changes::differences(&old, &new)
                .iter()
                .map(|it| format!("{} ({effect})", it.shortened().values())),
        );
    }
    let (old, new) = (before.node.entries_of(old_role), after.node.entries_of(new_role));
    if old.get("node-name") != new.get("node-name") {
        lines.push("node-name changes (needs a rejoin, unless a row names them)".to_owned());
    }
    let rest = old.keys().chain(new.keys()).unique().filter(|key| !TOLD.contains(&key.as_str()));
    lines.extend(
        rest.filter(|key| old.get(*key) != new.get(*key)).map(|key| format!("{key} changes (no restart)")),
    );
    lines
}
