//! Client TLS settings: whom to trust, and who we are.

use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer as Der, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use crate::model::{CaBundle, Secret};

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

/// What a server must show.
pub struct Peer<'a> {
    pub ca: &'a CaBundle,
    /// Untrusted certificates that may link the server's to `ca`.
    pub chain: Option<&'a CaBundle>,
    /// Accepted in the certificate in place of the name that was dialled.
    pub other_name: Option<&'a str>,
}

/// Trusts `ca` alone. `identity` is a PEM text with a client certificate and its key.
pub fn verified(ca: &CaBundle, identity: Option<&Secret>) -> Result<ClientConfig, String> {
    verified_peer(&Peer { ca, chain: None, other_name: None }, identity)
}

pub fn verified_peer(peer: &Peer<'_>, identity: Option<&Secret>) -> Result<ClientConfig, String> {
    let usual = trusting(peer.ca)?;
    let chain: Vec<_> = peer.chain.iter().flat_map(|chain| chain.certificates().cloned()).collect();
    let other_name = peer.other_name.and_then(|name| ServerName::try_from(name.to_owned()).ok());
    let builder = checking(move |leaf, sent, name, now| {
        let intermediates = [sent, &chain].concat();
        let verify = |name| usual.verify_server_cert(leaf, &intermediates, name, &[], now).map(drop);
        verify(name).or_else(|error| other_name.as_ref().and_then(|name| verify(name).ok()).ok_or(error))
    })?;
    let Some(identity) = identity else { return Ok(builder.with_no_client_auth()) };
    let pem = identity.expose().as_bytes();
    // PEM errors can quote a line of the key, so they are not passed on.
    let chain = Der::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let chain = chain.map_err(|_| "the client certificate or its key is damaged")?;
    let key = PrivateKeyDer::from_pem_slice(pem).map_err(|_| "the client key is missing or damaged")?;
    builder.with_client_auth_cert(chain, key).map_err(|error| format!("the client key is unusable: {error}"))
}

fn trusting(ca: &CaBundle) -> Result<Arc<WebPkiServerVerifier>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca.certificates().cloned());
    let verifier = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider()).build();
    verifier.map_err(|error| format!("the CA is unusable: {error}"))
}

/// The certificates of a server that names its CA only in its answer, kept to be judged then.
#[derive(Clone, Debug, Default)]
pub(crate) struct Handshakes(Arc<Mutex<Vec<Handshake>>>);

#[derive(Debug)]
struct Handshake {
    leaf: Der<'static>,
    intermediates: Vec<Der<'static>>,
    name: ServerName<'static>,
}

impl Handshakes {
    /// As [`unverified`], and notes each handshake.
    pub fn config(&self) -> Result<ClientConfig, String> {
        let noted = self.0.clone();
        with_verifier(move |leaf, sent, name, _| {
            let intermediates = sent.iter().cloned().map(Der::into_owned).collect();
            let handshake =
                Handshake { leaf: leaf.clone().into_owned(), intermediates, name: name.to_owned() };
            noted.lock().unwrap_or_else(PoisonError::into_inner).push(handshake);
            Ok(())
        })
    }

    /// Whether there was one, and a client that trusts `ca` alone would have finished them all.
    pub fn verify(&self, ca: &CaBundle) -> Result<(), Error> {
        let verifier = trusting(ca).map_err(Error::General)?;
        let noted = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        noted.first().ok_or(Error::NoCertificatesPresented)?;
        noted.iter().try_for_each(|Handshake { leaf, intermediates, name }| {
            verifier.verify_server_cert(leaf, intermediates, name, &[], UnixTime::now()).map(drop)
        })
    }
}

/// Trusts anyone. Only for asking a server which CA it claims: never send a secret through it.
pub fn unverified() -> Result<ClientConfig, String> {
    with_verifier(|_, _, _, _| Ok(()))
}

/// Lets `check` judge the server's certificate, its intermediates, the name asked for and the time.
/// The server must still prove that it holds the certificate's key.
pub fn with_verifier<F>(check: F) -> Result<ClientConfig, String>
where
    F: Fn(&Der<'_>, &[Der<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error> + Send + Sync + 'static,
{
    Ok(checking(check)?.with_no_client_auth())
}

fn checking<F>(check: F) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String>
where
    F: Fn(&Der<'_>, &[Der<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error> + Send + Sync + 'static,
{
    let provider = provider();
    let verifier = Verifier { check, algorithms: provider.signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier)))
}

#[derive(derive_more::Debug)]
struct Verifier<F> {
    #[debug(skip)]
    check: F,
    algorithms: WebPkiSupportedAlgorithms,
}

impl<F> ServerCertVerifier for Verifier<F>
where
    F: Fn(&Der<'_>, &[Der<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error> + Send + Sync,
{
    fn verify_server_cert(
        &self,
        leaf: &Der<'_>,
        intermediates: &[Der<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        (self.check)(leaf, intermediates, name, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &Der<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &Der<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        rustls::crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use rcgen::CertificateParams;
    use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

    use super::*;
    use crate::net::http::Failure;
    use crate::testing::TestCa;

    fn shake_hands(handshakes: &Handshakes, signer: &TestCa, name: &str) {
        let pem = signer.issue(&CertificateParams::new([name.to_owned()]).unwrap());
        let chain = vec![Der::from_pem_slice(pem.as_bytes()).unwrap()];
        let server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap());
        let client = ClientConnection::new(Arc::new(handshakes.config().unwrap()), "api".try_into().unwrap());
        let mut sender = Connection::from(client.unwrap());
        let mut receiver = Connection::from(ServerConnection::new(Arc::new(server.unwrap())).unwrap());
        while sender.is_handshaking() || receiver.is_handshaking() {
            let mut bytes = Vec::new();
            sender.write_tls(&mut bytes).unwrap();
            receiver.read_tls(&mut &bytes[..]).unwrap();
            receiver.process_new_packets().unwrap();
            std::mem::swap(&mut sender, &mut receiver);
        }
    }

    #[test]
    fn every_handshake_must_have_been_with_the_cas_server_of_that_name() {
        let (own, other) = (TestCa::new(), TestCa::new());
        let verdict = |servers: &[(&TestCa, &str)]| {
            let handshakes = Handshakes::default();
            servers.iter().for_each(|(signer, name)| shake_hands(&handshakes, signer, name));
            handshakes.verify(&own.bundle()).map_err(|error| Failure::of(&error))
        };
        assert_eq!(verdict(&[(&own, "api")]), Ok(()));
        assert_eq!(verdict(&[(&other, "api")]), Err(Failure::OtherCa));
        assert_eq!(verdict(&[(&own, "api"), (&other, "api"), (&own, "api")]), Err(Failure::OtherCa));
        assert!(matches!(verdict(&[(&own, "node")]), Err(Failure::WrongName(_))));
        assert!(verdict(&[]).is_err());
    }
}
