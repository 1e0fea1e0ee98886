//! What a host asked of the API server, from the server's own audit log.

use std::time::SystemTime;

use anyhow::Result;
use serde_json::Value;

use crate::{Cluster, Host};

pub(crate) const LOG_DIR: &str = "/var/log/kubernetes";
pub(crate) const LOG: &str = "/var/log/kubernetes/audit.log";

#[derive(Debug, Clone)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    /// Empty if the credentials were refused.
    pub user: String,
    pub user_agent: String,
    pub code: u64,
    pub address: String,
    pub time: SystemTime,
}

impl Request {
    pub fn is_from_agent(&self) -> bool {
        self.user_agent.starts_with("muster-agent/")
    }

    /// Reviews are posted, but store nothing.
    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !self.uri.contains("reviews")
    }
}

impl Cluster {
    /// Every request so far from the host's address, oldest first. A watch counts when it starts.
    pub fn requests_from(&self, host: &Host) -> Result<Vec<Request>> {
        self.requests_since(0, &format!(r#""sourceIPs":["{}"]"#, host.address()))
    }

    /// The present end of the log.
    pub fn audit_mark(&self) -> Result<u64> {
        Ok(self.host().outside_path(LOG)?.metadata()?.len())
    }

    /// The requests after a mark whose entries hold `text`.
    pub fn requests_since(&self, mark: u64, text: &str) -> Result<Vec<Request>> {
        let lines =
            self.host().sh(&format!("tail -c +{} {LOG} | grep -F '{text}' || [ $? = 1 ]", mark + 1))?;
        let mut seen = std::collections::HashSet::new();
        // The last line may be half written.
        let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .filter(|event| seen.insert(text(&event["auditID"])))
            .map(|event| {
                Ok(Request {
                    verb: text(&event["verb"]),
                    uri: text(&event["requestURI"]),
                    user: text(&event["user"]["username"]),
                    user_agent: text(&event["userAgent"]),
                    code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
                    address: text(&event["sourceIPs"][0]),
                    time: humantime::parse_rfc3339(&text(&event["requestReceivedTimestamp"]))?,
                })
            })
            .collect()
    }
}
