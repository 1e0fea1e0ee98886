//! Ends the pods of a containerd that has stopped with its unit, and so cannot be asked to.

use std::io;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use procfs_core::process::Stat;

use super::Host;

/// How long a container may take to save its work.
pub(super) const GRACE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

impl Host {
    pub fn shim_count(&self, socket: &str) -> io::Result<usize> {
        Ok(self.live_processes()?.filter(|process| self.is_shim(process, socket)).count())
    }

    /// Ends the shims of the containerd at `socket`, their containers first.
    pub async fn end_shims(&self, socket: &str) -> io::Result<()> {
        let began = Instant::now();
        let mut warned = false;
        loop {
            let processes: Vec<_> = self.live_processes()?.collect();
            let shims = processes.iter().filter(|process| self.is_shim(process, socket));
            let shims: Vec<_> = shims.map(|process| process.pid).collect();
            let containers = descendants(&processes, &shims);
            let (targets, signal) = match (shims.is_empty(), containers.is_empty()) {
                (true, _) => return Ok(()),
                _ if began.elapsed() > DEADLINE => {
                    return Err(io::Error::other(format!("{} pods do not end", shims.len())));
                }
                // Last, since an orphan could no longer be told from the host's own processes.
                (_, true) => (shims, Signal::SIGKILL),
                _ if !std::mem::replace(&mut warned, true) => (containers, Signal::SIGTERM),
                _ if began.elapsed() > GRACE => (containers, Signal::SIGKILL),
                _ => (Vec::new(), Signal::SIGTERM),
            };
            for id in targets {
                // It may have ended by itself.
                let _ = kill(Pid::from_raw(id), signal);
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn is_shim(&self, process: &Stat, socket: &str) -> bool {
        let arguments = || self.read_value(format!("/proc/{}/cmdline", process.pid)).unwrap_or_default();
        process.comm.starts_with("containerd-shim") && arguments().split('\0').any(|word| word == socket)
    }
}

fn descendants(processes: &[Stat], roots: &[i32]) -> Vec<i32> {
    let mut family = roots.to_vec();
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        let children =
            processes.iter().filter(|process| process.ppid == parent && !family.contains(&process.pid));
        family.extend(children.map(|process| process.pid).collect::<Vec<_>>());
        next += 1;
    }
    family.split_off(roots.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn only_that_containerds_shims_and_their_offspring_count() {
        let test = TestHost::new();
        for (id, name, parent, socket) in [
            (10, "containerd-shim", 1, "/k3s.sock"),
            (11, "a) S 1 (b", 10, ""),
            (12, "sleep", 11, ""),
            (20, "containerd-shim", 1, "/docker.sock"),
            (21, "postgres", 20, ""),
            (30, "grep", 1, "/k3s.sock"),
        ] {
            test.put(format!("/proc/{id}/stat"), format!("{id} ({name}) S {parent}{}", " 0".repeat(48)));
            test.put(format!("/proc/{id}/cmdline"), format!("{name}\0-address\0{socket}\0"));
        }
        assert_eq!(test.host.shim_count("/k3s.sock").unwrap(), 1);
        assert_eq!(descendants(&Vec::from_iter(test.host.live_processes().unwrap()), &[10]), [11, 12]);
    }
}
