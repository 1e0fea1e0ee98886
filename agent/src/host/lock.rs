//! The lock that keeps two agents from acting at once, and the sign that the service runs.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use super::Host;
use super::files::failed;

const PASS: &str = "/run/muster/pass.lock";
const APPLY: &str = "/run/muster/apply.lock";
const SERVICE: &str = "/run/muster/service.lock";

/// Held until it is dropped or the process ends, however that happens.
#[derive(Debug)]
pub struct Lock {
    pub(super) file: File,
}

impl Host {
    /// Waits for any other pass to end.
    pub async fn lock_pass(&self) -> io::Result<Lock> {
        self.lock(PASS).await
    }

    /// Waits for any other service to end.
    pub async fn lock_service(&self) -> io::Result<Lock> {
        self.lock(SERVICE).await
    }

    /// Waits for any kubeadm that an agent started to end.
    pub async fn lock_kubeadm(&self) -> io::Result<Lock> {
        self.lock("/run/muster/kubeadm.lock").await
    }

    /// Waits for any other use of the machine's key to end.
    pub(crate) async fn lock_identity(&self) -> io::Result<Lock> {
        self.lock("/run/muster/identity.lock").await
    }

    /// Waits for any other survey or formatting to end. Each opens a disk alone, and would take it for one in use.
    pub(crate) async fn lock_disks(&self) -> io::Result<Lock> {
        self.lock("/run/muster/disks.lock").await
    }

    /// Whether a service keeps the status file current. Only root can tell.
    pub fn service_runs(&self) -> bool {
        self.is_held(SERVICE)
    }

    /// Waits for any other `apply` to end.
    pub(crate) async fn lock_apply(&self) -> io::Result<Lock> {
        self.lock(APPLY).await
    }

    pub(crate) fn apply_runs(&self) -> bool {
        self.is_held(APPLY)
    }

    fn is_held(&self, path: &str) -> bool {
        File::open(self.path(path))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    async fn lock(&self, path: &str) -> io::Result<Lock> {
        self.create_directory("/run/muster", 0o755)?;
        // Whoever can open the file can hold the lock, so only root may.
        let file = OpenOptions::new().create(true).append(true).mode(0o600).open(self.path(path));
        let file = file.map_err(failed("open", path.as_ref()))?;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Lock { file }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(TryLockError::Error(error)) => return Err(failed("lock", path.as_ref())(error)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[tokio::test(start_paused = true)]
    async fn a_second_pass_waits_for_the_first() {
        let test = TestHost::new();
        let first = test.host.lock_pass().await.unwrap();
        assert!(tokio::time::timeout(Duration::from_secs(1), test.host.lock_pass()).await.is_err());
        drop(first);
        test.host.lock_pass().await.unwrap();
    }
}
