//! Each run, and each host in it, gets a cgroup of its own, so that kubelets do not meet.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::command::{CommandExt, command};
use crate::wait::{seconds, within};

const MOUNT: &str = "/sys/fs/cgroup";
const KUBELET_NEEDS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

pub(crate) fn is_v2() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// The cgroup driver of the hosts' kubelets and runtimes.
pub(crate) fn driver() -> &'static str {
    if is_v2() { "systemd" } else { "cgroupfs" }
}

/// One cgroup: a folder in each hierarchy.
pub(crate) struct Cgroup(pub Vec<PathBuf>);

impl Cgroup {
    /// Where a run's cgroup goes. `delegated` says that systemd gave this process a scope to manage.
    pub fn parent_of_run(delegated: bool) -> Result<Self> {
        let own = Self(folders(&fs::read_to_string("/proc/self/cgroup")?, is_v2()));
        if !is_v2() {
            return Ok(Self(own.0.into_iter().filter(|dir| dir.exists()).collect()));
        }
        // On v2 only the root may both hold processes and hand controllers down.
        let parent = if delegated {
            let scope = own.0.first().context("this process is in no cgroup")?;
            fs::create_dir(scope.join("supervisor"))?;
            fs::write(scope.join("supervisor/cgroup.procs"), "0")?;
            own.hand_down_controllers()?;
            scope.clone()
        } else {
            MOUNT.into()
        };
        let offered = fs::read_to_string(parent.join("cgroup.subtree_control"))?;
        for needed in KUBELET_NEEDS.iter().filter(|name| !offered.split_whitespace().any(|c| c == **name)) {
            eprintln!("lab: {} offers no {needed} controller, so kubelets will fail", parent.display());
        }
        Ok(Self(vec![parent]))
    }

    pub fn child(&self, name: &str) -> Self {
        Self(self.0.iter().map(|dir| dir.join(name)).collect())
    }

    pub fn create(&self) -> Result<()> {
        for dir in &self.0 {
            fs::create_dir(dir).with_context(|| format!("cannot create the cgroup {}", dir.display()))?;
            // A new v1 cpuset is empty, and takes no process until it is filled.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if !is_v2() && dir.join(file).exists() {
                    fs::write(dir.join(file), fs::read(dir.join("..").join(file))?)?;
                }
            }
        }
        Ok(())
    }

    /// When the CPUs are short, gives this cgroup `times` the usual share.
    pub fn favour(&self, times: usize) -> Result<()> {
        let (file, usual) = if is_v2() { ("cpu.weight", 100) } else { ("cpu.shares", 1024) };
        for path in self.0.iter().map(|dir| dir.join(file)).filter(|path| path.exists()) {
            fs::write(path, (usual * times.min(100)).to_string())?;
        }
        Ok(())
    }

    pub fn hand_down_controllers(&self) -> Result<()> {
        for dir in self.0.iter().filter(|_| is_v2()) {
            for controller in fs::read_to_string(dir.join("cgroup.controllers"))?.split_whitespace() {
                fs::write(dir.join("cgroup.subtree_control"), format!("+{controller}"))
                    .with_context(|| format!("cannot enable {controller} below {}", dir.display()))?;
            }
        }
        Ok(())
    }

    /// Removes the cgroup and all below it, once their processes have died.
    pub fn remove(&self) -> Result<()> {
        within(seconds(60), "a cgroup to empty", || {
            let left: Vec<_> = self.0.iter().filter(|dir| dir.exists()).collect();
            if !left.is_empty() {
                command!("find").args(left).args(["-depth", "-type", "d", "-delete"]).run()?;
            }
            Ok(())
        })
    }
}

/// The folders that the lines of `/proc/self/cgroup` stand for.
fn folders(membership: &str, v2: bool) -> Vec<PathBuf> {
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = match (controllers, v2) {
            ("", true) => "",
            (_, true) => return None,
            ("", false) => "unified",
            (named, false) => named.trim_start_matches("name="),
        };
        Some(Path::new(MOUNT).join(hierarchy).join(path.trim_start_matches('/')))
    };
    membership.lines().filter_map(folder).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn membership_maps_to_folders() {
        let membership = "3:name=systemd:/a\n2:cpu,cpuacct:/\n0::/a/b.scope\n";
        let paths = |names: &[&str]| names.iter().map(|name| Path::new(MOUNT).join(name)).collect::<Vec<_>>();
        assert_eq!(folders(membership, false), paths(&["systemd/a", "cpu,cpuacct", "unified/a/b.scope"]));
        assert_eq!(folders(membership, true), paths(&["a/b.scope"]));
    }
}
