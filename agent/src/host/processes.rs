//! Whether a process lives, and for how long it has.

use std::io;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use procfs_core::FromRead;
use procfs_core::process::Stat;

use super::Host;

/// The unit of a process's start time, on every architecture that Muster runs on.
const TICK_MILLIS: u64 = 10;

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
        self.live_process(id).is_some()
    }

    pub(crate) fn child(&self, parent: Process, name: &str) -> Option<Process> {
        let is_it = |stat: &Stat| stat.ppid.cast_unsigned() == parent.id && stat.comm == name;
        let stat = self.live_processes().ok()?.find(is_it)?;
        let started = Duration::from_millis(stat.starttime.saturating_mul(TICK_MILLIS));
        Some(Process { id: stat.pid.cast_unsigned(), age: uptime().saturating_sub(started) })
    }

    pub(super) fn live_processes(&self) -> io::Result<impl Iterator<Item = Stat>> {
        let paths = self.list("/proc")?.into_iter();
        Ok(paths.filter_map(|path| self.live_process(path.file_name()?.to_str()?.parse().ok()?)))
    }

    fn live_process(&self, id: u32) -> Option<Stat> {
        let stat = Stat::from_file(self.path(format!("/proc/{id}/stat"))).ok()?;
        (!matches!(stat.state, 'Z' | 'X')).then_some(stat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn a_child_is_found_by_parent_and_name_unless_it_is_a_zombie() {
        let test = TestHost::new();
        for (id, name, state, parent) in [
            (11, "kubelet", 'Z', 10),
            (12, "kubelet", 'S', 1),
            (13, "kubelet) S 10 (", 'S', 10),
            (14, "kubelet", 'S', 10),
        ] {
            test.put(
                format!("/proc/{id}/stat"),
                format!("{id} ({name}) {state} {parent}{}\n", " 0".repeat(48)),
            );
        }
        assert_eq!(test.host.child(Process { id: 10, age: Duration::ZERO }, "kubelet").unwrap().id, 14);
        assert_eq!([11, 13, 15].map(|id| test.host.is_alive(id)), [false, true, false]);
    }

    #[test]
    fn the_real_kernels_format_is_read() {
        assert!(Host::real().is_alive(std::process::id()));
    }
}
