//! Text that must never be printed.

use secrecy::{ExposeSecret, SecretString};

/// Hidden in `Debug`, wiped on drop, and neither `Display` nor `Serialize`.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    /// Whether it is a certificate with its key, and no token.
    pub(crate) fn is_identity(&self) -> bool {
        self.expose().contains("-----BEGIN")
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// Whether the text has the form of a Kubernetes bootstrap token, `abcdef.0123456789abcdef`.
pub fn is_bootstrap_token(text: &str) -> bool {
    let part = |part: &str, length: usize| {
        part.len() == length && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
    };
    text.split_once('.').is_some_and(|(id, secret)| part(id, 6) && part(secret, 16))
}
