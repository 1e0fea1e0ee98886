//! What agents ask for.

use std::net::IpAddr;
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};

use super::admission::certificate;
use super::callers::{self, Admitted, Caller, Rejection};
use super::fleet::Report;
use super::http::{json, method_not_allowed, reply, text};
use super::inventory::Entry;
use super::settings::Admit;
use super::site::Refusal;
use super::tokens::Grant;
use super::{BootStage, Service, Shared, now, rollout, view};
use crate::config::{ForMachine, check_node_name};
use crate::model::{Distribution, Endpoint, RKE2_SUPERVISOR_PORT, SigningAnswer, SlotRequest};
use crate::net::server::{Response, with_header};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

const MAX_BODY_BYTES: usize = 64 << 10;
const RETRY_AFTER_SECONDS: &str = "5";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Config,
    Report,
    Rollout,
    Challenge,
    Certificate,
}

pub async fn respond<B: Body<Error: Into<BoxError>>>(
    shared: &Shared,
    peer: IpAddr,
    ask: Request<B>,
) -> Response {
    let (head, body) = ask.into_parts();
    let by_identity = shared.lock().site.settings.admit == Admit::Identity;
    let (route, method) = match head.uri.path() {
        "/healthz" => return view::health(&shared.lock()),
        "/v1/config" => (Route::Config, "GET"),
        "/v1/report" => (Route::Report, "POST"),
        "/v1/rollout" => (Route::Rollout, "POST"),
        "/v1/challenge" if by_identity => (Route::Challenge, "POST"),
        "/v1/certificate" if by_identity => (Route::Certificate, "POST"),
        _ => {
            return text(
                StatusCode::NOT_FOUND,
                "the paths are /v1/config, /v1/report, /v1/rollout and /healthz",
            );
        }
    };
    if head.method != method {
        return method_not_allowed(method);
    }
    answer(shared, route, peer, &head, body).await.unwrap_or_else(|rejection| *rejection)
}

async fn answer(
    shared: &Shared,
    route: Route,
    peer: IpAddr,
    head: &Parts,
    body: impl Body<Error: Into<BoxError>>,
) -> Result<Response, Rejection> {
    let caller = callers::check_rules(&mut shared.lock(), peer, head)?;
    let body = read_body(body, &caller).await?;
    if route == Route::Challenge {
        return Ok(challenge(&shared.lock(), &body));
    }
    let Admitted { caller, entry } = callers::admit(&mut shared.lock(), caller, head, &body)?;
    match (route, entry) {
        // A retired machine too, so that the view shows whether it has left.
        (Route::Report, entry) => Ok(take_report(&mut shared.lock(), caller, entry, &body)),
        (_, Some(entry)) if entry.retired.is_some() => {
            Ok(callers::dismiss(&mut shared.lock(), caller, &entry))
        }
        (Route::Config, entry) => Ok(config(&mut shared.lock(), head, caller, entry.as_ref())),
        (Route::Rollout, entry) => slot(shared, caller, entry, &body).await,
        _ => sign(shared, caller, &body).await,
    }
}

async fn read_body(body: impl Body<Error: Into<BoxError>>, caller: &Caller) -> Result<Bytes, Rejection> {
    let too_large = || {
        tracing::warn!("refused a request from {caller}: it is larger than 64 KiB");
        text(StatusCode::PAYLOAD_TOO_LARGE, "a report has at most 64 KiB")
    };
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large().into());
    }
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large().into()),
        Err(_) => Err(text(StatusCode::BAD_REQUEST, "the body is not whole").into()),
    }
}

/// Anybody may have one, and nothing is kept of it.
fn challenge(service: &Service, body: &[u8]) -> Response {
    let key = serde_json::from_slice(body).map_err(|_| "the request must hold a machine's public key");
    match key.and_then(|key| service.site.identity.challenger.challenge(&key, now())) {
        Ok(challenge) => json(StatusCode::OK, &challenge),
        Err(cause) => text(StatusCode::BAD_REQUEST, cause),
    }
}

fn take_report(service: &mut Service, mut caller: Caller, entry: Option<Entry>, body: &[u8]) -> Response {
    let Some(mut report) = Report::parse(body) else {
        let cause = "a report is version 1 of what `muster-agent status -o json` prints";
        tracing::warn!("refused a report from {caller}: {cause}");
        return text(StatusCode::BAD_REQUEST, cause);
    };
    caller.stated_node.clone_from(&report.node);
    if let Some(entry) = entry.as_ref().filter(|_| caller.bound_name.is_some()) {
        report.node = Some(entry.name.clone());
        report.role = service.site.settings.role_of(entry).map(str::to_owned).or(report.role);
    }
    let name = report.node.clone().or(entry.map(|entry| entry.name)).or(caller.stated.hostname.clone());
    let name = name.unwrap_or_else(|| caller.address.to_string());
    if let Some(event) = service.history.add(&name, &report, now()) {
        tracing::info!(
            node = name,
            "{name} at {} reports {}: {}",
            caller.address,
            event.reason,
            event.message
        );
    }
    if report.ready {
        service.boot.progress.heard(&caller.stated.macs, BootStage::Ready, Instant::now());
    }
    service.requests.reported += 1;
    service.fleet.reported(caller, report, Instant::now());
    text(StatusCode::OK, "ok")
}

async fn slot(
    shared: &Shared,
    caller: Caller,
    entry: Option<Entry>,
    body: &[u8],
) -> Result<Response, Rejection> {
    let is_sound = |request: &SlotRequest| {
        body.len() <= 1024
            && check_node_name(&request.node).is_ok()
            && request.revision.bytes().all(|byte| byte.is_ascii_alphanumeric())
    };
    let request = serde_json::from_slice(body).ok().filter(is_sound);
    let mut request = request
        .ok_or_else(|| text(StatusCode::BAD_REQUEST, "the request must name a node and a revision"))?;
    if let Some(entry) = entry.filter(|_| caller.bound_name.is_some()) {
        if request.node != entry.name {
            let message =
                format!("it is bound to the name {}, and asked for the turn of {}", entry.name, request.node);
            return Err(refuse_request(shared, caller, message));
        }
        request.role = shared.lock().site.settings.role_of(&entry).map(str::to_owned).or(request.role);
    }
    Ok(json(StatusCode::OK, &rollout::request(shared, &request).await))
}

async fn sign(shared: &Shared, caller: Caller, body: &[u8]) -> Result<Response, Rejection> {
    let grant = grant_for(&mut shared.lock(), &caller)?;
    let client = shared.lock().client.clone().filter(|_| grant.token.is_none());
    let Some((client, name)) = client.zip(caller.bound_name.clone()) else {
        return Ok(text(StatusCode::NOT_FOUND, "this cluster's nodes get their certificates with a token"));
    };
    let request =
        certificate::check(body, &name).map_err(|cause| refuse_request(shared, caller.clone(), cause))?;
    let object = request.object_name.clone();
    let answer = certificate::submit(shared, &client, &name, request).await;
    if matches!(answer, SigningAnswer::Issued { .. }) {
        tracing::info!(node = name, "gave {caller} a certificate for {name}, by the request {object}");
    }
    Ok(json(StatusCode::OK, &answer))
}

fn refuse_request(shared: &Shared, caller: Caller, message: String) -> Rejection {
    let next = "correct the binding or the machine's node-name; a node takes a new name only by a reset";
    callers::refuse(&mut shared.lock(), caller, &Refusal { reason: "RequestRefused", message, next })
}

fn grant_for(service: &mut Service, caller: &Caller) -> Result<std::sync::Arc<Grant>, Rejection> {
    service.grant.clone().map_err(|cause| {
        tracing::warn!("had no token for {caller}: {cause}");
        service.requests.unavailable += 1;
        service.fleet.fetched(caller.clone(), Err(&cause), Instant::now());
        with_header(view::health(service), "retry-after", RETRY_AFTER_SECONDS).into()
    })
}

fn config(service: &mut Service, head: &Parts, caller: Caller, entry: Option<&Entry>) -> Response {
    let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).filter(|host| !host.contains('/'));
    let Some(asked_at) = host.and_then(|host| format!("https://{host}").parse::<Endpoint>().ok()) else {
        return text(StatusCode::BAD_REQUEST, "the Host header must name this service");
    };
    let grant = match grant_for(service, &caller) {
        Ok(grant) => grant,
        Err(rejection) => return *rejection,
    };
    let defaults = [
        ("version", "1"),
        ("distribution", &grant.distribution.to_string()),
        ("server", &server(&grant, &asked_at).to_string()),
        ("ca", &grant.ca.to_pem()),
        ("report-url", &format!("{asked_at}/v1/report")),
        ("rollout-url", &format!("{asked_at}/v1/rollout")),
    ];
    let (settings, certificate_url) = (&service.site.settings, format!("{asked_at}/v1/certificate"));
    let mut overrides = match &grant.token {
        Some(token) => vec![("token", token.secret.expose())],
        None => vec![("certificate-url", certificate_url.as_str())],
    };
    overrides.extend(entry.map(|entry| ("node-name", entry.name.as_str())));
    overrides.extend(entry.and_then(|entry| Some(("role", entry.role.as_deref()?))));
    let machine = ForMachine {
        agent: caller.agent.as_ref(),
        labels: entry.map(|entry| &entry.labels),
        only_role: entry.filter(|_| caller.bound_name.is_some()).and_then(|entry| settings.role_of(entry)),
    };
    let document = settings.node.render_for(machine, &defaults, &overrides);
    let named = entry.map(|entry| format!(" as {}", entry.name)).unwrap_or_default();
    match &grant.token {
        Some(token) => tracing::info!("granted the token {} to {caller}{named}", token.id),
        None => tracing::info!("gave its settings to {caller}{named}"),
    }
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
