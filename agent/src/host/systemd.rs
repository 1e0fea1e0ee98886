//! Units, through `systemctl`. Each call can be repeated without harm.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::time::Duration;

use super::Host;
use super::invocation::Invocation;
use super::processes::Process;
use crate::model::{Kubelet, ReadyWhen};

pub(super) const UNIT_DIRECTORIES: &[&str] = &[
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/transient",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
const DEADLINE: Duration = Duration::from_secs(45);
/// Longer than systemd's own 90 s, after which it kills.
const STOP_DEADLINE: Duration = Duration::from_secs(100);
const PROPERTIES: &str = "--property=LoadState,ActiveState,SubState,Job,UnitFileState,NeedDaemonReload,\
                          ExecMainStartTimestampMonotonic,ExecStart,MainPID,NRestarts,KillMode,\
                          Environment,EnvironmentFiles";

/// A unit as it was when it was read.
#[derive(Clone, Debug)]
pub struct Unit {
    host: Host,
    name: &'static str,
    properties: HashMap<String, String>,
    pub(crate) invocation: Invocation,
}

impl Unit {
    fn parse(host: &Host, name: &'static str, shown: &str) -> Self {
        let pairs = shown.lines().filter_map(|line| line.split_once('='));
        let properties = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self { host: host.clone(), name, properties, invocation: Invocation::parse(shown) }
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
            let now = self.host.system.uptime();
            let restarting = self.get("SubState") != "start" && self.has_job();
            return Kubelet::Running(if restarting { Duration::ZERO } else { now.saturating_sub(since) });
        }
        let starting =
            self.get("ActiveState") == "activating" && !self.get("SubState").starts_with("auto-restart");
        if starting || self.has_job() { Kubelet::Running(Duration::ZERO) } else { Kubelet::Stopped }
    }

    /// `None` also while systemd is about to replace it.
    pub(crate) fn main_process(&self) -> Option<Process> {
        let Kubelet::Running(age) = self.activity() else { return None };
        let id = self.get("MainPID").parse().ok().filter(|id| *id != 0 && !age.is_zero())?;
        Some(Process { id, age })
    }

    /// Whether its program has ended by itself since the unit was last started on purpose.
    pub(crate) fn has_crashed(&self) -> bool {
        !matches!(self.get("NRestarts"), "" | "0") && self.get("ActiveState") != "inactive"
            || self.get("SubState").starts_with("auto-restart")
            || self.get("ActiveState") == "failed"
    }

    /// systemd has work in hand for it, so there is nothing to repair.
    fn has_job(&self) -> bool {
        !matches!(self.get("Job"), "" | "0")
    }

    /// Enables the unit and starts or restarts it, without waiting for it.
    pub async fn restart(&self) -> io::Result<()> {
        self.prepare().await?;
        self.host.systemctl(&["restart", "--no-block", self.name]).await.map(drop)
    }

    /// Enables the unit, and waits until it runs.
    pub async fn start(&self) -> io::Result<()> {
        self.prepare().await?;
        self.host.systemctl(&["start", self.name]).await.map(drop)
    }

    /// Restarts it, and waits until it runs.
    pub(crate) async fn restart_and_wait(&self) -> io::Result<()> {
        self.forget_crashes().await?;
        self.host.systemctl(&["restart", self.name]).await.map(drop)
    }

    /// So that an earlier process's crash is not held against the next.
    pub(crate) async fn forget_crashes(&self) -> io::Result<()> {
        if self.has_crashed() {
            self.host.systemctl(&["reset-failed", self.name]).await.map(drop)
        } else {
            Ok(())
        }
    }

    /// Whether a stop ends all that its program has started.
    pub(crate) fn kills_children(&self) -> bool {
        matches!(self.get("KillMode"), "control-group" | "mixed")
    }

    /// Stops the unit for good.
    pub async fn retire(&self) -> io::Result<()> {
        self.stop().await?;
        self.disable().await
    }

    async fn prepare(&self) -> io::Result<()> {
        if self.get("NeedDaemonReload") == "yes" {
            self.host.systemctl(&["daemon-reload"]).await?;
        }
        if self.get("ActiveState") == "failed" {
            self.host.systemctl(&["reset-failed", self.name]).await?;
        }
        // Enabled first: a running unit is never looked at again.
        if self.get("UnitFileState") == "disabled" {
            // On the disk alone. Asked itself, systemd would reload, or else call every unit outdated.
            self.host.systemctl(&["enable", "--quiet", "--root=/", self.name]).await?;
        }
        Ok(())
    }

    /// Stops the unit, and any restart that systemd has planned.
    pub async fn stop(&self) -> io::Result<()> {
        if matches!(self.get("ActiveState"), "inactive" | "failed") && self.activity() == Kubelet::Stopped {
            return Ok(());
        }
        self.host.system.run("systemctl", &["stop", self.name], STOP_DEADLINE).await.map(drop)
    }

    pub async fn disable(&self) -> io::Result<()> {
        // "disabled" may be stale: systemd does not look again after `prepare` has enabled it.
        if !matches!(self.get("UnitFileState"), "enabled" | "disabled") {
            return Ok(());
        }
        self.host.systemctl(&["disable", "--quiet", self.name]).await.map(drop)
    }

    /// The last thing that the unit's own program logged; after a panic, its cause and not its stack.
    pub async fn last_log_line(&self) -> Option<String> {
        self.host.last_log_line(self.name).await
    }
}

impl Host {
    pub async fn unit(&self, name: &'static str) -> io::Result<Unit> {
        Ok(Unit::parse(self, name, &self.systemctl(&["show", PROPERTIES, name]).await?))
    }

    pub(crate) async fn reload_units(&self) -> io::Result<()> {
        self.systemctl(&["daemon-reload"]).await.map(drop)
    }

    /// The files that are absent and the units that are not active, or of which that cannot be told.
    pub(crate) async fn unmet(&self, conditions: &ReadyWhen) -> Vec<String> {
        let (host, files) = (self.clone(), conditions.files.clone());
        let absent = move || files.into_iter().filter(|path| !host.path(path).exists()).collect();
        let absent: Vec<_> = self.unless_hung(absent).await.unwrap_or_else(|| conditions.files.clone());
        let mut unmet: Vec<_> = absent.iter().map(|path| path.display().to_string()).collect();
        for unit in &conditions.units {
            let shown =
                self.systemctl(&["show", "--property=ActiveState", "--", unit]).await.unwrap_or_default();
            unmet.extend((!shown.lines().any(|line| line == "ActiveState=active")).then(|| unit.clone()));
        }
        unmet
    }

    /// Of every installed service whose name has one of these beginnings.
    pub(crate) async fn invocations(&self, prefixes: &[&str]) -> io::Result<Vec<Invocation>> {
        let mut names = BTreeSet::new();
        for directory in UNIT_DIRECTORIES {
            names
                .extend(self.names_in(directory)?.iter().filter_map(|name| name.to_str().map(str::to_owned)));
        }
        names.retain(|name| name.ends_with(".service") && !name.contains("@."));
        names.retain(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let show = ["show", "--property=ExecStart,WorkingDirectory,User,Environment,EnvironmentFiles"];
        let arguments: Vec<_> = show.into_iter().chain(names.iter().map(String::as_str)).collect();
        Ok(self.systemctl(&arguments).await?.split("\n\n").map(Invocation::parse).collect())
    }

    async fn systemctl(&self, arguments: &[&str]) -> io::Result<String> {
        self.system.run("systemctl", arguments, DEADLINE).await
    }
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
            assert_eq!(
                Unit::parse(&Host::real(), "a", shown).activity() == Kubelet::Stopped,
                stopped,
                "{shown}"
            );
        }
    }
}
