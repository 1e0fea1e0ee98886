//! The machine that the agent runs on: its files, addresses, mounts, services and identity.

pub mod addresses;
pub mod changes;
pub mod cni;
mod conflicts;
pub(crate) mod cri;
mod datastore;
mod delete;
mod deprecated;
pub(crate) mod families;
mod files;
mod hardware;
mod host_ports;
pub(crate) mod invocation;
mod journal;
mod lock;
pub mod mounts;
pub(crate) mod notes;
pub(crate) mod pod_network;
mod ports;
mod process;
pub(crate) mod processes;
mod rancher;
pub mod runtime;
mod shims;
pub mod stamp;
pub(crate) mod state_disk;
pub mod store;
mod system;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tokio::sync::Semaphore;

pub use deprecated::*;
pub use files::MAX_FILE_BYTES;
pub(crate) use hardware::is_placeholder;
pub use lock::Lock;
pub use process::{output_of, run_holding};
pub(crate) use system::System;

/// A file system root. Paths given to its methods are absolute as the machine sees them.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    pub(crate) system: Arc<dyn System>,
    /// Each is held by the one thread that may be stuck on a hung mount.
    reading: Arc<Semaphore>,
    clearing: Arc<Semaphore>,
}

impl Host {
    pub fn real() -> Self {
        static REAL: LazyLock<Host> = LazyLock::new(|| Host::at("/"));
        REAL.clone()
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        let one_thread = || Arc::new(Semaphore::new(1));
        let (reading, clearing) = (one_thread(), one_thread());
        Self { root: root.into(), system: Arc::new(system::Linux), reading, clearing }
    }

    #[cfg(test)]
    pub(crate) fn on(self, system: Arc<dyn System>) -> Self {
        Self { system, ..self }
    }

    /// Where a path of the machine is found. A relative path stays relative to the working directory.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("/").map_or_else(|_| path.to_owned(), |below| self.root.join(below))
    }
}
