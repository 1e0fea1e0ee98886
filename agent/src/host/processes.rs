//! Whether a process lives, and for how long it has.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::Host;

/// The unit of a process's start time, on every architecture that Muster runs on.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    pub id: u32,
    pub age: Duration,
}

/// A clock that nobody can set, and that all processes share.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}

impl Host {
    pub(crate) fn is_alive(&self, id: u32) -> bool {
        self.stat(id).is_some_and(|(_, fields)| !fields.starts_with(['Z', 'X']))
    }

    pub(crate) fn child(&self, parent: Process, name: &str) -> Option<Process> {
        self.list("/proc").ok()?.iter().find_map(|path| {
            let id = path.file_name()?.to_str()?.parse().ok()?;
            let (_, fields) = self.stat(id).filter(|(called, _)| called == name && self.is_alive(id))?;
            let field = |index: usize| fields.split(' ').nth(index)?.parse::<u64>().ok();
            let started = Duration::from_millis(field(19)?.saturating_mul(TICK.subsec_millis().into()));
            (field(1)? == u64::from(parent.id)).then(|| Process { id, age: uptime().saturating_sub(started) })
        })
    }

    /// The name, which may hold anything, and the fields after it.
    fn stat(&self, id: u32) -> Option<(String, String)> {
        let stat = self.read_value(format!("/proc/{id}/stat"))?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        Some((name.to_owned(), fields.to_owned()))
    }
}
