//! The address of an API server.

use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

pub(crate) const API_PORT: u16 = 6443;
pub(crate) const RKE2_SUPERVISOR_PORT: u16 = 9345;
/// Where the pods of a Talos cluster expect the API on every node.
pub const BALANCER_PORT: u16 = 7445;

/// An HTTPS URL with no credentials, query or fragment. A bare host means port 6443.
#[derive(Clone, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("{}", _0.as_str().trim_end_matches('/'))]
#[serde(try_from = "String", into = "String")]
pub struct Endpoint(Url);

impl Endpoint {
    /// The host name or address, without IPv6 brackets.
    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.0.port().unwrap_or(443)
    }

    #[must_use]
    pub fn with_port(&self, port: u16) -> Self {
        let mut url = self.0.clone();
        // Only a URL without a host can refuse a port.
        let _ = url.set_port(Some(port));
        Self(url)
    }

    /// `host:port`.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.0.host_str().unwrap_or_default(), self.port())
    }

    pub fn ip(&self) -> Option<IpAddr> {
        self.host().parse().ok()
    }

    /// True for an address that means another machine on every host that uses it.
    pub fn is_local_only(&self) -> bool {
        match self.ip() {
            Some(ip) => ip.is_loopback() || ip.is_unspecified(),
            None => self.host() == "localhost" || self.host().ends_with(".localhost"),
        }
    }
}

impl FromStr for Endpoint {
    type Err = String;

    /// The error does not repeat the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write it as https://10.0.0.100:6443, host:port or [fd00::1]:6443";
        let text = text.trim();
        if text.contains(|c: char| c.is_whitespace() || c == '\\') {
            return Err(format!("the address holds a space or a backslash; {FORM}"));
        }
        let full = match text.split_once("://") {
            Some((scheme, _)) if scheme.eq_ignore_ascii_case("https") => text.to_owned(),
            Some(_) => return Err(format!("only https:// can protect a token; {FORM}")),
            None if text.parse::<Ipv6Addr>().is_ok() => format!("https://[{text}]:{API_PORT}"),
            None if text.contains('/') => return Err(format!("a path needs https:// before it; {FORM}")),
            None if text.ends_with(']') || !text.contains(':') => format!("https://{text}:{API_PORT}"),
            None => format!("https://{text}"),
        };
        let url = Url::parse(&full).map_err(|error| match error {
            url::ParseError::InvalidPort => "the port must be a number from 1 to 65535".to_owned(),
            other => format!("{other}; {FORM}"),
        })?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!("the address must hold no user or password; {FORM}"));
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err(format!("the address must hold no ? or #; {FORM}"));
        }
        if url.port() == Some(0) {
            return Err("the port must be a number from 1 to 65535".to_owned());
        }
        let written = full.split_once("://").and_then(|(_, rest)| rest.split([':', '/']).next());
        match url.host() {
            // URL rules would silently read 10.0.1 as 10.0.0.1, and 010 as octal.
            Some(Host::Ipv4(ip)) if written != Some(&ip.to_string()) => {
                Err(format!("invalid IPv4 address: it needs four plain numbers; {FORM}"))
            }
            Some(Host::Domain(name)) if !is_host_name(name) => Err(format!("invalid host name; {FORM}")),
            _ => Ok(Self(url)),
        }
    }
}

fn is_host_name(name: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    name.strip_suffix('.').unwrap_or(name).split('.').all(|part| !part.is_empty() && part.chars().all(fits))
}

impl TryFrom<String> for Endpoint {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Endpoint> for String {
    fn from(endpoint: Endpoint) -> Self {
        endpoint.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn usual_spellings_give_one_url() {
        for (text, url) in [
            ("10.0.0.100", "https://10.0.0.100:6443"),
            (" API.example.net:8443 ", "https://api.example.net:8443"),
            ("HTTPS://10.0.0.100:6443/", "https://10.0.0.100:6443"),
            ("https://api.example.net", "https://api.example.net"),
            ("api.example.net:443", "https://api.example.net"),
            ("fd00::1", "https://[fd00::1]:6443"),
            ("[fd00::1]", "https://[fd00::1]:6443"),
            ("[FD00:0::1]:7", "https://[fd00::1]:7"),
        ] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), url);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("10.0.0.0.200", "IPv4"),
            ("10.0.1", "IPv4"),
            ("10.0.0.010:6443", "IPv4"),
            ("10.0.0.256", "IPv4"),
            ("6443", "IPv4"),
            ("host:65536", "port"),
            ("host:0", "port"),
            ("http://host:6443", "https"),
            ("https//host", "https"),
            ("https://me:hunter2@host", "password"),
            ("a,b", "host name"),
            ("a..b", "host name"),
            ("a b", "space"),
            ("", "empty host"),
        ] {
            let error = text.parse::<Endpoint>().unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn what_parses_survives_printing(text in r"(https://)?[a-c0-9.:\[\]/%@-]{0,16}") {
            if let Ok(endpoint) = text.parse::<Endpoint>() {
                let again: Endpoint = endpoint.to_string().parse().unwrap();
                prop_assert_eq!(again.to_string(), endpoint.to_string());
            }
        }
    }
}
