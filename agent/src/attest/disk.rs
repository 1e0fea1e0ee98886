//! The key of a machine that has no TPM.

use std::io;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeySize, OAEP_SHA256_MGF1SHA256, OaepPrivateDecryptingKey, PrivateDecryptingKey};
use serde::{Deserialize, Serialize};

use super::seal::DISK_LABEL;
use crate::host::Host;
use crate::host::state_disk::DiskState;
use crate::model::{Binary, PublicKey};

pub const PATH: &str = "/var/lib/muster/identity.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    /// PKCS #8.
    key: Binary,
}

pub struct DiskKey(PrivateDecryptingKey);

impl DiskKey {
    /// A clone makes a key of its own, so that it does not pass for the machine that it was copied from.
    pub fn open(host: &Host) -> io::Result<Self> {
        let stored = host.load_own::<Stored>(PATH)?;
        if let Some(key) = stored.and_then(|stored| PrivateDecryptingKey::from_pkcs8(&stored.key.0).ok()) {
            return Ok(Self(key));
        }
        if host.disk_state() == Some(DiskState::Awaited) {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                "it belongs on the state disk, which is missing",
            ));
        }
        // Or a retired machine would ask for approval as a new one, even from the middle of its reset.
        if host.record()?.is_some_and(|record| record.left && host.is_own(&record.identity)) {
            return Err(io::Error::new(
                io::ErrorKind::NotFound,
                "it has none, and makes none until `muster-agent join`",
            ));
        }
        let key = PrivateDecryptingKey::generate(KeySize::Rsa2048).map_err(io::Error::other)?;
        host.store_own(
            PATH,
            &Stored { key: Binary(key.as_der().map_err(io::Error::other)?.as_ref().to_vec()) },
        )?;
        Ok(Self(key))
    }

    pub fn public(&self) -> io::Result<PublicKey> {
        let der = self.0.public_key().as_der().map_err(io::Error::other)?;
        Ok(PublicKey::Disk { key: Binary(der.as_ref().to_vec()) })
    }

    pub fn decrypt(&self, encrypted: &[u8]) -> io::Result<Vec<u8>> {
        let mut plain = vec![0; self.0.key_size_bytes()];
        OaepPrivateDecryptingKey::new(self.0.clone())
            .and_then(|key| {
                Ok(key.decrypt(&OAEP_SHA256_MGF1SHA256, encrypted, &mut plain, Some(DISK_LABEL))?.to_vec())
            })
            .map_err(|_| io::Error::other("the challenge is for another key"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Record;
    use crate::testing::TestHost;

    #[test]
    fn a_machine_that_is_leaving_makes_no_new_key() {
        let test = TestHost::new();
        test.host.save_record(&Record::default().begin_leaving()).unwrap();
        assert!(DiskKey::open(&test.host).is_err() && !test.host.exists(PATH).unwrap());
    }
}
