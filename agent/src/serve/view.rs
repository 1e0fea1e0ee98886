//! What people and their monitoring ask for. Nothing here changes anything or holds a secret.

use clap::ValueEnum;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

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
        "/" => html(StatusCode::OK, page::render(&service.overview(&filter), &filter)),
        path @ ("/machine" | "/v1/machine") => {
            machine(service, head.uri.query().unwrap_or_default(), path == "/machine")
        }
        "/v1/fleet" => {
            let json = serde_json::to_string(&service.overview(&filter)).unwrap_or_default();
            reply(StatusCode::OK, "application/json", json + "\n")
        }
        "/metrics" => crate::net::metrics::respond(&metrics::of(service)),
        "/healthz" => health(service),
        _ => text(
            StatusCode::NOT_FOUND,
            "the paths are /, /machine, /v1/fleet, /v1/machine, /metrics and /healthz",
        ),
    }
}

fn html(code: StatusCode, page: String) -> Response {
    with_header(reply(code, "text/html; charset=utf-8", page), "content-security-policy", POLICY)
}

/// One that the service has only a history of is still shown.
fn machine(service: &Service, query: &str, as_page: bool) -> Response {
    let name =
        url::form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "name").unwrap_or_default().1;
    let mut rows = service.rows();
    rows.retain(|row| row.name == name);
    let history = service.history.of(&name);
    let code = if rows.is_empty() && history.is_empty() { StatusCode::NOT_FOUND } else { StatusCode::OK };
    if as_page {
        return html(code, page::machine(&super::one_line(&name, 100), &rows, &history));
    }
    reply(
        code,
        "application/json",
        serde_json::json!({ "version": 1, "machines": rows, "history": history }).to_string() + "\n",
    )
}

/// Whether a machine could join now.
pub fn health(service: &Service) -> Response {
    match service.grant {
        Ok(_) => text(StatusCode::OK, "ok"),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, &format!("{} now", service.lack())),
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
