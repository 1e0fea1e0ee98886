//! What people and their monitoring ask for. Nothing here changes anything or holds a secret.

use clap::ValueEnum;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};

use super::http::{Answer, only, reply, text, with_header};
use super::{Counts, Filter, Service, State, page};
use crate::model::Reason;

/// The page has no script, so none may run, whatever a machine reports.
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

pub fn answer(service: &Service, head: &Parts) -> Answer {
    if ![Method::GET, Method::HEAD].contains(&head.method) {
        return only("GET, HEAD");
    }
    let Some(filter) = filter(head.uri.query().unwrap_or_default()) else {
        let states: Vec<_> = State::value_variants().iter().map(State::to_string).collect();
        return text(StatusCode::BAD_REQUEST, &format!("state is one of {}", states.join(", ")));
    };
    match head.uri.path() {
        "/" => {
            let page = page::render(&service.overview(&filter), &filter);
            with_header(
                reply(StatusCode::OK, "text/html; charset=utf-8", page),
                "content-security-policy",
                POLICY,
            )
        }
        "/v1/fleet" => {
            let json = serde_json::to_string(&service.overview(&filter)).unwrap_or_default();
            reply(StatusCode::OK, "application/json", json + "\n")
        }
        "/metrics" => reply(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", metrics(service)),
        "/healthz" => health(service),
        _ => text(StatusCode::NOT_FOUND, "the paths are /, /v1/fleet, /metrics and /healthz"),
    }
}

/// Whether a machine would get a token now.
pub fn health(service: &Service) -> Answer {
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

/// Every label comes from a closed list, so no machine can add a series.
fn metrics(service: &Service) -> String {
    let overview = service.overview(&Filter::default());
    let mut lines = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, u64)>| {
        lines += &format!("# HELP muster_{name} {help}\n# TYPE muster_{name} {kind}\n");
        lines.extend(samples.iter().map(|(labels, value)| format!("muster_{name}{labels} {value}\n")));
    };
    let by_state =
        overview.counts.iter().map(|(state, count)| (format!("{{state=\"{state}\"}}"), *count as u64));
    family("machines", "gauge", "Machines by state.", by_state.collect());
    let by_reason = |state: State| {
        let rows: Vec<_> = overview.machines.iter().filter(|row| row.state == state).collect();
        let sample = |reason: String| {
            (
                format!("{{reason=\"{reason}\"}}"),
                rows.iter().filter(|row| row.reason == reason).count() as u64,
            )
        };
        Reason::ALL.iter().filter(|reason| !reason.is_normal()).map(Reason::to_string).map(sample).collect()
    };
    family("failed_machines", "gauge", "Failed machines by reason.", by_reason(State::Failed));
    family(
        "warning_machines",
        "gauge",
        "Ready machines that need a person, by reason.",
        by_reason(State::Ready),
    );
    let Counts { granted, refused, unavailable, reports } = service.counts;
    let outcomes =
        [("granted", granted), ("refused", refused), ("unavailable", unavailable), ("reported", reports)];
    let outcomes = outcomes.map(|(outcome, count)| (format!("{{outcome=\"{outcome}\"}}"), count));
    family("requests_total", "counter", "Requests of machines by outcome.", outcomes.into());
    let switch = |is_on: bool| vec![(String::new(), u64::from(is_on))];
    family("token_available", "gauge", "Whether a token can be served.", switch(service.grant.is_ok()));
    family(
        "files_valid",
        "gauge",
        "Whether every file is in force as it stands.",
        switch(service.broken_files.is_empty()),
    );
    lines
}
