//! Fetches the document at `config-url`, from a server that has proved who it is.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;
use reqwest::redirect::Policy;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use url::Url;

use super::values::Remote;
use crate::model::yaml::MAX_BYTES;
use crate::model::{CaBundle, Introduction, Pin, Problem, Reason, Result};
use crate::net::http::{self, Failure, Reply};
use crate::net::tls;

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

/// The pins of the certificates that the server last showed.
type Seen = Arc<Mutex<Vec<Pin>>>;

/// The URL without its query, which may hold a signature that grants access.
pub fn shown(url: &str) -> String {
    url.split_once(['?', '#']).map_or_else(|| url.to_owned(), |(start, _)| format!("{start}?[hidden]"))
}

/// The system's roots serve only where the URL was configured and no CA or pin is.
pub async fn fetch(url: &Url, remote: &Remote, is_discovered: bool, own: &Introduction) -> Result<Vec<u8>> {
    let seen = Seen::default();
    let has_trust = remote.has_trust();
    let failed = |failure| explain(&shown(url.as_str()), failure, has_trust, &seen);
    let pin = || pinned(&remote.pins, remote.ca.as_ref(), seen.clone());
    let tls = (has_trust || is_discovered).then(pin).transpose();
    let builder = http::builder(tls.map_err(|cause| failed(Failure::Garbled(cause)))?);
    // Only loading the system's roots can fail here.
    let client = builder.timeout(DEADLINE).redirect(same_origin()).build().map_err(|_| {
        let message = format!("cannot check {}: this host has no CA certificates", shown(url.as_str()));
        Problem::new(Reason::CaMismatch, message, "set config-ca-file or config-ca-cert-hash")
    })?;
    let mut request = client.get(url.clone()).header("Cache-Control", "no-cache");
    request = request.header(Introduction::HEADER, own.encode());
    if let Some(key) = &remote.key {
        request = request.bearer_auth(key.expose());
    }
    let reply = http::send(request, MAX_BYTES).await.map_err(failed)?;
    document(&shown(url.as_str()), reply)
}

fn same_origin() -> Policy {
    Policy::custom(|attempt| {
        let stays = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
    })
}

/// Accepts a server whose own key is named, under any name; or one whose certificate is for the
/// name asked for and is signed by a named CA.
pub fn pinned(pins: &[Pin], ca: Option<&CaBundle>, seen: Seen) -> Result<ClientConfig, String> {
    let pins = [pins.to_vec(), ca.map(CaBundle::pins).unwrap_or_default()].concat();
    let given: Vec<_> = ca.into_iter().flat_map(CaBundle::certificates).cloned().collect();
    let algorithms = tls::provider().signature_verification_algorithms.all;
    tls::with_verifier(move |leaf, chain, name, now| {
        if let Ok(mut seen) = seen.lock() {
            *seen = [leaf].into_iter().chain(chain).filter_map(|der| Pin::of(der)).collect();
        }
        let is_pinned = |der: &[u8]| Pin::of(der).is_some_and(|pin| pins.contains(&pin));
        if is_pinned(leaf) {
            return Ok(());
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(given.iter().cloned());
        roots.add_parsable_certificates(chain.iter().filter(|der| is_pinned(der)).cloned());
        if roots.is_empty() {
            return Err(CertificateError::UnknownIssuer.into());
        }
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, chain, now, algorithms)?;
        verify_server_name(&leaf, name)
    })
}

fn explain(url: &str, failure: Failure, has_trust: bool, seen: &Seen) -> Problem {
    let (reason, next) = match &failure {
        Failure::OtherCa => return untrusted(url, has_trust, seen),
        // Such as a self-signed certificate that calls itself a CA.
        Failure::Garbled(cause) if cause.contains(http::UNFIT_CERTIFICATE) => {
            return untrusted(url, has_trust, seen);
        }
        Failure::WrongName(_) => (Reason::CertificateNameMismatch, "use a name that the certificate has"),
        Failure::OutOfDate => (Reason::ClockSkew, "check this host's clock and the server's certificate"),
        Failure::Garbled(cause) if cause.contains("larger than") => {
            (Reason::InvalidConfig, "check that config-url names the document")
        }
        _ => (Reason::WaitingForConfig, "check the config server, and any HTTPS_PROXY"),
    };
    Problem::new(reason, format!("cannot fetch {url}: {failure}"), next)
}

fn untrusted(url: &str, has_trust: bool, seen: &Seen) -> Problem {
    let seen = seen.lock().map(|pins| pins.iter().join(", ")).unwrap_or_default();
    let shows = if seen.is_empty() { seen } else { format!("; it shows {seen}") };
    let problem =
        |why, next| Problem::new(Reason::CaMismatch, format!("{url} is not trusted: {why}{shows}"), next);
    if has_trust {
        let next = "check that this is the right server; to pin a CA, the server must send it in its chain";
        return problem("its certificate fits neither config-ca-cert-hash nor config-ca-file", next);
    }
    let next = "if it is the right server, set config-ca-cert-hash or config-ca-file";
    problem("nothing on this host vouches for its certificate", next)
}

fn document(url: &str, reply: Reply) -> Result<Vec<u8>> {
    let start = reply.body.trim_ascii_start();
    let (what, next) = match reply.status {
        200 if start.starts_with(b"<") && !start.starts_with(b"<<") => {
            (" with a web page", "check that config-url names the raw document")
        }
        200 if !start.is_empty() => return Ok(reply.body),
        200 | 204 => (" with an empty document", "put this machine's document there"),
        300..=399 => (", a redirect to another server or in a loop", "set config-url to the final HTTPS URL"),
        401 | 403 => ("", "check config-key, and that the server admits this host"),
        404 | 410 => ("", "put this machine's document there"),
        _ => ("", "wait, or check the config server"),
    };
    let problem =
        Problem::new(Reason::WaitingForConfig, format!("{url} answered {}{what}", reply.status), next);
    Err(Problem { retry_after: reply.retry_after(), ..problem })
}
