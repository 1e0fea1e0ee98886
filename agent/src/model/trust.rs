//! Certificate authorities, and the pins that name them.

use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use itertools::Itertools;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

/// The SHA-256 of a certificate's SubjectPublicKeyInfo, as kubeadm prints it.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
#[display("sha256:{}", hex::encode(_0))]
pub struct Pin(Vec<u8>);

impl Pin {
    pub fn of(certificate: &[u8]) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        Some(Self(digest(&SHA256, parsed.public_key().raw).as_ref().to_vec()))
    }
}

impl FromStr for Pin {
    type Err = String;

    /// Takes any letter case, any separator between digits, and no `sha256:` at all.
    fn from_str(text: &str) -> Result<Self, String> {
        let text: String = text.to_lowercase().chars().filter(|c| !":-=_ \t\r\n".contains(*c)).collect();
        match hex::decode(text.strip_prefix("sha256").unwrap_or(&text)) {
            Ok(bytes) if bytes.len() == 32 => Ok(Self(bytes)),
            _ => Err("a pin is sha256: and 64 hex digits, as `kubeadm token create --print-join-command` \
                      prints it"
                .to_owned()),
        }
    }
}

/// One or more certificates that parse. Stored as PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct CaBundle(Vec<(Pin, CertificateDer<'static>)>);

impl CaBundle {
    pub fn from_pem(pem: &[u8]) -> Result<Self, String> {
        let mut certificates = Vec::new();
        for der in CertificateDer::pem_slice_iter(pem) {
            let der = der.map_err(|_| "the PEM text is damaged or cut short")?;
            certificates.push((Pin::of(&der).ok_or("a certificate in the PEM text does not parse")?, der));
        }
        if certificates.is_empty() {
            return Err("no -----BEGIN CERTIFICATE----- block was found".to_owned());
        }
        Ok(Self(certificates))
    }

    pub fn to_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let encode = |der: &[u8]| pem::encode_config(&pem::Pem::new("CERTIFICATE", der), config);
        self.certificates().map(|der| encode(der)).collect()
    }

    pub fn certificates(&self) -> impl Iterator<Item = &CertificateDer<'static>> {
        self.0.iter().map(|(_, der)| der)
    }

    pub fn pins(&self) -> Vec<Pin> {
        self.0.iter().map(|(pin, _)| pin.clone()).collect()
    }

    /// The pins, for a message.
    pub fn describe(&self) -> String {
        self.pins().iter().join(", ")
    }

    /// Only the certificates that a pin names: whoever sent the bundle may have added others.
    pub fn pinned(&self, pins: &[Pin]) -> Option<Self> {
        let kept: Vec<_> = self.0.iter().filter(|(pin, _)| pins.contains(pin)).cloned().collect();
        (!kept.is_empty()).then_some(Self(kept))
    }

    pub fn shares_a_key_with(&self, other: &Self) -> bool {
        self.pinned(&other.pins()).is_some()
    }
}

impl TryFrom<String> for CaBundle {
    type Error = String;

    fn try_from(pem: String) -> Result<Self, String> {
        Self::from_pem(pem.as_bytes())
    }
}

impl From<CaBundle> for String {
    fn from(bundle: CaBundle) -> Self {
        bundle.to_pem()
    }
}

/// What a server must prove before it is sent a secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Trust {
    /// Nothing was configured, so no server is trusted.
    #[default]
    Unset,
    FirstUse,
    Pins(Vec<Pin>),
    Ca(CaBundle),
    /// The pin in a k3s or RKE2 token.
    K10(super::K10Hash),
}

impl Trust {
    /// Whether this names the CA; `None` if it names none at all.
    pub fn names(&self, ca: &CaBundle) -> Option<bool> {
        match self {
            Self::Unset | Self::FirstUse => None,
            Self::K10(hash) => Some(hash.vouches_for(ca.to_pem().as_bytes(), ca).is_some()),
            Self::Pins(_) | Self::Ca(_) => Some(ca.pinned(&self.pins()).is_some()),
        }
    }

    /// The pins that this names; a `K10` hash is no pin of a key.
    pub fn pins(&self) -> Vec<Pin> {
        match self {
            Self::Unset | Self::FirstUse | Self::K10(_) => Vec::new(),
            Self::Pins(pins) => pins.clone(),
            Self::Ca(ca) => ca.pins(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestCa;

    #[test]
    fn pins_read_alike_however_spelt() {
        let clean = format!("sha256:{}", "ab".repeat(32));
        for text in [clean.to_uppercase(), "ab".repeat(32), format!("SHA-256: {}", ["AB"; 32].join(":"))] {
            assert_eq!(text.parse::<Pin>().unwrap().to_string(), clean);
        }
        for text in [&clean[..70], "sha1:abcd", ""] {
            assert!(text.parse::<Pin>().is_err());
        }
    }

    #[test]
    fn a_pin_trusts_its_own_certificate_alone() {
        let (ours, added) = (TestCa::new().bundle(), TestCa::new().bundle());
        let both = CaBundle::from_pem((added.to_pem() + &ours.to_pem()).as_bytes()).unwrap();
        assert_eq!(both.pinned(&ours.pins()), Some(ours.clone()));
        assert_eq!(added.pinned(&ours.pins()), None);
    }
}
