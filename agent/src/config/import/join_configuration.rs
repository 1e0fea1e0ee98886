//! kubeadm's JoinConfiguration, in v1beta3 and v1beta4.

use std::path::Path;

use super::Found;
use crate::config::key::quotable;
use crate::config::kubelet;
use crate::config::tree::{self, Node, Value};
use crate::config::values::taint_text;

pub const ONE_TOKEN: &str =
    "Left out the token for discovery: Muster uses the one for the TLS bootstrap in both steps.";
const ARGUMENTS: &str = "nodeRegistration.kubeletExtraArgs";
const TOKEN: &str = "discovery.bootstrapToken.token";
const TLS_TOKEN: &str = "discovery.tlsBootstrapToken";
const FILE: &str = "discovery.file.kubeConfigPath";

/// Fields that hold just what a key does.
const FIELDS: &[(&str, &str)] = &[
    ("discovery.bootstrapToken.apiServerEndpoint", "server"),
    ("discovery.bootstrapToken.caCertHashes", "ca-cert-hash"),
    ("discovery.bootstrapToken.unsafeSkipCAVerification", "trust-on-first-use"),
    (TOKEN, "token"),
    (TLS_TOKEN, "token"),
    (FILE, "discovery-file"),
    ("controlPlane.certificateKey", "certificate-key"),
    ("controlPlane.localAPIEndpoint.bindPort", "apiserver-bind-port"),
    ("nodeRegistration.name", "node-name"),
    ("nodeRegistration.criSocket", "container-runtime-endpoint"),
    ("nodeRegistration.ignorePreflightErrors", "ignore-checks"),
    ("patches.directory", "patches"),
];

/// Fields that have no effect, and why.
const IDLE: &[(&str, &str)] = &[
    ("caCertPath", "the CA is put where the cluster's kubelet config expects it"),
    ("dryRun", "`muster-agent plan` shows what a join would do"),
    ("discovery.timeout", "`join --timeout` sets the time"),
    ("timeouts", "`join --timeout` sets the time"),
    ("nodeRegistration.imagePullPolicy", "the kubelet pulls each image when it needs it"),
    ("nodeRegistration.imagePullSerial", "the kubelet pulls each image when it needs it"),
];

pub fn read(root: &Node, other_documents: usize) -> Found {
    let mut found = Found::default();
    field("", root, root, &mut found);
    // kubeadm passes no address, and a cloud controller takes one that is passed for the only one.
    if kubelets_argument(root, "cloud-provider") == Some("external")
        && kubelets_argument(root, "node-ip").is_none()
    {
        found.add("node-ip", "none", &root.origin);
    }
    if other_documents > 0 {
        found.notes.push("Left out the file's other documents, as `kubeadm join` does.".to_owned());
    }
    found
}

fn at<'a>(root: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.')
        .try_fold(root, Node::get)
        .filter(|node| node.text() != Some("") && !matches!(node.value, Value::Null))
}

fn field(path: &str, node: &Node, root: &Node, found: &mut Found) {
    let origin = &node.origin;
    let is_section =
        path.is_empty() || FIELDS.iter().any(|(known, _)| known.starts_with(&format!("{path}.")));
    match (path, &node.value) {
        ("apiVersion" | "kind", _) | (_, Value::Null) => {}
        _ if node.text() == Some("") => {}
        (_, Value::Map(map)) if is_section => {
            if path == "controlPlane" {
                found.add("type", "control-plane", origin);
            }
            for (name, child) in map {
                let path = format!("{path}.{}", quotable(name));
                field(path.trim_start_matches('.'), child, root, found);
            }
        }
        _ if is_section => found.faults.refuse(node, path, "expected a map of fields"),
        (TOKEN, _) if at(root, TLS_TOKEN).is_some() => {
            found.notes.extend(
                (at(root, TLS_TOKEN).and_then(Node::text) != node.text()).then(|| ONE_TOKEN.to_owned()),
            );
        }
        ("dryRun", _) if node.text().and_then(tree::boolean) == Some(false) => {}
        ("skipPhases", _) => {
            node.items().iter().for_each(|phase| found.skip_phase(phase.text().unwrap_or_default(), origin))
        }
        // What kubeadm writes for a default.
        ("controlPlane.localAPIEndpoint.bindPort", _) if node.text() == Some("0") => {}
        ("controlPlane.localAPIEndpoint.advertiseAddress", _) => advertise(node, root, found),
        ("nodeRegistration.taints", _) => {
            // To kubeadm, any list takes the place of its own taint.
            if at(root, "controlPlane").is_some() {
                found.add("control-plane-taint", "false", origin);
            }
            node.items().iter().for_each(|taint| found.add("taints", taint_text(taint), &taint.origin));
        }
        (ARGUMENTS, _) => {
            arguments(root).for_each(|(name, value, at)| kubeadms_argument(name, value, at, found))
        }
        _ => plain_field(path, node, found),
    }
}

fn plain_field(path: &str, node: &Node, found: &mut Found) {
    let look_up =
        |table: &[(&str, &'static str)]| table.iter().find(|(known, _)| *known == path).map(|(_, it)| *it);
    let Some(key) = look_up(FIELDS) else {
        let why = look_up(IDLE).unwrap_or("Muster knows no such field");
        return found.notes.push(format!("Left out {path} ({}), which has no effect: {why}.", node.origin));
    };
    for item in node.items() {
        match item.text() {
            Some(text) => found.add(key, text, &item.origin),
            None => found.faults.refuse(item, path, "expected text"),
        }
    }
}

/// It is the node's address too, unless the kubelet has its own.
fn advertise(node: &Node, root: &Node, found: &mut Found) {
    let address = node.text().unwrap_or_default();
    let of_cloud = (kubelets_argument(root, "cloud-provider") == Some("external")).then_some("none");
    match kubelets_argument(root, "node-ip").or(of_cloud).and_then(|given| given.split(',').next()) {
        _ if ["0.0.0.0", "::"].contains(&address) => {}
        None => found.add("node-ip", address, &node.origin),
        Some(first) if first == address => {}
        Some(_) => found.add("apiserver-address", address, &node.origin),
    }
}

/// v1beta3 has a map, and v1beta4 a list of names and values.
fn arguments(root: &Node) -> impl Iterator<Item = (&str, &str, &Node)> {
    fn text(node: Option<&Node>) -> &str {
        node.and_then(Node::text).unwrap_or_default()
    }
    let given = at(root, ARGUMENTS);
    let mapped = given
        .and_then(Node::map)
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.as_str(), text(Some(value)), value));
    let listed = given.filter(|node| node.map().is_none()).into_iter().flat_map(Node::items);
    mapped.chain(listed.map(|item| (text(item.get("name")), text(item.get("value")), item)))
}

fn kubelets_argument<'a>(root: &'a Node, name: &str) -> Option<&'a str> {
    arguments(root)
        .filter(|(given, value, _)| *given == name && !value.is_empty())
        .last()
        .map(|(_, value, _)| value)
}

fn kubeadms_argument(name: &str, value: &str, at: &Node, found: &mut Found) {
    let is_own = kubelet::own_path(name).is_some_and(|own| Path::new(own) == Path::new(value));
    if is_own || name == "bootstrap-kubeconfig" {
        found
            .notes
            .push(format!("Left out the kubelet's {name} ({}), which Muster takes care of.", at.origin));
    } else if !value.is_empty() || kubelet::key_of_argument(name).is_none() {
        argument(name, value, at, found);
    }
}

pub fn argument(name: &str, value: &str, at: &Node, found: &mut Found) {
    match kubelet::key_of_argument(name) {
        Some(key) => found.add(key, value, &at.origin),
        None => found.add("kubelet-args", format!("{name}={value}"), &at.origin),
    }
}
