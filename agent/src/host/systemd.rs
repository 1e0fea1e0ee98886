//! Units, through `systemctl`. Each call can be repeated without harm.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::output_of;
use crate::model::Kubelet;

const DEADLINE: Duration = Duration::from_secs(45);
/// Longer than systemd's own 90 s, after which it kills.
const STOP_DEADLINE: Duration = Duration::from_secs(100);
const PROPERTIES: &str = "--property=LoadState,ActiveState,SubState,Job,UnitFileState,NeedDaemonReload,\
                          ExecMainStartTimestampMonotonic,ExecStart";

/// A unit as it was when it was read.
#[derive(Clone, Debug)]
pub struct Unit {
    name: &'static str,
    properties: HashMap<String, String>,
}

impl Unit {
    pub async fn read(name: &'static str) -> io::Result<Self> {
        Ok(Self::parse(name, &systemctl(&["show", PROPERTIES, name]).await?))
    }

    fn parse(name: &'static str, shown: &str) -> Self {
        let pairs = shown.lines().filter_map(|line| line.split_once('='));
        Self { name, properties: pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect() }
    }

    fn get(&self, property: &str) -> &str {
        self.properties.get(property).map_or("", String::as_str)
    }

    /// `loaded`, `not-found`, `masked` and so on.
    pub fn load_state(&self) -> &str {
        self.get("LoadState")
    }

    /// The unit's command line, with variables unexpanded.
    pub fn command(&self) -> &str {
        self.get("ExecStart")
    }

    pub fn program(&self) -> Option<&str> {
        self.command().split_once("path=")?.1.split(" ;").next()
    }

    pub fn activity(&self) -> Kubelet {
        // k3s stays "starting" until it has joined, which may be never.
        if matches!(self.get("ActiveState"), "active" | "reloading") || self.get("SubState") == "start" {
            let since =
                Duration::from_micros(self.get("ExecMainStartTimestampMonotonic").parse().unwrap_or(0));
            let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
            let restarting = self.get("SubState") != "start" && self.has_job();
            return Kubelet::Running(if restarting { Duration::ZERO } else { now.saturating_sub(since) });
        }
        let starting =
            self.get("ActiveState") == "activating" && !self.get("SubState").starts_with("auto-restart");
        if starting || self.has_job() { Kubelet::Running(Duration::ZERO) } else { Kubelet::Stopped }
    }

    /// systemd has work in hand for it, so there is nothing to repair.
    fn has_job(&self) -> bool {
        !matches!(self.get("Job"), "" | "0")
    }

    /// Enables the unit and starts or restarts it, without waiting for it.
    pub async fn restart(&self) -> io::Result<()> {
        self.prepare().await?;
        systemctl(&["restart", "--no-block", self.name]).await.map(drop)
    }

    /// Enables the unit, and waits until it runs.
    pub async fn start(&self) -> io::Result<()> {
        self.prepare().await?;
        systemctl(&["start", self.name]).await.map(drop)
    }

    /// Stops the unit for good.
    pub async fn retire(&self) -> io::Result<()> {
        self.stop().await?;
        self.disable().await
    }

    async fn prepare(&self) -> io::Result<()> {
        if self.get("NeedDaemonReload") == "yes" {
            systemctl(&["daemon-reload"]).await?;
        }
        if self.get("ActiveState") == "failed" {
            systemctl(&["reset-failed", self.name]).await?;
        }
        // Enabled first: a running unit is never looked at again.
        if self.get("UnitFileState") == "disabled" {
            // On the disk alone. Asked itself, systemd would reload, or else call every unit outdated.
            systemctl(&["enable", "--quiet", "--root=/", self.name]).await?;
        }
        Ok(())
    }

    /// Stops the unit, and any restart that systemd has planned.
    pub async fn stop(&self) -> io::Result<()> {
        if matches!(self.get("ActiveState"), "inactive" | "failed") && self.activity() == Kubelet::Stopped {
            return Ok(());
        }
        output_of("systemctl", &["stop", self.name], STOP_DEADLINE).await.map(drop)
    }

    pub async fn disable(&self) -> io::Result<()> {
        // "disabled" may be stale: systemd does not look again after `prepare` has enabled it.
        if !matches!(self.get("UnitFileState"), "enabled" | "disabled") {
            return Ok(());
        }
        systemctl(&["disable", "--quiet", self.name]).await.map(drop)
    }

    /// The last thing that the unit's own program logged.
    pub async fn last_words(&self) -> Option<String> {
        let unit = format!("_SYSTEMD_UNIT={}", self.name);
        let arguments = ["--boot", "--lines=1", "--output=cat", "--quiet", "--no-pager", &unit];
        let line = output_of("journalctl", &arguments, Duration::from_secs(3)).await.ok()?;
        Some(line.trim().chars().take(500).collect()).filter(|line: &String| !line.is_empty())
    }
}

async fn systemctl(arguments: &[&str]) -> io::Result<String> {
    output_of("systemctl", arguments, DEADLINE).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_is_stopped_and_a_queued_start_is_not() {
        for (shown, stopped) in [
            ("ActiveState=active\nSubState=running\nJob=", false),
            ("ActiveState=inactive\nJob=412", false),
            ("ActiveState=activating\nSubState=condition", false),
            ("ActiveState=activating\nSubState=auto-restart\nJob=", true),
            ("ActiveState=failed\nJob=", true),
        ] {
            assert_eq!(Unit::parse("a", shown).activity() == Kubelet::Stopped, stopped, "{shown}");
        }
    }
}
