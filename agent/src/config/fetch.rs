//! Fetches the document at `config-url`, from a server that has proved who it is.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;
use reqwest::RequestBuilder;
use reqwest::redirect::Policy;
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use url::Url;

use crate::attest::Place;
use crate::model::yaml::MAX_BYTES;
use crate::model::{CaBundle, Covered, Introduction, Pin, Problem, Reason, Result, Secret, Session};
use crate::net::http::{self, Failure, Reply};
use crate::net::tls;

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

/// The pins of the certificates that the server last showed.
type Seen = Arc<Mutex<Vec<Pin>>>;

/// Where more settings are fetched, and how both sides prove who they are.
#[derive(Default)]
pub struct Remote {
    pub url: Option<Url>,
    pub pins: Vec<Pin>,
    pub ca: Option<CaBundle>,
    pub key: Option<Secret>,
    /// A key file that is absent or empty.
    pub awaited_key: Option<PathBuf>,
    pub report_url: Option<Url>,
    pub rollout_url: Option<Url>,
    pub certificate_url: Option<Url>,
    /// When absent, the usual one.
    pub key_place: Option<Place>,
}

impl Remote {
    pub fn key_place(&self, host: &crate::host::Host) -> Place {
        self.key_place.clone().unwrap_or_else(|| Place::usual(host))
    }

    pub fn has_trust(&self) -> bool {
        self.ca.is_some() || !self.pins.is_empty()
    }
}

/// The URL without its query, which may hold a signature that grants access.
pub fn shown(url: &str) -> String {
    url.split_once(['?', '#']).map_or_else(|| url.to_owned(), |(start, _)| format!("{start}?[hidden]"))
}

/// A config server, and what this machine says to it.
#[derive(Clone)]
pub struct Server {
    pub url: Url,
    pub client: reqwest::Client,
    key: Option<Secret>,
    introduction: String,
    has_trust: bool,
    seen: Seen,
}

impl Server {
    /// The system's roots serve only where the URL was configured and no CA or pin is.
    pub fn new(url: &Url, remote: &Remote, is_discovered: bool, own: &Introduction) -> Result<Self> {
        let (seen, has_trust) = (Seen::default(), remote.has_trust());
        let pin = || pinned(&remote.pins, remote.ca.as_ref(), seen.clone());
        let tls = (has_trust || is_discovered).then(pin).transpose();
        let garbled = |cause| explain(&shown(url.as_str()), Failure::Garbled(cause), has_trust, &seen);
        let builder = http::builder(tls.map_err(garbled)?).tls_info(true);
        // Only loading the system's roots can fail here.
        let client = builder.timeout(DEADLINE).redirect(same_origin()).build().map_err(|_| {
            let message = format!("cannot check {}: this host has no CA certificates", shown(url.as_str()));
            Problem::new(Reason::CaMismatch, message, "set config-ca-file or config-ca-cert-hash")
        })?;
        Ok(Self {
            url: url.clone(),
            client,
            key: remote.key.clone(),
            introduction: own.encode(),
            has_trust,
            seen,
        })
    }

    pub fn introduced(&self, request: RequestBuilder) -> RequestBuilder {
        let request = request.header(Introduction::HEADER, &self.introduction);
        self.key.iter().fold(request, |request, key| request.bearer_auth(key.expose()))
    }

    pub async fn get(&self, session: Option<&Session>) -> Result<Reply> {
        let mut request =
            self.introduced(self.client.get(self.url.clone())).header("Cache-Control", "no-cache");
        if let Some(session) = session {
            let covered =
                Covered { path: self.url.path(), introduction: self.introduction.as_bytes(), body: &[] };
            request = request.header(Session::HEADER, session.prove(covered));
        }
        http::send(request, MAX_BYTES).await.map_err(|failure| self.failed(failure))
    }

    pub fn failed(&self, failure: Failure) -> Problem {
        explain(&shown(self.url.as_str()), failure, self.has_trust, &self.seen)
    }

    pub fn document(&self, reply: Reply) -> Result<Vec<u8>> {
        document(&shown(self.url.as_str()), reply)
    }
}

/// With no word of this machine.
pub async fn fetch_anonymously(url: &Url, trust: &Remote) -> Result<Vec<u8>> {
    let server = Server::new(url, trust, false, &Introduction::default())?;
    server.document(server.get(None).await?)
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
