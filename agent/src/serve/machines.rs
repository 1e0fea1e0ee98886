//! What agents ask for: `/v1/config`, `/v1/report` and `/v1/rollout`.

use std::net::IpAddr;
use std::time::Instant;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};

use super::fleet::{Caller, Report};
use super::http::{method_not_allowed, reply, text};
use super::inventory::Entry;
use super::tokens::Grant;
use super::{Service, Shared, rollout, view};
use crate::config::check_node_name;
use crate::model::{Distribution, Endpoint, Introduction, SlotRequest};
use crate::net::server::{Response, with_header};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_REPORT_BYTES: usize = 64 << 10;
const RETRY_AFTER_SECONDS: &str = "5";
const RKE2_SUPERVISOR_PORT: u16 = 9345;

pub async fn respond<B: Body<Error: Into<BoxError>>>(
    shared: &Shared,
    peer: IpAddr,
    ask: Request<B>,
) -> Response {
    let (head, body) = ask.into_parts();
    match (head.uri.path(), &head.method) {
        ("/healthz", _) => return view::health(&shared.lock()),
        ("/v1/config", &Method::GET) | ("/v1/report" | "/v1/rollout", &Method::POST) => {}
        ("/v1/config", _) => return method_not_allowed("GET"),
        ("/v1/report" | "/v1/rollout", _) => return method_not_allowed("POST"),
        _ => {
            return text(
                StatusCode::NOT_FOUND,
                "the paths are /v1/config, /v1/report, /v1/rollout and /healthz",
            );
        }
    }
    let caller = Caller { agent: agent_version(&head), ..Caller::new(peer, introduction(&head)) };
    let admitted = admit(&mut shared.lock(), &head, &caller);
    match admitted {
        // One answer for every cause, so that a stranger learns nothing. The fleet view has the cause.
        None => text(StatusCode::FORBIDDEN, "this machine is not admitted; see `muster-agent fleet`"),
        Some(entry) if head.method == Method::GET => {
            config(&mut shared.lock(), &head, caller, entry.as_ref())
        }
        Some(_) if head.uri.path() == "/v1/rollout" => match read_slot_request(body).await {
            Some(request) => reply(
                StatusCode::OK,
                "application/json",
                serde_json::json!(rollout::request(shared, &request).await).to_string(),
            ),
            None => text(StatusCode::BAD_REQUEST, "the request must name a node and a revision"),
        },
        Some(entry) => match read_report(body).await {
            Ok(report) => {
                take_report(&mut shared.lock(), caller, entry, report);
                text(StatusCode::OK, "ok")
            }
            Err((code, cause)) => {
                tracing::warn!("refused a report from {caller}: {cause}");
                text(code, cause)
            }
        },
    }
}

fn take_report(service: &mut Service, caller: Caller, entry: Option<Entry>, report: Report) {
    let name = report.node.clone().or(entry.map(|entry| entry.name)).or(caller.stated.hostname.clone());
    let name = name.unwrap_or_else(|| caller.address.to_string());
    if let Some(event) = service.history.add(&name, &report, super::now()) {
        tracing::info!(
            node = name,
            "{name} at {} reports {}: {}",
            caller.address,
            event.reason,
            event.message
        );
    }
    service.requests.reported += 1;
    service.fleet.reported(caller, report, Instant::now());
}

/// Every release has named itself so.
fn agent_version(head: &Parts) -> Option<semver::Version> {
    let version = head.headers.get(USER_AGENT)?.to_str().ok()?.strip_prefix("muster-agent/")?;
    version.parse().ok().filter(|_| version.len() <= 64)
}

async fn read_slot_request(body: impl Body<Error: Into<BoxError>>) -> Option<SlotRequest> {
    let request: SlotRequest =
        serde_json::from_slice(&Limited::new(body, 1024).collect().await.ok()?.to_bytes()).ok()?;
    let is_sound = check_node_name(&request.node).is_ok()
        && request.revision.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_sound.then_some(request)
}

/// The query comes first, so that a `config-url` or a person with curl can state a machine.
fn introduction(head: &Parts) -> Introduction {
    let header = head.headers.get(Introduction::HEADER).map_or(&[][..], HeaderValue::as_bytes);
    Introduction::decode(&[head.uri.query().unwrap_or_default().as_bytes(), header].join(&b'&'))
}

/// The machine's row, if any, once it is admitted.
fn admit(service: &mut Service, head: &Parts, caller: &Caller) -> Option<Option<Entry>> {
    let sent = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let key =
        sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim());
    match service.site.admit(caller.address, key.as_bytes(), &caller.stated) {
        Ok(entry) => Some(entry.cloned()),
        Err(refusal) => {
            tracing::warn!("refused {caller}: {}: {}", refusal.reason, refusal.message);
            service.requests.refused += 1;
            service.fleet.refused(caller.clone(), &refusal, Instant::now());
            None
        }
    }
}

fn config(service: &mut Service, head: &Parts, caller: Caller, entry: Option<&Entry>) -> Response {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).filter(|host| !host.contains('/'));
    let Some(asked_at) = host.and_then(|host| format!("https://{host}").parse::<Endpoint>().ok()) else {
        return text(StatusCode::BAD_REQUEST, "the Host header must name this service");
    };
    let grant = match &service.grant {
        Ok(grant) => grant.clone(),
        Err(cause) => {
            tracing::warn!("had no token for {caller}: {cause}");
            service.requests.unavailable += 1;
            service.fleet.fetched(caller, Err(cause), Instant::now());
            let response = text(StatusCode::SERVICE_UNAVAILABLE, "no token can be served now");
            return with_header(response, "retry-after", RETRY_AFTER_SECONDS);
        }
    };
    let defaults = [
        ("version", "1"),
        ("distribution", &grant.distribution.to_string()),
        ("server", &server(&grant, &asked_at).to_string()),
        ("ca", &grant.ca.to_pem()),
        ("report-url", &format!("{asked_at}/v1/report")),
        ("rollout-url", &format!("{asked_at}/v1/rollout")),
    ];
    let mut overrides = vec![("token", grant.token.expose())];
    overrides.extend(entry.map(|entry| ("node-name", entry.name.as_str())));
    overrides.extend(entry.and_then(|entry| Some(("role", entry.role.as_deref()?))));
    let document = service.site.settings.node.render_for(caller.agent.as_ref(), &defaults, &overrides);
    let named = entry.map(|entry| format!(" as {}", entry.name)).unwrap_or_default();
    tracing::info!("granted the token {} to {caller}{named}", grant.token_id);
    service.requests.granted += 1;
    service.fleet.fetched(caller, Ok(()), Instant::now());
    reply(StatusCode::OK, "application/json", document)
}

/// A kubeconfig that says 127.0.0.1 means this host, by whatever name the machine reached it.
fn server(grant: &Grant, asked_at: &Endpoint) -> Endpoint {
    let port =
        if grant.distribution == Distribution::Rke2 { RKE2_SUPERVISOR_PORT } else { grant.server.port() };
    if grant.server.is_local_only() { asked_at } else { &grant.server }.with_port(port)
}

async fn read_report(body: impl Body<Error: Into<BoxError>>) -> Result<Report, (StatusCode, &'static str)> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "a report has at most 64 KiB");
    let garbled =
        (StatusCode::BAD_REQUEST, "a report is version 1 of what `muster-agent status -o json` prints");
    if body.size_hint().lower() > MAX_REPORT_BYTES as u64 {
        return Err(too_large);
    }
    let whole = Limited::new(body, MAX_REPORT_BYTES).collect().await;
    let whole = whole.map_err(|error| if error.is::<LengthLimitError>() { too_large } else { garbled })?;
    Report::parse(&whole.to_bytes()).ok_or(garbled)
}
