//! `status-listen`: the status over plain HTTP, for a script that has neither SSH nor a kubeconfig.

use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use backon::Retryable;
use hyper::{Method, StatusCode, Uri};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::model::{Goal, Status};
use crate::net::backoff;
use crate::net::server::{self, Limits, Response, with_header};

const LIMITS: Limits =
    Limits { connections: 32, guaranteed_per_address: 32, time: Duration::from_secs(5), head_bytes: 8192 };

/// Serves until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn start(address: SocketAddr, status: watch::Receiver<Status>) -> Self {
        Self { address, _task: AbortOnDropHandle::new(tokio::spawn(serve(address, status))) }
    }
}

async fn serve(address: SocketAddr, status: watch::Receiver<Status>) {
    // At boot the address may not be there yet.
    let bind = (|| TcpListener::bind(address)).retry(backoff::every(Duration::from_millis(500)));
    let mut warned = false;
    let bind = bind.notify(|error, _| {
        if !std::mem::replace(&mut warned, true) {
            tracing::warn!("warning: status-listen cannot use {address} yet: {error}");
        }
    });
    let Ok(listener) = bind.await else { return };
    let respond = move |_, request: hyper::Request<_>| {
        ready(respond(request.method(), request.uri(), &status.borrow()))
    };
    server::serve(listener, LIMITS, || None, respond).await;
}

fn respond(method: &Method, uri: &Uri, status: &Status) -> Response {
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let unwanted: Vec<_> =
        query.filter(|(key, _)| key == "without-taint").map(|(_, taint)| taint.into_owned()).collect();
    let holds = |goal| status.reaches(goal) && status.taint_among(&unwanted).is_none();
    let reached = |goal| if holds(goal) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let code = match uri.path() {
        _ if ![Method::GET, Method::HEAD].contains(method) => StatusCode::METHOD_NOT_ALLOWED,
        "/metrics" => return crate::net::metrics::respond(&super::metrics::of(status)),
        "/" | "/status" => StatusCode::OK,
        "/registered" => reached(Goal::Registered),
        "/ready" => reached(Goal::Ready),
        "/schedulable" => reached(Goal::Schedulable),
        _ => StatusCode::NOT_FOUND,
    };
    let json = serde_json::to_string(status).unwrap_or_default() + "\n";
    let body = if code.is_client_error() { String::new() } else { json };
    with_header(server::response(code, "application/json", body), "allow", "GET, HEAD")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcome, Problem, Reason};

    #[test]
    fn each_route_answers_for_its_own_fact_and_nothing_can_be_written() {
        let status =
            Outcome { registered: true, ..Problem::new(Reason::WaitingForCni, "", "").into() }.into();
        let code = |method, path| respond(&method, &Uri::from_static(path), &status).status().as_u16();
        assert_eq!(
            ["/registered", "/ready", "/schedulable", "/", "/x"].map(|path| code(Method::GET, path)),
            [200, 503, 503, 200, 404]
        );
        assert_eq!(code(Method::POST, "/registered"), 405);
    }

    #[tokio::test]
    async fn it_waits_for_its_address_and_frees_it_when_dropped() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        use tokio::net::TcpStream;
        use tokio::time::{sleep, timeout};

        let occupant = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = occupant.local_addr().unwrap();
        let status = Outcome::from(Problem::new(Reason::WaitingForCni, "", "")).into();
        let listener = Listener::start(address, watch::channel(status).1);
        sleep(Duration::from_millis(50)).await;
        drop(occupant);

        let (often, deadline) = (backoff::every(Duration::from_millis(50)), Duration::from_secs(30));
        let mut stream =
            timeout(deadline, (|| TcpStream::connect(address)).retry(often)).await.unwrap().unwrap();
        stream.write_all(b"GET /ready HTTP/1.1\r\n\r\n").await.unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        for part in ["HTTP/1.1 503", "application/json", "no-store", "allow: GET, HEAD", "WaitingForCni"] {
            assert!(text.contains(part), "{text}");
        }

        drop(listener);
        timeout(deadline, (|| TcpListener::bind(address)).retry(often)).await.unwrap().unwrap();
    }
}
