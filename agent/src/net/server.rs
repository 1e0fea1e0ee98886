//! The HTTP server: one request a connection, within limits that no client can stretch.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::backoff;

const LINGER: Duration = Duration::from_secs(1);

pub type Response = hyper::Response<String>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// Further ones wait in the kernel's backlog.
    pub connections: usize,
    /// An address with this many connections gets another only while it holds no more than are left.
    pub guaranteed_per_address: usize,
    /// For the handshake, the request and the response together.
    pub time: Duration,
    pub head_bytes: usize,
}

/// Serves until it is dropped. `tls` is asked for each connection, and `None` means plain HTTP.
pub async fn serve<F: Future<Output = Response> + Send + 'static>(
    listener: TcpListener,
    limits: Limits,
    tls: impl Fn() -> Option<Arc<ServerConfig>>,
    respond: impl Fn(IpAddr, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
) {
    let converse = move |stream, peer| {
        let respond = respond.clone();
        exchange(stream, tls(), limits, move |request| respond(peer, request))
    };
    accept_within(listener, limits, converse).await;
}

/// Gives `converse` each connection that the limits allow.
pub(crate) async fn accept_within<F: Future<Output = io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    limits: Limits,
    converse: impl Fn(TcpStream, IpAddr) -> F,
) {
    let permits = Arc::new(Semaphore::new(limits.connections));
    let mut open: Vec<(IpAddr, JoinHandle<()>)> = Vec::new();
    while let Ok(permit) = permits.clone().acquire_owned().await
        && let Ok((stream, peer)) = accept(&listener).await
    {
        let peer = peer.ip().to_canonical();
        open.retain(|(_, task)| !task.is_finished());
        let held = open.iter().filter(|(address, _)| *address == peer).count();
        if held >= limits.guaranteed_per_address && held > permits.available_permits() {
            continue;
        }
        let connection = converse(stream, peer);
        let task = tokio::spawn(async move {
            let _ = timeout(limits.time, connection).await;
            drop(permit);
        });
        open.push((peer, task));
    }
}

/// Waits out any error, such as a lack of file descriptors.
pub async fn accept(listener: &TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    (|| listener.accept()).retry(backoff::every(Duration::from_millis(100))).await
}

async fn exchange<F: Future<Output = Response>>(
    stream: TcpStream,
    tls: Option<Arc<ServerConfig>>,
    limits: Limits,
    respond: impl Fn(Request<Incoming>) -> F,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream: Box<dyn Stream> = match tls {
        Some(tls) => Box::new(TlsAcceptor::from(tls).accept(stream).await?),
        None => Box::new(stream),
    };
    let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(respond(request).await) });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(limits.head_bytes);
    builder.serve_connection(TokioIo::new(&mut stream), service).await.map_err(io::Error::other)?;
    // Closing on a body that was refused unread would reset the connection, and lose the response.
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

/// Behind a box, so that HTTP and HTTPS share their machine code.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A response that no cache keeps.
pub fn response(code: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    with_header(with_header(response, "content-type", content_type), "cache-control", "no-store")
}

pub fn with_header(mut response: Response, name: &'static str, value: &'static str) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpSocket;
    use tokio::time::Instant;

    use super::*;

    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\n\r\n";
    const LIMITS: Limits = Limits {
        connections: 16,
        guaranteed_per_address: 4,
        time: Duration::from_secs(60),
        head_bytes: 8192,
    };

    /// It answers with the caller's address, and reads no body.
    async fn start(limits: Limits) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let respond = async |peer: IpAddr, _| response(StatusCode::OK, "text/plain", peer.to_string());
        tokio::spawn(serve(listener, limits, || None, respond));
        address
    }

    async fn connect(from: u8, to: SocketAddr) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, from], 0).into()).unwrap();
        socket.connect(to).await.unwrap()
    }

    /// Empty if the server has closed the connection.
    async fn ask(mut stream: TcpStream, request: &[u8]) -> String {
        let _ = stream.write_all(request).await;
        let mut text = Vec::new();
        let _ = timeout(Duration::from_secs(30), stream.read_to_end(&mut text)).await.unwrap();
        String::from_utf8(text).unwrap()
    }

    #[tokio::test]
    async fn one_address_cannot_take_every_connection() {
        let address = start(LIMITS).await;
        let mut idle = Vec::new();
        for _ in 0..20 {
            idle.push(connect(2, address).await);
        }
        assert!(ask(connect(3, address).await, REQUEST).await.ends_with("127.0.0.3"));
        let mut answered = 0;
        for stream in idle {
            answered += usize::from(!ask(stream, REQUEST).await.is_empty());
        }
        assert_eq!(answered, 8);
        assert!(ask(connect(2, address).await, REQUEST).await.ends_with("127.0.0.2"));
    }

    #[tokio::test]
    async fn a_connection_past_the_limit_waits_until_an_idle_one_is_closed() {
        let time = Duration::from_secs(1);
        let (address, began) = (start(Limits { connections: 1, time, ..LIMITS }).await, Instant::now());
        let idle = connect(1, address).await;
        assert!(ask(connect(1, address).await, REQUEST).await.starts_with("HTTP/1.1 200"));
        assert!(began.elapsed() >= time);
        assert_eq!(ask(idle, REQUEST).await, "");
    }

    #[tokio::test]
    async fn a_head_past_the_limit_is_refused() {
        let request = format!("GET / HTTP/1.1\r\nlong: {}", "x".repeat(LIMITS.head_bytes));
        let stream = connect(1, start(LIMITS).await).await;
        assert!(ask(stream, request.as_bytes()).await.starts_with("HTTP/1.1 431"));
    }
}
