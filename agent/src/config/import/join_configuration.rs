//! kubeadm's JoinConfiguration, in v1beta3 and v1beta4.

use super::Found;
use crate::config::key::quotable;
use crate::config::kubelet;
use crate::config::tree::{Node, Value};
use crate::config::values::taint_text;

/// Fields that hold just what a key does.
const FIELDS: &[(&str, &str)] = &[
    ("discovery.bootstrapToken.apiServerEndpoint", "server"),
    ("discovery.bootstrapToken.caCertHashes", "ca-cert-hash"),
    ("discovery.bootstrapToken.token", "token"),
    ("controlPlane.certificateKey", "certificate-key"),
    ("controlPlane.localAPIEndpoint.bindPort", "apiserver-bind-port"),
    ("nodeRegistration.name", "node-name"),
    ("nodeRegistration.criSocket", "container-runtime-endpoint"),
    ("nodeRegistration.ignorePreflightErrors", "ignore-checks"),
];

pub fn read(root: &Node, other_documents: usize) -> Found {
    let mut found = Found::default();
    field("", root, root, &mut found);
    if other_documents > 0 {
        found.notes.push("Left out the file's other documents.".to_owned());
    }
    found
}

fn field(path: &str, node: &Node, root: &Node, found: &mut Found) {
    let text = |node: &Node, name: &str| node.get(name).and_then(Node::text).unwrap_or_default().to_owned();
    let origin = &node.origin;
    let token = || root.get("discovery")?.get("bootstrapToken")?.get("token")?.text();
    match (path, &node.value) {
        ("apiVersion" | "kind", _) | (_, Value::Null) => {}
        _ if node.text() == Some("") => {}
        (
            ""
            | "controlPlane"
            | "controlPlane.localAPIEndpoint"
            | "discovery"
            | "discovery.bootstrapToken"
            | "nodeRegistration",
            Value::Map(map),
        ) => {
            if path == "controlPlane" {
                found.add("type", "control-plane", origin);
            }
            for (name, child) in map {
                let path = format!("{path}.{}", quotable(name));
                field(path.trim_start_matches('.'), child, root, found);
            }
        }
        ("discovery.file", _) => {
            let cause =
                "file discovery cannot be imported; use bootstrapToken, or import an admin kubeconfig";
            found.faults.refuse(node, path, cause);
        }
        ("discovery.tlsBootstrapToken", _) if token().is_none_or(|token| Some(token) == node.text()) => {}
        ("discovery.tlsBootstrapToken", _) => {
            found.faults.refuse(node, path, "Muster uses one token for both steps; keep one");
        }
        ("discovery.bootstrapToken.unsafeSkipCAVerification", _) => {
            found.add("trust-on-first-use", node.text().unwrap_or_default(), origin);
        }
        ("caCertPath", _) => {
            found.notes.push(
                "Left out caCertPath: the CA is put where the cluster's kubelet config expects it."
                    .to_owned(),
            );
        }
        ("controlPlane.localAPIEndpoint.advertiseAddress", _) => match kubelets_address(root) {
            None => found.add("node-ip", node.text().unwrap_or_default(), origin),
            Some(address) if Some(address) == node.text() => {}
            Some(_) => found.faults.refuse(
                node,
                path,
                "the API server gets the kubelet's node-ip; make them the same",
            ),
        },
        ("nodeRegistration.taints", _) => {
            // To kubeadm, any list takes the place of its own taint.
            if root.get("controlPlane").is_some() {
                found.add("control-plane-taint", "false", origin);
            }
            node.items().iter().for_each(|taint| found.add("taints", taint_text(taint), &taint.origin));
        }
        ("nodeRegistration.kubeletExtraArgs", Value::Map(map)) => {
            map.iter()
                .for_each(|(name, value)| argument(name, value.text().unwrap_or_default(), value, found));
        }
        ("nodeRegistration.kubeletExtraArgs", _) => {
            node.items()
                .iter()
                .for_each(|item| argument(&text(item, "name"), &text(item, "value"), item, found));
        }
        _ => match FIELDS.iter().find(|(known, _)| *known == path) {
            Some((_, key)) => {
                for item in node.items() {
                    match item.text() {
                        Some(text) => found.add(key, text, &item.origin),
                        None => found.faults.refuse(item, path, "expected text"),
                    }
                }
            }
            None => found.notes.push(format!("Left out {path} ({origin}), which has no key here.")),
        },
    }
}

fn kubelets_address(root: &Node) -> Option<&str> {
    let arguments = root.get("nodeRegistration")?.get("kubeletExtraArgs")?;
    let is_named = |item: &&Node| item.get("name").and_then(Node::text) == Some("node-ip");
    arguments.get("node-ip").or_else(|| arguments.items().iter().find(is_named)?.get("value"))?.text()
}

pub fn argument(name: &str, value: &str, at: &Node, found: &mut Found) {
    match kubelet::key_of_argument(name) {
        Some(key) => found.add(key, value, &at.origin),
        None => found.add("kubelet-args", format!("{name}={value}"), &at.origin),
    }
}
