//! The machine that the agent runs on: its files, addresses, mounts, services and identity.

pub mod addresses;
pub mod changes;
pub mod cni;
mod conflicts;
mod cri;
mod datastore;
mod delete;
mod deprecated;
mod files;
mod hardware;
mod lock;
pub mod mounts;
mod process;
pub(crate) mod processes;
mod rancher;
pub mod runtime;
mod shims;
pub mod stamp;
pub mod store;
pub mod systemd;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Semaphore;

pub use files::MAX_FILE_BYTES;
pub use lock::Lock;
pub use process::{output_of, run_holding, within};

/// A file system root. Paths given to its methods are absolute as the machine sees them.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
    /// Held by the one thread that may be stuck on a hung mount.
    file_thread: Arc<Semaphore>,
}

impl Host {
    pub fn real() -> Self {
        Self::at("/")
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), file_thread: Arc::new(Semaphore::new(1)) }
    }

    /// Where a path of the machine is found. A relative path stays relative to the working directory.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("/").map_or_else(|_| path.to_owned(), |below| self.root.join(below))
    }
}
