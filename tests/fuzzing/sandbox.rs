//! A host in a temporary directory, and the checks that several targets share.

use muster_agent::config::tree::{self, Origin};
use muster_agent::host::Host;
use muster_agent::model::{NodeAddress, yaml};
use serde_json::Value;

/// Every secret in the seeds holds this.
pub const CANARY: &str = "hunter2";
const SECRET_KEYS: &[&str] = &["token", "config-key", "certificate-key", "node-password-seed", "agent-token"];

pub struct Sandbox {
    pub host: Host,
    _root: tempfile::TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let sandbox = Self { host: Host::at(root.path()), _root: root };
        sandbox.put("/proc/sys/kernel/hostname", "w1.example.net");
        sandbox
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.host.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
}

pub fn address() -> NodeAddress {
    NodeAddress { ip: [10, 0, 1, 5].into(), interface: "eth0".to_owned() }
}

/// `None` if the bytes are no YAML.
pub fn documents(bytes: &[u8]) -> Option<Value> {
    let parsed = tree::parse_all(bytes, &Origin::new("input")).ok()?;
    Some(parsed.iter().map(tree::Node::to_json).collect())
}

/// Whether a path in the input could lead out of the sandbox, however it is encoded or escaped.
pub fn may_climb(bytes: &[u8]) -> bool {
    String::from_utf8_lossy(bytes).contains("..")
        || yaml::decode(bytes).is_ok_and(|text| text.contains(".."))
        || documents(bytes).is_some_and(|all| all.to_string().contains(".."))
}

/// Whether the canary stands in these settings anywhere but as a secret's value.
pub fn shows_canary(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.iter().any(|(key, value)| {
            let is_secret = SECRET_KEYS.contains(&key.as_str()) && value.is_string();
            key.to_lowercase().contains(CANARY) || (!is_secret && is_shown_below(key, value))
        }),
        Value::Array(items) => items.iter().any(shows_canary),
        _ => value.to_string().to_lowercase().contains(CANARY),
    }
}

/// A label or a field of the kubelet's config that is called `token` is no secret.
fn is_shown_below(key: &str, value: &Value) -> bool {
    match (key, value) {
        ("k3s-config" | "node", Value::Object(_)) => shows_canary(value),
        _ => value.to_string().to_lowercase().contains(CANARY),
    }
}

#[track_caller]
pub fn assert_no_secret(output: &str) {
    assert!(!output.contains(CANARY), "a secret is shown: {output}");
}

#[track_caller]
pub fn assert_no_escape(output: &str) {
    assert!(!output.contains(|c: char| c.is_control() && c != '\n'), "it can steer a terminal: {output:?}");
}
