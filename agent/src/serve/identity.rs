//! The service's TLS key and certificate: one PEM file, which replicas share.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::admission::challenge::Challenger;
use super::files::Files;
use crate::host::Host;
use crate::model::{Pin, yaml};
use crate::net::tls;

pub struct Identity {
    pub tls: Arc<ServerConfig>,
    pub pin: Pin,
    pub challenger: Challenger,
}

/// A file that is there is never replaced, however damaged: images hold its pin.
pub fn create_if_absent(host: &Host, path: &Path) -> Result<(), String> {
    let failed = |error: &dyn std::fmt::Display| format!("identity-file: {error}");
    let path = std::path::absolute(path).map_err(|error| failed(&error))?;
    if host.exists(&path).map_err(|error| failed(&error))? {
        return Ok(());
    }
    let made =
        rcgen::generate_simple_self_signed(["muster-serve".to_owned()]).map_err(|error| failed(&error))?;
    host.write(&path, made.cert.pem() + &made.signing_key.serialize_pem(), 0o600)
        .map_err(|error| failed(&error))?;
    tracing::info!("made the identity {}; back it up, and copy it to each replica", path.display());
    Ok(())
}

impl Identity {
    pub fn read(files: &Files, path: &Path) -> Result<Self, String> {
        // PEM errors can quote a line of the key, so they are not passed on.
        let fix = "must hold a certificate and its unencrypted key, as PEM; restore it";
        Self::parse(&files.require("identity-file", path)?)
            .ok_or_else(|| format!("identity-file: {} {fix}", path.display()))
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let pem = yaml::decode(bytes).ok()?;
        let chain = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>().ok()?;
        let (pin, key) = (Pin::of(chain.first()?)?, PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?);
        let challenger = Challenger::new(key.secret_der(), pin.clone());
        let builder =
            ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
        let mut tls = builder.ok()?.with_no_client_auth().with_single_cert(chain, key).ok()?;
        // Agents never resume a session.
        tls.send_tls13_tickets = 0;
        Some(Self { tls: Arc::new(tls), pin, challenger })
    }
}
