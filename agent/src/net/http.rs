//! HTTPS with deadlines and size limits, and failures sorted by what can be done about them.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use reqwest::header::{DATE, RETRY_AFTER};
use reqwest::{ClientBuilder, RequestBuilder, Response};
use rustls::{CertificateError, ClientConfig};

pub const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
pub(crate) const PASS_TLS_THROUGH: &str = "if a load balancer in between ends TLS, have it pass TCP through";
pub(crate) const NO_ANSWER: &str = "no answer in time";
pub(crate) const UNFIT_CERTIFICATE: &str = "its certificate is not one that a server may use";
/// A wrong header must not park a node for a day.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

/// A client builder with the agent's deadlines, for HTTPS only and without redirects. It honours
/// proxy variables unless told `no_proxy`. Without `tls` it trusts the system's roots.
pub fn builder(tls: Option<ClientConfig>) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("muster-agent/", env!("CARGO_PKG_VERSION")))
        .https_only(true)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_DEADLINE)
        .timeout(REQUEST_DEADLINE)
        // A watch must notice that the VIP has moved to a host that never knew the connection.
        .tcp_keepalive(Duration::from_secs(10))
        .tcp_keepalive_interval(Duration::from_secs(3))
        .tcp_keepalive_retries(3);
    match tls {
        Some(tls) => builder.tls_backend_preconfigured(tls),
        None => builder,
    }
}

/// A client for a control plane. Proxy variables are for the internet, and the kubelet has none.
pub fn direct_client(tls: Result<ClientConfig, String>) -> Result<reqwest::Client, Failure> {
    Ok(builder(Some(tls.map_err(Failure::Garbled)?)).no_proxy().build()?)
}

/// Why a request got no usable answer. No text holds the URL, which may carry a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// Nothing was heard: no name, no route, refused, reset or timed out.
    #[error("{0}")]
    Silent(String),
    #[error("its certificate is signed by another CA")]
    OtherCa,
    #[error("{0}")]
    WrongName(String),
    #[error("its certificate has expired or is not valid yet, by this host's clock")]
    OutOfDate,
    /// Something answered, but not as it should.
    #[error("{0}")]
    Garbled(String),
}

impl Failure {
    /// Sorts an error by the deepest cause that is known here.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let mut cause = error;
        loop {
            if let Some(tls) = cause.downcast_ref::<rustls::Error>() {
                return Self::of_tls(tls);
            }
            // An io::Error's `source` skips the error that it wraps.
            let wrapped = cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
            match wrapped.map(|inner| inner as &(dyn Error + 'static)).or_else(|| cause.source()) {
                Some(deeper) => cause = deeper,
                None => return Self::Silent(cause.to_string()),
            }
        }
    }

    fn of_tls(error: &rustls::Error) -> Self {
        use CertificateError as E;
        match if let rustls::Error::InvalidCertificate(fault) = error { Some(fault) } else { None } {
            // A rebuilt cluster's CA has the old one's name, so its signature is what fails.
            Some(E::UnknownIssuer | E::BadSignature) => Self::OtherCa,
            Some(E::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }) => Self::OtherCa,
            Some(name @ (E::NotValidForName | E::NotValidForNameContext { .. })) => {
                Self::WrongName(name.to_string())
            }
            Some(E::Expired | E::ExpiredContext { .. }) => Self::OutOfDate,
            Some(E::NotValidYet | E::NotValidYetContext { .. }) => Self::OutOfDate,
            // The library's own words for these are debug strings.
            Some(_) => Self::Garbled(format!("{UNFIT_CERTIFICATE}; {PASS_TLS_THROUGH}")),
            None if matches!(error, rustls::Error::InvalidMessage(_)) => {
                Self::Garbled("it does not speak TLS".to_owned())
            }
            None => Self::Garbled(format!("TLS failed: {error}")),
        }
    }
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        match Self::of(&error) {
            Self::Silent(_) if error.is_timeout() => Self::Silent(NO_ANSWER.to_owned()),
            Self::Silent(cause) if error.is_builder() || error.is_redirect() => Self::Garbled(cause),
            other => other,
        }
    }
}

/// A whole answer, of any status.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: reqwest::header::HeaderMap,
    pub body: Vec<u8>,
    pub peer: Option<IpAddr>,
}

impl Reply {
    pub async fn read(mut response: Response, limit: usize) -> Result<Self, Failure> {
        let peer = response.remote_addr().map(|address| address.ip());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > limit {
                return Err(Failure::Garbled(format!("the answer is larger than {} MiB", limit >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Self { status: response.status().as_u16(), headers: response.headers().clone(), body, peer })
    }

    /// The server's clock.
    pub fn date(&self) -> Option<SystemTime> {
        httpdate::parse_http_date(self.headers.get(DATE)?.to_str().ok()?).ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let wait = match text.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let now = self.date().unwrap_or_else(SystemTime::now);
                httpdate::parse_http_date(text).ok()?.duration_since(now).ok()?
            }
        };
        Some(wait.min(LONGEST_RETRY_AFTER))
    }
}

/// Sends the request and reads at most `limit` bytes of the answer.
pub async fn send(request: RequestBuilder, limit: usize) -> Result<Reply, Failure> {
    Reply::read(request.send().await?, limit).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_takes_seconds_or_a_date_and_is_bounded() {
        for (value, seconds) in [
            ("7", Some(7)),
            ("Fri, 25 Dec 2026 00:00:30 GMT", Some(30)),
            ("86400", Some(300)),
            ("soon", None),
        ] {
            let headers = [(RETRY_AFTER, value), (DATE, "Fri, 25 Dec 2026 00:00:00 GMT")];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            let reply = Reply { status: 429, headers, body: Vec::new(), peer: None };
            assert_eq!(reply.retry_after(), seconds.map(Duration::from_secs));
        }
    }
}
