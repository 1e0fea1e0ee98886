//! Keeps a Node's labels true to its role. A kubelet applies them only when it creates the Node.

use std::collections::BTreeSet;

use crate::model::{Node, NodePatch, Problem, Reason, Record, Settings, Taint, Trust, minor_version};

/// The keys of the labels that Muster set, so that it removes no others.
const LABELS: &str = "muster.dev/labels";
/// The taints that the Node got from a role.
const TAINTS: &str = "muster.dev/taints";
/// Where kubeadm before 1.34 looks for the node's runtime.
const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";

/// Empty settings say nothing about the role: a joined node's config may have been removed.
pub fn is_known(settings: &Settings) -> bool {
    let empty = matches!(settings.trust, Trust::Unset | Trust::FirstUse)
        && settings.role.is_none()
        && settings.labels.is_empty()
        && settings.taints.is_empty();
    settings.incomplete.is_none() && !empty
}

pub fn was_given(node: &Node, taint: &Taint) -> bool {
    listed(node, TAINTS).contains(taint.to_string().as_str())
}

pub fn patch(settings: &Settings, record: &Record, node: &Node) -> Option<NodePatch> {
    let mut patch = NodePatch::default();
    let mut annotate = |key: &str, value: String| {
        if node.annotations.get(key).map_or("", String::as_str) != value {
            patch.annotations.insert(key.to_owned(), Some(value).filter(|value| !value.is_empty()));
        }
    };
    if let Some(socket) = &record.runtime_socket
        && record.distribution == crate::model::Distribution::Kubeadm
        && minor_version(&node.kubelet_version).is_some_and(|minor| minor < 34)
        && !node.annotations.contains_key(CRI_SOCKET)
    {
        annotate(CRI_SOCKET, format!("unix://{}", socket.display()));
    }
    if is_known(settings) {
        let carried = |taint: &&Taint| node.taints.contains(taint) || was_given(node, taint);
        let taints = settings.taints.iter().filter(carried).chain(stale_taints(settings, node));
        annotate(TAINTS, join(taints.map(ToString::to_string), ","));
        annotate(LABELS, join(settings.labels.keys().cloned(), ","));
        for key in listed(node, LABELS) {
            if node.labels.contains_key(key) && !settings.labels.contains_key(key) {
                patch.labels.insert(key.to_owned(), None);
            }
        }
        for (key, value) in settings.labels.iter().filter(|(key, value)| node.labels.get(*key) != Some(value))
        {
            patch.labels.insert(key.clone(), Some(value.clone()));
        }
    }
    (patch != NodePatch::default()).then_some(patch)
}

/// A node may not change its own taints, so a difference is reported. A taint that the Node once
/// had is not missed: start-up taints are there to be removed.
pub fn drift(settings: &Settings, name: &str, node: &Node) -> Option<Problem> {
    let missing =
        settings.taints.iter().filter(|taint| !node.taints.contains(taint) && !was_given(node, taint));
    let replaced =
        |old: &Taint| settings.taints.iter().any(|new| (&new.key, new.effect) == (&old.key, old.effect));
    let extra = stale_taints(settings, node).filter(|taint| !replaced(taint));
    let changes = missing
        .map(ToString::to_string)
        .chain(extra.map(|taint| format!("{}:{:?}-", taint.key, taint.effect)));
    let changes = join(changes, " ");
    (is_known(settings) && !changes.is_empty()).then(|| {
        Problem::new(
            Reason::RoleDrift,
            "the Node's taints differ from its role's, and a node may not change its own",
            format!("kubectl taint node {name} --overwrite {changes}"),
        )
    })
}

/// Taints from an earlier role.
fn stale_taints<'a>(settings: &'a Settings, node: &'a Node) -> impl Iterator<Item = &'a Taint> {
    node.taints.iter().filter(|taint| was_given(node, taint) && !settings.taints.contains(taint))
}

fn listed<'a>(node: &'a Node, annotation: &str) -> BTreeSet<&'a str> {
    node.annotations.get(annotation).into_iter().flat_map(|list| list.split(',')).collect()
}

fn join(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}
