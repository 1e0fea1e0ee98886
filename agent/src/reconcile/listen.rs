//! `status-listen`: the status over plain HTTP, for a script that has neither SSH nor a kubeconfig.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::model::{Goal, Status};

const MOST_CONNECTIONS: usize = 32;
const TIME_PER_CONNECTION: Duration = Duration::from_secs(5);
const LARGEST_REQUEST: usize = 8192;

/// Serves until it is dropped.
pub struct Listener {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listener {
    pub fn start(address: SocketAddr, status: watch::Receiver<Status>) -> Self {
        Self { address, task: tokio::spawn(async move { serve(bind(address).await, status).await }) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// At boot the address may not be there yet.
async fn bind(address: SocketAddr) -> TcpListener {
    let mut warned = false;
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(_) if std::mem::replace(&mut warned, true) => {}
            Err(error) => tracing::warn!("warning: status-listen cannot use {address} yet: {error}"),
        }
        sleep(Duration::from_millis(500)).await;
    }
}

async fn serve(listener: TcpListener, status: watch::Receiver<Status>) {
    let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let status = status.clone();
        let service = hyper::service::service_fn(move |request: hyper::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.method(), request.uri(), &status.borrow())))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(LARGEST_REQUEST)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            let _ = timeout(TIME_PER_CONNECTION, connection).await;
            drop(place);
        });
    }
}

fn answer(method: &Method, uri: &Uri, status: &Status) -> Response<String> {
    let query = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let unwanted: Vec<_> =
        query.filter(|(key, _)| key == "without-taint").map(|(_, taint)| taint.into_owned()).collect();
    let reached = |goal| {
        if status.reaches(goal) && status.taint_among(&unwanted).is_none() {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        }
    };
    let code = match uri.path() {
        _ if ![Method::GET, Method::HEAD].contains(method) => StatusCode::METHOD_NOT_ALLOWED,
        "/" | "/status" => StatusCode::OK,
        "/registered" => reached(Goal::Registered),
        "/ready" => reached(Goal::Ready),
        "/schedulable" => reached(Goal::Schedulable),
        _ => StatusCode::NOT_FOUND,
    };
    let body = if code.is_client_error() {
        String::new()
    } else {
        serde_json::to_string(status).unwrap_or_default() + "\n"
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    let headers = [(CONTENT_TYPE, "application/json"), (CACHE_CONTROL, "no-store"), (ALLOW, "GET, HEAD")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Outcome, Problem, Reason};

    #[test]
    fn each_route_answers_for_its_own_fact_and_nothing_can_be_written() {
        let status =
            Outcome { registered: true, ..Problem::new(Reason::WaitingForCni, "", "").into() }.into();
        let code = |method, path| answer(&method, &Uri::from_static(path), &status).status().as_u16();
        assert_eq!(
            ["/registered", "/ready", "/schedulable", "/", "/x"].map(|path| code(Method::GET, path)),
            [200, 503, 503, 200, 404]
        );
        assert_eq!(code(Method::POST, "/registered"), 405);
    }
}
