//! What people and their monitoring ask for. Nothing here changes anything or holds a secret.

use clap::ValueEnum;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use prometheus_client::encoding::prometheus_text;

use super::http::{method_not_allowed, reply, text};
use super::{Filter, Service, State, metrics, page};
use crate::net::server::{Response, with_header};

/// The page has no script, so none may run, whatever a machine reports.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub fn respond(service: &Service, head: &Parts) -> Response {
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return method_not_allowed("GET, HEAD");
    }
    let Some(filter) = filter(head.uri.query().unwrap_or_default()) else {
        let states: Vec<_> = State::value_variants().iter().map(State::to_string).collect();
        return text(StatusCode::BAD_REQUEST, &format!("state is one of {}", states.join(", ")));
    };
    match head.uri.path() {
        "/" => {
            let html = page::render(&service.overview(&filter), &filter);
            let response = reply(StatusCode::OK, "text/html; charset=utf-8", html);
            with_header(response, "content-security-policy", POLICY)
        }
        "/v1/fleet" => {
            let json = serde_json::to_string(&service.overview(&filter)).unwrap_or_default();
            reply(StatusCode::OK, "application/json", json + "\n")
        }
        "/metrics" => reply(StatusCode::OK, prometheus_text::CONTENT_TYPE, metrics::render(service)),
        "/healthz" => health(service),
        _ => text(StatusCode::NOT_FOUND, "the paths are /, /v1/fleet, /metrics and /healthz"),
    }
}

/// Whether a machine would get a token now.
pub fn health(service: &Service) -> Response {
    match service.grant {
        Ok(_) => text(StatusCode::OK, "ok"),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "no token can be served now"),
    }
}

fn filter(query: &str) -> Option<Filter> {
    let mut filter = Filter::default();
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()).filter(|(_, value)| !value.is_empty()) {
        match &*key {
            "state" => filter.state = Some(State::from_str(&value, true).ok()?),
            "q" => filter.words = value.chars().take(200).collect(),
            _ => {}
        }
    }
    Some(filter)
}
