//! The two listeners, and the limits on each connection.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{Shared, machines, view};

/// For the handshake, the one request and its answer together.
const TIME_PER_CONNECTION: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);
const LARGEST_HEAD: usize = 16 << 10;
/// Connections past the limit wait here, in the kernel.
const BACKLOG: u32 = 4096;
/// What an address may hold however busy the service is: a machine fetches and reports at once.
const SURE_CONNECTIONS: usize = 4;

pub type Answer = Response<String>;

#[derive(Clone, Copy)]
pub enum Audience {
    Machines,
    People,
}

impl Audience {
    /// Together they stay below the usual limit of 1,024 open files.
    fn most_connections(self) -> usize {
        match self {
            Self::Machines => 512,
            Self::People => 16,
        }
    }

    fn key(self) -> &'static str {
        match self {
            Self::Machines => "listen",
            Self::People => "view-listen",
        }
    }
}

/// Accepts connections until it is dropped.
pub struct Listener {
    address: SocketAddr,
    audience: Audience,
    task: JoinHandle<()>,
}

impl Listener {
    pub fn start(address: SocketAddr, audience: Audience, shared: &Shared) -> Result<Self, String> {
        let socket = bind(address).map_err(|error| {
            format!(
                "{}: cannot use {address}: {error}; stop what has the port, or choose another",
                audience.key()
            )
        })?;
        let task = tokio::spawn(accept(socket, audience.most_connections(), audience, shared.clone()));
        Ok(Self { address, audience, task })
    }

    /// Stays where it is if the new address cannot be had.
    pub fn move_to(&mut self, address: SocketAddr, shared: &Shared) -> Result<(), String> {
        if address != self.address {
            *self = Self::start(address, self.audience, shared)?;
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // A replica listens on the VIP while another host has it.
    setsockopt(&socket, sockopt::IpFreebind, &true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// An address gets no further connection once it holds more than are left for all others.
pub async fn accept(listener: TcpListener, most: usize, audience: Audience, shared: Shared) {
    let places = Arc::new(Semaphore::new(most));
    let mut open: Vec<(IpAddr, JoinHandle<()>)> = Vec::new();
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let peer = peer.ip().to_canonical();
        open.retain(|(_, task)| !task.is_finished());
        let held = open.iter().filter(|(address, _)| *address == peer).count();
        // People share one address, that of a tunnel or of loopback.
        if matches!(audience, Audience::Machines)
            && held >= SURE_CONNECTIONS
            && held > places.available_permits()
        {
            continue;
        }
        let connection = connect(stream, peer, audience, shared.clone());
        let task = tokio::spawn(async move {
            let _ = timeout(TIME_PER_CONNECTION, connection).await;
            drop(place);
        });
        open.push((peer, task));
    }
}

async fn connect(stream: TcpStream, peer: IpAddr, audience: Audience, shared: Shared) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream: Box<dyn Stream> = match audience {
        Audience::People => Box::new(stream),
        Audience::Machines => {
            let acceptor = TlsAcceptor::from(shared.lock().site.identity.tls.clone());
            Box::new(acceptor.accept(stream).await?)
        }
    };
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(match audience {
            Audience::Machines => machines::answer(&shared, peer, request).await,
            Audience::People => view::answer(&shared.lock(), &request.into_parts().0),
        })
    });
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(LARGEST_HEAD);
    builder.serve_connection(TokioIo::new(&mut stream), service).await.map_err(io::Error::other)?;
    // Closing on a body that was refused unread would reset the connection, and lose the answer.
    timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

/// Behind a box, so that the binary holds the HTTP server once for both listeners.
trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub fn reply(code: StatusCode, content_type: &'static str, body: String) -> Answer {
    let mut answer = Response::new(body);
    *answer.status_mut() = code;
    let headers =
        [(CONTENT_TYPE, content_type), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    answer.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    answer
}

pub fn text(code: StatusCode, line: &str) -> Answer {
    reply(code, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub fn with_header(mut answer: Answer, name: &'static str, value: &'static str) -> Answer {
    answer.headers_mut().insert(name, HeaderValue::from_static(value));
    answer
}

pub fn only(methods: &'static str) -> Answer {
    with_header(text(StatusCode::METHOD_NOT_ALLOWED, &format!("use {methods}")), "allow", methods)
}
