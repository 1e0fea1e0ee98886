//! How a machine shows a config service who it is: see docs/security.md.

use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use derive_more::Display;
use secrecy::{ExposeSecret, SecretSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Pin;

/// The SHA-256 of a key's SubjectPublicKeyInfo, in hex.
#[derive(Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Fingerprint(String);

impl Fingerprint {
    pub(crate) fn of(public_key: &[u8]) -> Self {
        Self(hex::encode(digest(&SHA256, public_key)))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// In any spelling that a pin may have.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pin: Pin = text
            .parse()
            .map_err(|_| "a fingerprint is 64 hex digits, as `muster-agent identity` prints it")?;
        Ok(Self(pin.to_string().replace("sha256:", "")))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

/// Where a machine keeps the key that it is known by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum KeyKind {
    Tpm,
    Disk,
}

/// Base64 in JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Binary(pub Vec<u8>);

impl Serialize for Binary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Binary {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map(Self).map_err(serde::de::Error::custom)
    }
}

/// What a machine asks a challenge for.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum PublicKey {
    /// Each is a TPMT_PUBLIC.
    Tpm { endorsement: Binary, attestation: Binary },
    /// The SubjectPublicKeyInfo of an RSA key.
    Disk { key: Binary },
}

/// A secret that only the holder of a key can read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Challenge {
    /// The service derives the secret from it again, and so keeps nothing.
    pub ticket: String,
    /// For how long the service takes proofs made with the secret.
    pub seconds: u64,
    /// Encrypted to the key: a TPM's seed, or else the secret itself.
    pub encrypted: Binary,
    /// For a TPM: the secret, under that seed.
    pub credential: Binary,
}

/// An opened challenge.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) ticket: String,
    pub(crate) secret: SecretSlice<u8>,
    /// Of the service's own certificate, so that a server which passes a challenge on gains nothing by it.
    pub(crate) service: Pin,
}

/// The parts of a request that a proof covers.
#[derive(Clone, Copy)]
pub struct Covered<'a> {
    pub path: &'a str,
    pub introduction: &'a [u8],
    pub body: &'a [u8],
}

impl Session {
    pub(crate) const HEADER: &str = "muster-proof";
    /// In `WWW-Authenticate`, by which a service asks for a proof.
    pub(crate) const SCHEME: &str = "Muster-Identity";

    /// The value of the header.
    pub(crate) fn prove(&self, request: Covered<'_>) -> String {
        format!("{} {}", self.ticket, hex::encode(hmac::sign(&self.key(), &self.message(request))))
    }

    pub(crate) fn accepts(&self, request: Covered<'_>, tag: &str) -> bool {
        hex::decode(tag).is_ok_and(|tag| hmac::verify(&self.key(), &self.message(request), &tag).is_ok())
    }

    fn key(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, self.secret.expose_secret())
    }

    /// A digest of each part, so that none can run into the next.
    fn message(&self, Covered { path, introduction, body }: Covered<'_>) -> Vec<u8> {
        let service = self.service.to_string();
        let parts = [
            b"muster proof 1",
            service.as_bytes(),
            self.ticket.as_bytes(),
            path.as_bytes(),
            introduction,
            body,
        ];
        parts.iter().flat_map(|part| digest(&SHA256, part).as_ref().to_vec()).collect()
    }
}

/// Why a machine that has proved its identity gets nothing.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub(crate) enum Denial {
    Waiting,
    Retired(Retirement),
    Refused { message: String },
}

/// A config service's order to a node to leave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retirement {
    pub name: String,
    /// Of the service's cluster.
    pub pins: Vec<String>,
    /// When it was given, in Unix seconds. A row of the inventory does not say.
    pub at: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SigningRequest {
    /// PKCS #10, as DER.
    pub request: Binary,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub(crate) enum SigningAnswer {
    Issued { certificate: String },
    Pending { message: String, next: String },
}
