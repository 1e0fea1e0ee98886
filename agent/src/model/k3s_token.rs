//! The token forms of k3s and RKE2.

use aws_lc_rs::digest::{SHA256, digest};
use x509_parser::certificate::X509Certificate;
use x509_parser::error::X509Error;
use x509_parser::parse_x509_certificate;

use super::{CaBundle, Secret, is_bootstrap_token};

/// Bounds the signatures that a stranger's bundle can make the agent check.
const LONGEST_CHAIN: usize = 32;

/// A token, taken apart as k3s does it.
#[derive(Clone, Debug)]
pub struct K3sToken {
    /// The pin of a `K10` token.
    pub hash: Option<K10Hash>,
    /// A bootstrap token, or else a password. A user name in the token is dropped, as k3s ignores it.
    pub secret: Secret,
    pub is_bootstrap: bool,
}

/// The SHA-256 of a server's `/cacerts` as it is served, or of the DER of the root in it.
#[derive(Clone, Debug, derive_more::Display, PartialEq, Eq)]
pub struct K10Hash(String);

impl K3sToken {
    /// The error quotes nothing of the text.
    pub fn parse(text: &str) -> Result<Self, String> {
        const FORM: &str = "copy it whole from /var/lib/rancher/k3s/server/token, or from `k3s token create`";
        if text.is_empty() || text.len() > 4096 || text.contains(char::is_control) {
            return Err(format!("a token is one line of at most 4096 characters; {FORM}"));
        }
        let (hash, credential) = match text.strip_prefix("K10") {
            Some(rest) => rest.split_once("::").unwrap_or(("", rest)),
            None => ("", text),
        };
        let hash = match hash.len() {
            0 => None,
            64 if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => Some(K10Hash(hash.to_lowercase())),
            _ => return Err(format!("the hash after K10 must be 64 hex digits; {FORM}")),
        };
        let is_bootstrap = is_bootstrap_token(credential);
        let token = |secret: &str| Self { hash, secret: Secret::new(secret), is_bootstrap };
        match credential.split_once(':').map(|(_, password)| password) {
            _ if is_bootstrap || !text.starts_with("K10") => Ok(token(credential)),
            Some(password) if !password.is_empty() => Ok(token(password)),
            _ => Err(format!("a K10 token ends in ::user:password or ::id.secret; {FORM}")),
        }
    }

    /// The long form, which makes k3s itself check the server.
    pub fn pinned_to(&self, hash: &K10Hash, user: &str) -> Secret {
        let user = if self.is_bootstrap { String::new() } else { format!("{user}:") };
        Secret::new(format!("K10{hash}::{user}{}", self.secret.expose()))
    }
}

impl K10Hash {
    /// The hash that k3s computes for this `/cacerts`: of the nearest root that its first certificate
    /// leads to, or else of all of it.
    pub fn of(served: &[u8], ca: &CaBundle) -> Self {
        let mut unreached: Vec<_> = ca
            .certificates()
            .filter_map(|der| Some(parse_x509_certificate(der).ok()?.1))
            .take(LONGEST_CHAIN)
            .collect();
        let mut level: Vec<_> = unreached.drain(..unreached.len().min(1)).collect();
        while !level.is_empty() {
            let has_signed = |above: &mut X509Certificate<'_>| {
                let is_below = |below: &&X509Certificate<'_>| below.issuer() == above.subject();
                level
                    .iter()
                    .filter(is_below)
                    // Go checks kinds of signature that this library does not know.
                    .any(|below| {
                        matches!(
                            below.verify_signature(Some(above.public_key())),
                            Ok(()) | Err(X509Error::SignatureUnsupportedAlgorithm)
                        )
                    })
            };
            level = unreached.extract_if(.., has_signed).collect();
            if let Some(root) = level.iter().find(|it| it.subject() == it.issuer()) {
                return Self::of_bytes(root.as_raw());
            }
        }
        Self::of_bytes(served)
    }

    /// What this hash vouches for: all that was served, or one root in it.
    pub fn vouches_for(&self, served: &[u8], ca: &CaBundle) -> Option<CaBundle> {
        if Self::of_bytes(served) == *self {
            return Some(ca.clone());
        }
        let root = ca.certificates().find(|der| Self::of_bytes(der) == *self)?;
        ca.pinned(&[super::Pin::of(root)?])
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self(hex::encode(digest(&SHA256, bytes)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::TestCa;

    #[test]
    fn every_form_is_taken_apart() {
        let hash = "ab".repeat(32);
        for (text, pinned, secret, is_bootstrap) in [
            (format!("K10{hash}::server:a:b"), true, "a:b", false),
            (format!("K10{hash}:::pass"), true, "pass", false),
            (format!("K10{hash}::abcdef.0123456789abcdef"), true, "abcdef.0123456789abcdef", true),
            ("K10::node:pass".to_owned(), false, "pass", false),
            ("abcdef.0123456789abcdef".to_owned(), false, "abcdef.0123456789abcdef", true),
            ("any:text at all".to_owned(), false, "any:text at all", false),
        ] {
            let token = K3sToken::parse(&text).unwrap();
            assert_eq!(
                (token.hash.is_some(), token.secret.expose(), token.is_bootstrap),
                (pinned, secret, is_bootstrap)
            );
        }
        for text in
            ["", "K10abc::node:hunter2", &format!("K10{hash}::hunter2"), &format!("K10{hash}::node:"), "a\nb"]
        {
            assert!(!K3sToken::parse(text).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn a_roots_hash_vouches_for_that_root_alone() {
        let (stranger, signer) = (TestCa::new().bundle(), TestCa::new());
        let (issued, root) = (signer.issue(&rcgen::CertificateParams::default()), signer.bundle());
        // The stranger has the root's name, and comes before it.
        let served =
            CaBundle::from_pem(issued.as_bytes()).unwrap().to_pem() + &stranger.to_pem() + &root.to_pem();
        let both = CaBundle::from_pem(served.as_bytes()).unwrap();
        assert_eq!(
            K10Hash::of(served.as_bytes(), &both).vouches_for(served.as_bytes(), &both),
            Some(root.clone())
        );
        let alone = K10Hash::of(root.to_pem().as_bytes(), &root);
        assert_eq!(alone.vouches_for(root.to_pem().as_bytes(), &root), Some(root));
        assert_eq!(alone.vouches_for(served.as_bytes(), &both), None);
    }

    #[test]
    fn a_root_that_the_first_certificate_does_not_lead_to_is_not_hashed() {
        let served = TestCa::new().bundle().to_pem() + &TestCa::new().bundle().to_pem();
        let both = CaBundle::from_pem(served.as_bytes()).unwrap();
        assert_eq!(K10Hash::of(served.as_bytes(), &both), K10Hash::of_bytes(served.as_bytes()));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn pinning_keeps_the_secret(text in "(K10(::)?)?[a-c:.]{0,12}") {
            if let Ok(token) = K3sToken::parse(&text) {
                let pinned = K3sToken::parse(token.pinned_to(&K10Hash::of_bytes(b""), "node").expose()).unwrap();
                prop_assert_eq!(pinned.secret.expose(), token.secret.expose());
            }
        }
    }
}
