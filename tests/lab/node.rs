//! A Node object.

use serde_json::Value;

#[derive(Debug, Clone)]
pub struct Node(pub Value);

impl Node {
    pub fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    pub fn boot_id(&self) -> &str {
        self.text("/status/nodeInfo/bootID")
    }

    pub fn system_uuid(&self) -> &str {
        self.text("/status/nodeInfo/systemUUID")
    }

    pub fn is_ready(&self) -> bool {
        self.entries("/status/conditions").any(|entry| entry["type"] == "Ready" && entry["status"] == "True")
    }

    pub fn internal_ip(&self) -> Option<&str> {
        self.entries("/status/addresses").find(|entry| entry["type"] == "InternalIP")?["address"].as_str()
    }

    pub fn internal_ips(&self) -> Vec<std::net::IpAddr> {
        let internal = self.entries("/status/addresses").filter(|entry| entry["type"] == "InternalIP");
        internal.filter_map(|entry| entry["address"].as_str()?.parse().ok()).collect()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    /// Each as `key=value:Effect`.
    pub fn taints(&self) -> Vec<String> {
        let spell = |taint: &Value| {
            let [key, value, effect] =
                ["key", "value", "effect"].map(|f| taint[f].as_str().unwrap_or_default());
            format!("{key}={value}:{effect}")
        };
        self.entries("/spec/taints").map(spell).collect()
    }

    /// The text at a JSON pointer; empty if absent.
    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn entries(&self, pointer: &str) -> impl Iterator<Item = &Value> {
        self.0.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
    }
}
