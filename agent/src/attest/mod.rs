//! A machine's own key, in its TPM or on its disk, and the secrets that only that key opens.

mod disk;
mod public;
mod seal;
mod tpm;
mod wire;

use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use self::disk::DiskKey;
pub(crate) use self::disk::PATH as DISK_KEY;
pub use self::seal::Recipient;
pub use self::tpm::{Channel, Error as TpmError, Tpm};
use crate::host::{Host, Lock};
use crate::model::{Challenge, Fingerprint, KeyKind, Problem, PublicKey, Reason, Result};

/// The kernel's resource manager, which lets programs share the TPM.
const USUAL_DEVICE: &str = "/dev/tpmrm0";

/// Where the key is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A device or a socket.
    Tpm(PathBuf),
    Disk,
}

impl Place {
    /// A TPM that is there and fails is no reason to use the disk, which would give the machine another identity.
    pub fn usual(host: &Host) -> Self {
        if host.exists(USUAL_DEVICE).unwrap_or(true) { Self::Tpm(USUAL_DEVICE.into()) } else { Self::Disk }
    }

    /// It changes when a key on the disk is erased or replaced, and tells nothing of the key.
    pub(crate) fn stamp(&self, host: &Host) -> Option<Vec<u8>> {
        let stored = (*self == Self::Disk).then(|| host.read(DISK_KEY).ok())???;
        Some(digest(&SHA256, &stored).as_ref().to_vec())
    }
}

enum Holder {
    Tpm(Tpm),
    Disk(DiskKey),
}

/// The key, ready for use. Other processes wait until it is dropped.
pub(crate) struct MachineKey {
    holder: Holder,
    pub public: PublicKey,
    pub fingerprint: Fingerprint,
    pub kind: KeyKind,
    _lock: Lock,
}

impl MachineKey {
    /// Makes the key on the disk if there is none. A TPM may take minutes.
    pub async fn open(host: &Host, place: Place) -> Result<Self> {
        let (host, lock) = (host.clone(), host.lock_identity().await.map_err(unusable)?);
        let open = move || {
            let (public, holder) = match &place {
                Place::Tpm(device) => Tpm::open(&host.path(device))
                    .map(|tpm| (tpm.public(), Holder::Tpm(tpm)))
                    .map_err(|it| it.at(device))?,
                Place::Disk => DiskKey::open(&host)
                    .and_then(|key| Ok((key.public()?, Holder::Disk(key))))
                    .map_err(unusable)?,
            };
            let Recipient { fingerprint, kind, .. } =
                Recipient::new(&public).map_err(|cause| unusable(io::Error::other(cause)))?;
            Ok(Self { holder, public, fingerprint, kind, _lock: lock })
        };
        in_thread(open).await
    }

    /// The challenge's secret.
    pub async fn unseal(self, challenge: Challenge) -> Result<Vec<u8>> {
        in_thread(move || {
            let mut key = self;
            match &mut key.holder {
                Holder::Tpm(tpm) => tpm.activate(&challenge).map_err(|it| it.at(Path::new("the TPM"))),
                Holder::Disk(key) => key.decrypt(&challenge.encrypted.0).map_err(unusable),
            }
        })
        .await
    }
}

async fn in_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| unusable(io::Error::other(error)))?
}

fn unusable(error: io::Error) -> Problem {
    let next = match error.kind() {
        io::ErrorKind::PermissionDenied => "run it as root",
        io::ErrorKind::NotFound => "see `muster-agent status`",
        _ => "see that the disk is writable and has room",
    };
    Problem::new(Reason::IdentityUnavailable, format!("this machine's key cannot be used: {error}"), next)
}
