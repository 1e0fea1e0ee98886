//! Takes the requests of an agent on a fake machine to the fake API servers. None reaches a socket.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use hyper::body::Frame;
use reqwest::{Body, Request, Response};
use serde_json::json;
use tokio::time::sleep;

use super::api::{Api, NODES};
use super::machine::Machine;
use crate::model::{CaBundle, Secret};
use crate::net::http::{CONNECT_DEADLINE, Failure};
use crate::net::tls::Peer;

tokio::task_local! {
    /// Set while an agent runs on a fake machine.
    pub static CALLER: Machine;
}

/// The servers by their URLs.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<BTreeMap<String, Api>>>);

impl Network {
    /// A new cluster, in place of any other at that URL.
    pub fn found(&self, url: &str) -> Api {
        self.add(Api::new(url))
    }

    pub fn add(&self, api: Api) -> Api {
        self.0.lock().unwrap().insert(api.url.clone(), api.clone()).inspect(Api::stop);
        api
    }

    pub fn connect(&self, url: &str, trusted: Option<&CaBundle>) -> Result<Api, Failure> {
        let api = self.0.lock().unwrap().get(url).cloned().filter(Api::is_up).ok_or_else(silence)?;
        trusted.is_none_or(|ca| ca.shares_a_key_with(&api.ca)).then_some(api).ok_or(Failure::OtherCa)
    }
}

#[derive(Clone, Debug)]
pub struct Connection {
    caller: Machine,
    trusted: Option<CaBundle>,
    identity: Option<Secret>,
    /// The CA of the server that last answered.
    shown: Arc<Mutex<Option<CaBundle>>>,
}

impl Connection {
    pub fn open(peer: Option<&Peer<'_>>, identity: Option<&Secret>) -> Option<Self> {
        let caller = CALLER.try_with(Machine::clone).ok()?;
        let trusted = peer.map(|peer| peer.ca.clone());
        Some(Self { caller, trusted, identity: identity.cloned(), shown: Arc::default() })
    }

    pub fn verify_answers(&self, ca: &CaBundle) -> Result<(), Failure> {
        let is_its = self.shown.lock().unwrap().iter().any(|shown| ca.shares_a_key_with(shown));
        is_its.then_some(()).ok_or(Failure::OtherCa)
    }

    /// It only builds requests.
    pub fn http(&self) -> reqwest::Client {
        static CLIENT: LazyLock<reqwest::Client> =
            LazyLock::new(|| crate::net::http::direct_client(crate::net::tls::unverified()).unwrap());
        CLIENT.clone()
    }

    pub async fn send(&self, request: Request) -> Result<Response, Failure> {
        let url = request.url();
        let target = &url[url::Position::BeforePath..];
        let answer = || {
            let api =
                self.caller.network.connect(&url[..url::Position::BeforePath], self.trusted.as_ref())?;
            *self.shown.lock().unwrap() = Some(api.ca.clone());
            api.state().requests.push(format!("{} {target}", request.method()));
            if let Some(rest) =
                api.state().busy_for.filter(|_| request.method() == "PATCH" && target.starts_with(NODES))
            {
                return Ok(http::Response::builder()
                    .status(429)
                    .header("retry-after", rest)
                    .body("")
                    .unwrap()
                    .into());
            }
            let token = request
                .headers()
                .get("authorization")
                .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
            let (status, object) = if !api.accepts(self.identity.as_ref(), token)
                && !target.ends_with("cluster-info")
            {
                (
                    if self.identity.is_none() && token.is_none() { 403 } else { 401 },
                    json!({ "message": "refused" }),
                )
            } else if target.contains("watch=true") {
                let frames = api
                    .watch(target)
                    .map(|event| Ok::<_, Infallible>(Frame::data(bytes::Bytes::from(format!("{event}\n")))));
                return Ok(http::Response::new(Body::wrap(http_body_util::StreamBody::new(frames))).into());
            } else {
                let body =
                    request.body().and_then(Body::as_bytes).map(|body| serde_json::from_slice(body).unwrap());
                api.request(request.method().as_str(), target, body.unwrap_or_default())
            };
            Ok(http::Response::builder().status(status).body(object.to_string()).unwrap().into())
        };
        let answer = self.caller.call_slowly(answer).await.unwrap_or_else(|_| Err(silence()));
        if matches!(answer, Err(Failure::Silent(_))) {
            sleep(if fastrand::bool() { CONNECT_DEADLINE } else { Duration::ZERO }).await;
        }
        answer
    }
}

fn silence() -> Failure {
    Failure::Silent("no answer in time".to_owned())
}
