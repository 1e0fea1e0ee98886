//! Encrypts a secret to a machine's key. For a TPM this is TPM2_MakeCredential, done in software.

use aws_lc_rs::cipher::{AES_128, EncryptingKey, EncryptionContext, UnboundCipherKey};
use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::rsa::{
    OAEP_SHA256_MGF1SHA256, OaepPublicEncryptingKey, PublicEncryptingKey, PublicKeyComponents,
};
use aws_lc_rs::{hmac, rand};

use super::public;
use super::wire::sized;
use crate::model::{Binary, Fingerprint, KeyKind, PublicKey};

const RSA_BITS: usize = 2048;
const EXPONENT: &[u8] = &[1, 0, 1];
pub(super) const DISK_LABEL: &[u8] = b"muster disk key";

/// A key that has been checked.
pub struct Recipient {
    pub fingerprint: Fingerprint,
    pub kind: KeyKind,
    /// That of a TPM's attestation key. Empty for a key on a disk.
    pub(crate) name: Vec<u8>,
    key: PublicEncryptingKey,
}

impl Recipient {
    /// The fingerprint is that of the very key to which `seal` encrypts.
    pub fn new(public: &PublicKey) -> Result<Self, &'static str> {
        let (kind, key, name) = match public {
            PublicKey::Tpm { endorsement, attestation } => {
                let n = public::modulus(&endorsement.0).ok_or("the endorsement key has another template")?;
                let name = public::attestation_name(&attestation.0)
                    .ok_or("the attestation key has another template")?;
                (KeyKind::Tpm, PublicKeyComponents { n, e: EXPONENT }.try_into().ok(), name)
            }
            PublicKey::Disk { key } => {
                (KeyKind::Disk, PublicEncryptingKey::from_der(&key.0).ok(), Vec::new())
            }
        };
        let not_rsa = "the key is not RSA of 2048 bits";
        let key = key.filter(|key| key.key_size_bits() == RSA_BITS).ok_or(not_rsa)?;
        Ok(Self {
            fingerprint: Fingerprint::of(key.as_der().map_err(|_| not_rsa)?.as_ref()),
            kind,
            name,
            key,
        })
    }

    /// The `encrypted` and the `credential` of a challenge. `None` if the key is none that can be encrypted to.
    pub fn seal(&self, secret: &[u8]) -> Option<(Binary, Binary)> {
        let sealed = match self.kind {
            KeyKind::Disk => self.encrypt(secret, DISK_LABEL).map(|encrypted| (encrypted, Binary::default())),
            KeyKind::Tpm => self.make_credential(secret),
        };
        sealed.ok()
    }

    fn make_credential(&self, secret: &[u8]) -> Result<(Binary, Binary), Unspecified> {
        let mut seed = [0; 32];
        rand::fill(&mut seed)?;
        let mut hidden = sized(secret);
        EncryptingKey::cfb128(UnboundCipherKey::new(&AES_128, &derive(&seed, b"STORAGE", &self.name, 16))?)?
            .less_safe_encrypt(&mut hidden, EncryptionContext::Iv128([0; 16].into()))?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, &derive(&seed, b"INTEGRITY", &[], 32));
        let integrity = hmac::sign(&key, &[&hidden[..], &self.name].concat());
        Ok((self.encrypt(&seed, b"IDENTITY\0")?, Binary([sized(integrity.as_ref()), hidden].concat())))
    }

    fn encrypt(&self, plain: &[u8], label: &[u8]) -> Result<Binary, Unspecified> {
        let (key, mut encrypted) = (OaepPublicEncryptingKey::new(self.key.clone())?, [0; RSA_BITS / 8]);
        Ok(Binary(key.encrypt(&OAEP_SHA256_MGF1SHA256, plain, &mut encrypted, Some(label))?.to_vec()))
    }
}

/// The TPM's KDFa, for at most one block.
fn derive(seed: &[u8], label: &[u8], context: &[u8], length: u8) -> Vec<u8> {
    let input = [&1u32.to_be_bytes(), label, &[0], context, &(u32::from(length) * 8).to_be_bytes()].concat();
    let block = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, seed), &input);
    block.as_ref().iter().copied().take(length.into()).collect()
}
