//! What all the hosts of one run share: the image, the binaries, a folder and a cgroup.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};

use crate::binaries::{self, Binaries};
use crate::cgroups::Cgroup;
use crate::command::{CommandExt, command};
use crate::supervisor::{self, RUN_VARIABLE};
use crate::{Cluster, ClusterSpec, Lab, rootfs};

pub struct Sandbox {
    pub(crate) dir: PathBuf,
    pub(crate) cgroup: Cgroup,
    pub(crate) binaries: Binaries,
    /// The lower folders of every host's overlay, topmost first.
    pub(crate) image: [PathBuf; 2],
    serial: AtomicUsize,
    shared: Mutex<Vec<Result<(Lab, Cluster), String>>>,
}

impl Sandbox {
    /// Call this before printing or starting anything: it runs the program again, confined, and
    /// returns only in that second process.
    pub fn enter() -> Result<Arc<Self>> {
        let Some(dir) = env::var_os(RUN_VARIABLE).map(PathBuf::from) else {
            std::process::exit(supervisor::supervise()?);
        };
        let agent = agent_binary()?;
        let (binaries, debian) = (binaries::find()?, rootfs::debian()?);
        let layer = dir.join("layer");
        rootfs::make_layer(&layer, &debian, &binaries, &agent)?;
        // Private, so that names cannot clash with another run's and go when this one does.
        for private in ["/run/netns", "/run/systemd/nspawn"] {
            fs::create_dir_all(private)?;
            command!("mount", "-t", "tmpfs", "tmpfs", private).run()?;
        }
        Ok(Arc::new(Self {
            cgroup: supervisor::cgroup_of(&dir)?,
            dir,
            binaries,
            image: [layer, debian],
            serial: AtomicUsize::new(1),
            shared: Mutex::default(),
        }))
    }

    /// `stem` with a number that nothing else in this run has.
    pub(crate) fn unique(&self, stem: &str) -> String {
        format!("{stem}-{}", self.serial.fetch_add(1, Ordering::Relaxed))
    }

    /// Started at the first call, and left to end with the run. A long run needs a second, since no
    /// address is used twice.
    pub(crate) fn shared_cluster(self: &Arc<Self>) -> Result<Cluster> {
        let mut shared = crate::host::locked(&self.shared);
        match shared.last() {
            Some(Ok((_, cluster))) if cluster.network().has_room() => return Ok(cluster.clone()),
            // Every later scenario would wait for the same failure.
            Some(Err(error)) => return Err(anyhow!("the shared cluster did not start: {error}")),
            _ => {}
        }
        let lab = Lab::new(self);
        let started =
            lab.own_cluster(ClusterSpec::default()).map_err(|error| format!("{error:#}\n{}", lab.report()));
        shared.push(started.clone().map(|cluster| (lab, cluster)));
        started.map_err(|error| anyhow!("the shared cluster did not start: {error}"))
    }
}

fn agent_binary() -> Result<PathBuf> {
    let path = match env::var_os("MUSTER_LAB_AGENT") {
        Some(path) => PathBuf::from(path),
        // This program is in target/TRIPLE/PROFILE too.
        None => env::current_exe()?.ancestors().nth(2).unwrap_or(Path::new("")).join("release/muster-agent"),
    };
    ensure!(path.is_file(), "no agent at {}: run `cargo build --release`", path.display());
    Ok(path)
}
