//! Ends the pods of a containerd that has stopped with its unit, and so cannot be asked to.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::Host;

/// How long a container may take to save its work.
pub(super) const GRACE: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug)]
struct Process {
    id: i32,
    parent: i32,
    is_shim: bool,
}

impl Host {
    pub fn shim_count(&self, socket: &str) -> io::Result<usize> {
        Ok(self.processes(socket)?.iter().filter(|process| process.is_shim).count())
    }

    /// Ends the shims of the containerd at `socket`, their containers first.
    pub async fn end_shims(&self, socket: &str) -> io::Result<()> {
        let began = Instant::now();
        let mut warned = false;
        loop {
            let processes = self.processes(socket)?;
            let shims: Vec<_> =
                processes.iter().filter(|process| process.is_shim).map(|process| process.id).collect();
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

    fn processes(&self, socket: &str) -> io::Result<Vec<Process>> {
        let read = |directory: &Path| {
            let id = directory.file_name()?.to_str()?.parse().ok()?;
            // The name, in brackets, may hold anything.
            let stat = self.read_value(directory.join("stat"))?;
            let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
            let mut fields = rest.split_whitespace();
            let (state, parent) = (fields.next()?, fields.next()?.parse().ok()?);
            let serves_socket = || {
                self.read_value(directory.join("cmdline"))
                    .is_some_and(|line| line.split('\0').any(|word| word == socket))
            };
            (state != "Z").then(|| Process {
                id,
                parent,
                is_shim: name.starts_with("containerd-shim") && serves_socket(),
            })
        };
        Ok(self.list("/proc")?.iter().filter_map(|directory| read(directory)).collect())
    }
}

fn descendants(processes: &[Process], roots: &[i32]) -> Vec<i32> {
    let mut family = roots.to_vec();
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        let children =
            processes.iter().filter(|process| process.parent == parent && !family.contains(&process.id));
        family.extend(children.map(|process| process.id).collect::<Vec<_>>());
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
            test.put(format!("/proc/{id}/stat"), format!("{id} ({name}) S {parent} 0"));
            test.put(format!("/proc/{id}/cmdline"), format!("{name}\0-address\0{socket}\0"));
        }
        assert_eq!(test.host.shim_count("/k3s.sock").unwrap(), 1);
        assert_eq!(descendants(&test.host.processes("/k3s.sock").unwrap(), &[10]), [11, 12]);
    }
}
