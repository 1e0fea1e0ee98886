//! The agent on a host, as its user sees it.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Host, Output, eventually};

pub const CONFIG_FILE: &str = "/etc/muster/config.yaml";
pub const RECORD_FILE: &str = "/var/lib/muster/record.json";
pub const STATUS_FILE: &str = "/run/muster/status.json";

/// The agent's status document.
#[derive(Debug, Clone)]
pub struct Status(pub Value);

impl Status {
    /// A text field, such as `reason`, `message` or `next`; empty if absent.
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    /// `registered`, `ready` and `schedulable`, in that order.
    pub fn facts(&self) -> Result<[bool; 3]> {
        let fact = |name: &str| self.0[name].as_bool().with_context(|| format!("no {name} in {self}"));
        Ok([fact("registered")?, fact("ready")?, fact("schedulable")?])
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Host {
    /// Runs `muster-agent` with `arguments`, which the shell splits, whatever its exit code.
    pub fn agent(&self, arguments: &str) -> Result<Output> {
        self.try_sh(&format!("exec muster-agent {arguments}"))
    }

    /// What the status file says now.
    pub fn status(&self) -> Result<Status> {
        Ok(Status(serde_json::from_str(&self.read(STATUS_FILE)?)?))
    }

    /// Fails unless the status file gives `reason` now.
    pub fn has_reason(&self, reason: &str) -> Result<Status> {
        let status = self.status()?;
        ensure!(status.text("reason") == reason, "the status is {status}");
        Ok(status)
    }

    pub fn wait_reason(&self, reason: &str) -> Result<Status> {
        eventually(&format!("{} to report {reason}", self.name()), || self.has_reason(reason))
    }
}
