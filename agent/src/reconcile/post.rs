//! `report-url`: posts the status from a task of its own, so that no pass ever waits for it.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::config::pinned_tls;
use crate::model::{Covered, Denial, Introduction, ReportTarget, Session, Status, plain_text};
use crate::net::backoff::Backoff;
use crate::net::http::{self, Failure, Reply};

/// Between posts of a status that has not changed, in seconds.
const HEARTBEAT: std::ops::Range<u64> = 60..90;
/// Lets a burst of changes become one post.
const DEBOUNCE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_secs(2);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

/// Posts until it is dropped.
pub struct Poster {
    target: watch::Sender<ReportTarget>,
    _task: AbortOnDropHandle<()>,
}

impl Poster {
    pub fn start(target: &ReportTarget, status: watch::Receiver<Status>) -> Self {
        let (target, current) = watch::channel(target.clone());
        Self { target, _task: AbortOnDropHandle::new(tokio::spawn(keep_posting(current, status))) }
    }

    pub fn aim_at(&self, target: &ReportTarget) {
        self.target.send_replace(target.clone());
    }

    pub fn renew_proof(&self, session: &Session) {
        self.target.send_modify(|target| target.session = target.is_config_server.then(|| session.clone()));
    }
}

async fn keep_posting(targets: watch::Receiver<ReportTarget>, mut statuses: watch::Receiver<Status>) {
    let mut backoff = None;
    loop {
        let (target, status) = (targets.borrow().clone(), statuses.borrow().clone());
        let mut wait = Duration::from_secs(fastrand::u64(HEARTBEAT));
        match post(&target, &status).await {
            Ok(_) => backoff = None,
            Err(cause) => {
                let backoff = backoff.get_or_insert_with(|| {
                    let server = target.url.origin().ascii_serialization();
                    tracing::warn!("warning: the status could not be posted to {server}: {cause}");
                    Backoff::between(FIRST_RETRY, Duration::from_secs(HEARTBEAT.start))
                });
                wait = wait.min(backoff.next(None));
            }
        }
        let due = Instant::now() + wait;
        sleep(DEBOUNCE).await;
        let is_news = |new: &Status| {
            *new != Status { attempts: new.attempts, ..status.clone() } || targets.borrow().url != target.url
        };
        tokio::select! {
            () = sleep_until(due) => {}
            has_ended = async { statuses.wait_for(is_news).await.is_err() } => if has_ended { return },
        }
    }
}

/// The key goes only to a server that would be trusted with it as a config server.
pub async fn post(target: &ReportTarget, body: &impl serde::Serialize) -> Result<Reply, Failure> {
    let body = serde_json::to_vec(body).map_err(|error| Failure::Garbled(error.to_string()))?;
    let introduction = target.introduction.encode();
    let send = async |tls, with_key: bool| {
        let mut request = http::builder(tls).build()?.post(target.url.clone()).body(body.clone());
        request =
            request.header(CONTENT_TYPE, "application/json").header(Introduction::HEADER, &introduction);
        if let Some(session) = &target.session {
            let covered =
                Covered { path: target.url.path(), introduction: introduction.as_bytes(), body: &body };
            request = request.header(Session::HEADER, session.prove(covered));
        }
        if let Some(key) = target.key.as_ref().filter(|_| with_key) {
            request = request.bearer_auth(key.expose());
        }
        let reply = http::send(request, MAX_RESPONSE_BYTES).await?;
        match (reply.status, serde_json::from_slice(&reply.body)) {
            (200..300, _) => Ok(reply),
            (_, Ok(Denial::Refused { message })) => Err(Failure::Garbled(plain_text(&message))),
            (code, _) => Err(Failure::Garbled(format!("it answered {code}"))),
        }
    };
    if target.pins.is_empty() && target.ca.is_none() {
        return send(None, target.is_config_server).await;
    }
    let tls = pinned_tls(&target.pins, target.ca.as_ref(), Default::default()).map_err(Failure::Garbled)?;
    match send(Some(tls), true).await {
        Err(Failure::OtherCa) if !target.is_config_server => send(None, false).await,
        outcome => outcome,
    }
}
