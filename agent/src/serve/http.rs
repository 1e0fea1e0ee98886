//! The service's two listeners, and the responses that both give.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::StatusCode;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::task::AbortOnDropHandle;

use super::{Shared, machines, view};
use crate::net::server::{self, Limits, Response, with_header};

/// With the view's, the connections stay below the usual limit of 1,024 open files.
const MACHINE_LIMITS: Limits = Limits {
    connections: 512,
    guaranteed_per_address: 4,
    time: Duration::from_secs(10),
    head_bytes: 16 << 10,
};
/// People share one address, that of a tunnel or of loopback.
const VIEW_LIMITS: Limits = Limits { connections: 16, guaranteed_per_address: 16, ..MACHINE_LIMITS };
const BACKLOG: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Machines,
    View,
}

/// Accepts connections until it is dropped.
pub struct Listener {
    address: SocketAddr,
    api: Api,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn start(address: SocketAddr, api: Api, shared: &Shared) -> Result<Self, String> {
        let (key, limits) = match api {
            Api::Machines => ("listen", MACHINE_LIMITS),
            Api::View => ("view-listen", VIEW_LIMITS),
        };
        let socket = bind(address).map_err(|error| {
            format!("{key}: cannot use {address}: {error}; stop what has the port, or choose another")
        })?;
        let (for_tls, shared) = (shared.clone(), shared.clone());
        let tls = move || (api == Api::Machines).then(|| for_tls.lock().site.identity.tls.clone());
        let task = tokio::spawn(server::serve(socket, limits, tls, move |peer, request| {
            let shared = shared.clone();
            async move {
                match api {
                    Api::Machines => machines::respond(&shared, peer, request).await,
                    Api::View => view::respond(&shared.lock(), &request.into_parts().0),
                }
            }
        }));
        Ok(Self { address, api, _task: AbortOnDropHandle::new(task) })
    }

    /// Stays where it is if the new address cannot be had.
    pub fn move_to(&mut self, address: SocketAddr, shared: &Shared) -> Result<(), String> {
        if address != self.address {
            *self = Self::start(address, self.api, shared)?;
        }
        Ok(())
    }
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // A replica listens on the VIP while another host has it.
    setsockopt(&socket, sockopt::IpFreebind, &true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub fn reply(code: StatusCode, content_type: &'static str, body: String) -> Response {
    with_header(server::response(code, content_type, body), "x-content-type-options", "nosniff")
}

pub fn text(code: StatusCode, line: &str) -> Response {
    reply(code, "text/plain; charset=utf-8", format!("{line}\n"))
}

pub fn json(code: StatusCode, value: &impl serde::Serialize) -> Response {
    reply(code, "application/json", serde_json::to_string(value).unwrap_or_default())
}

pub fn method_not_allowed(allowed: &'static str) -> Response {
    with_header(text(StatusCode::METHOD_NOT_ALLOWED, &format!("use {allowed}")), "allow", allowed)
}
