//! One API server, one identity, and what its failures mean.

use std::time::{Duration, SystemTime};

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{CaBundle, Endpoint, Problem, Reason, Secret};
use crate::net::http::{self, Failure, Reply};
use crate::net::tls;

/// etcd stores no object above 1.5 MiB.
pub(super) const LARGEST_OBJECT: usize = 2 << 20;
/// A new certificate is backdated by this much, so a clock further behind cannot use it.
const LARGEST_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    endpoint: Endpoint,
    token: Option<Secret>,
    /// Those of a client that trusts anyone.
    handshakes: tls::Handshakes,
    #[cfg(test)]
    fake: Option<crate::testing::network::Connection>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApiError {
    #[error(transparent)]
    Transport(#[from] Failure),
    #[error("it answered {code}: {message}")]
    Status { code: u16, message: String, retry_after: Option<Duration> },
}

impl Client {
    /// Trusts `ca` alone. `identity` is a PEM text with a client certificate and its key.
    pub fn new(endpoint: &Endpoint, ca: &CaBundle, identity: Option<&Secret>) -> Result<Self, ApiError> {
        Self::named(endpoint, ca, identity, None)
    }

    /// The server's certificate may hold `other_name` in place of the endpoint's.
    pub fn named(
        endpoint: &Endpoint,
        ca: &CaBundle,
        identity: Option<&Secret>,
        other_name: Option<&str>,
    ) -> Result<Self, ApiError> {
        Self::over(endpoint, Some(tls::Peer { ca, chain: None, other_name }), identity)
    }

    /// A token can only be given to a client that checks the server.
    pub fn with_token(endpoint: &Endpoint, ca: &CaBundle, token: &Secret) -> Result<Self, ApiError> {
        Self::named_with_token(endpoint, ca, token, None)
    }

    pub fn named_with_token(
        endpoint: &Endpoint,
        ca: &CaBundle,
        token: &Secret,
        other_name: Option<&str>,
    ) -> Result<Self, ApiError> {
        Ok(Self { token: Some(token.clone()), ..Self::named(endpoint, ca, None, other_name)? })
    }

    /// With what a join begins with: a token, or a discovery file's certificate and key.
    pub(crate) fn for_bootstrap(
        endpoint: &Endpoint,
        ca: &CaBundle,
        credential: &Secret,
    ) -> Result<Self, ApiError> {
        match credential.is_identity() {
            true => Self::new(endpoint, ca, Some(credential)),
            false => Self::with_token(endpoint, ca, credential),
        }
    }

    /// Anonymous, and trusts anyone.
    pub fn unverified(endpoint: &Endpoint) -> Result<Self, ApiError> {
        Self::over(endpoint, None, None)
    }

    /// Whether all that an `unverified` client has heard came from a server of `ca`.
    pub(crate) fn verify_answers(&self, ca: &CaBundle) -> Result<(), ApiError> {
        #[cfg(test)]
        if let Some(fake) = &self.fake {
            return Ok(fake.verify_answers(ca)?);
        }
        self.handshakes.verify(ca).map_err(|error| Failure::of(&error).into())
    }

    fn over(to: &Endpoint, peer: Option<tls::Peer<'_>>, identity: Option<&Secret>) -> Result<Self, ApiError> {
        let (endpoint, handshakes) = (to.clone(), tls::Handshakes::default());
        #[cfg(test)]
        if let Some(fake) = crate::testing::network::Connection::open(peer.as_ref(), identity) {
            return Ok(Self { http: fake.http(), endpoint, token: None, handshakes, fake: Some(fake) });
        }
        let tls = peer.map_or_else(|| handshakes.config(), |peer| tls::verified_peer(&peer, identity));
        Ok(Self {
            http: http::direct_client(tls)?,
            endpoint,
            token: None,
            handshakes,
            #[cfg(test)]
            fake: None,
        })
    }

    pub(super) async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        #[cfg(test)]
        if let Some(fake) = &self.fake {
            return fake.send(request.build()?).await;
        }
        let response = request.send().await?;
        tracing::debug!(
            "{} {}{}",
            response.status().as_u16(),
            self.endpoint.authority(),
            response.url().path()
        );
        Ok(response)
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Reply, ApiError> {
        Ok(Reply::read(self.send(request).await?, LARGEST_OBJECT).await?)
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The answer to a GET, whatever its status.
    pub async fn fetch(&self, path: &str) -> Result<Reply, ApiError> {
        self.exchange(self.request(Method::GET, path)).await
    }

    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request =
            self.http.request(method, format!("{}{path}", self.endpoint)).header(ACCEPT, "application/json");
        match &self.token {
            Some(token) => request.bearer_auth(token.expose()),
            None => request,
        }
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        ApiError::decode(&self.fetch(path).await?)
    }

    pub async fn create<T: DeserializeOwned>(&self, path: &str, object: &Value) -> Result<T, ApiError> {
        ApiError::decode(&self.exchange(self.request(Method::POST, path).json(object)).await?)
    }

    pub(super) async fn replace(&self, path: &str, object: &Value) -> Result<(), ApiError> {
        ApiError::check(self.exchange(self.request(Method::PUT, path).json(object)).await?).map(drop)
    }

    pub(super) async fn patch<T: DeserializeOwned>(&self, path: &str, patch: &Value) -> Result<T, ApiError> {
        let request = self.request(Method::PATCH, path).header(CONTENT_TYPE, "application/merge-patch+json");
        ApiError::decode(&self.exchange(request.json(patch)).await?)
    }
}

impl ApiError {
    /// The object in a successful answer.
    pub fn decode<T: DeserializeOwned>(reply: &Reply) -> Result<T, Self> {
        Self::refusal(reply)
            .map_or_else(|| serde_json::from_slice(&reply.body).map_err(|_| Self::garbled()), Err)
    }

    /// The answer, if it is a success.
    pub fn check(reply: Reply) -> Result<Reply, Self> {
        Self::refusal(&reply).map_or(Ok(reply), Err)
    }

    fn refusal(reply: &Reply) -> Option<Self> {
        (!(200..300).contains(&reply.status)).then(|| {
            let status: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
            let text = String::from_utf8_lossy(&reply.body);
            let message = status["message"].as_str().or(text.lines().next()).unwrap_or_default();
            let message = message.chars().take(300).collect();
            Self::Status { code: reply.status, message, retry_after: reply.retry_after() }
        })
    }

    pub fn garbled() -> Self {
        Failure::Garbled("its answer is not that of a Kubernetes API server".to_owned()).into()
    }

    pub(crate) fn is_silence(&self) -> bool {
        matches!(self, Self::Transport(Failure::Silent(_)))
    }

    /// Whether the API may only be elsewhere.
    pub(crate) fn is_absence(&self) -> bool {
        self.is_silence() || self.code() == Some(503)
    }

    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Transport(_) => None,
        }
    }

    pub fn problem(&self, endpoint: &Endpoint) -> Problem {
        let reason = match self {
            Self::Transport(Failure::OtherCa) => Reason::CaMismatch,
            Self::Transport(Failure::WrongName(_)) => Reason::CertificateNameMismatch,
            Self::Transport(Failure::OutOfDate) => Reason::ClockSkew,
            Self::Status { code: 401 | 403, .. } => Reason::CredentialsRejected,
            _ => Reason::ServerUnreachable,
        };
        let next = match reason {
            Reason::CaMismatch => {
                "check the address; if the cluster has a new CA, put its pin in the settings"
            }
            Reason::CertificateNameMismatch => {
                "use a name that the certificate holds, or add this one to the API server's certSANs"
            }
            Reason::ClockSkew => {
                "set this host's clock; if it is right, run `kubeadm certs renew` on the control plane, or \
                 restart the servers of k3s or RKE2"
            }
            Reason::CredentialsRejected => {
                "check the cluster's RBAC and admission policies, for bootstrap tokens and nodes"
            }
            _ if self.is_silence() => {
                "check the address, the route and any firewall, and that the control plane is up"
            }
            _ if self.code().is_none() => "check that the address and port are the API server's",
            _ => "if it lasts, check the control plane's health",
        };
        let retry_after = if let Self::Status { retry_after, .. } = self { *retry_after } else { None };
        Problem { retry_after, ..Problem::new(reason, format!("{endpoint}: {self}"), next) }
    }
}

/// A problem if this host's clock is far from the server's.
pub fn clock_skew(server: Option<SystemTime>) -> Option<Problem> {
    let (skew, side) = match SystemTime::now().duration_since(server?) {
        Ok(ahead) => (ahead, "ahead of"),
        Err(behind) => (behind.duration(), "behind"),
    };
    // Whole minutes, so that the message stays the same from one attempt to the next.
    let rounded = humantime::format_duration(Duration::from_secs((skew.as_secs() + 30) / 60 * 60));
    let message = format!("this host's clock is {rounded} {side} the control plane's");
    (skew > LARGEST_SKEW).then(|| Problem::new(Reason::ClockSkew, message, "set the clock, or enable NTP"))
}

/// Makes a name one segment of a path or one value of a query.
pub(super) fn escaped(name: &str) -> impl std::fmt::Display {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(name, RESERVED)
}

pub(super) fn field<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clock_far_off_is_a_problem() {
        let (now, minute) = (SystemTime::now(), Duration::from_secs(60));
        assert_eq!(clock_skew(Some(now + minute * 4)), None);
        assert_eq!(clock_skew(None), None);
        assert!(clock_skew(Some(now + minute * 10)).unwrap().message.contains("10m behind"));
        assert!(clock_skew(Some(now - minute * 120)).unwrap().message.contains("2h ahead"));
    }
}
