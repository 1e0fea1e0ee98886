//! The sockets of network boot.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Instant;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrIn, setsockopt, sockopt};
use tokio::task::JoinSet;

use super::dhcp::{self, Ask};
use super::settings::Settings;
use super::{answer, http, tftp};
use crate::host::Host;
use crate::serve::Shared;

#[derive(Clone, PartialEq)]
pub struct Place {
    pub interface: String,
    /// Of HTTP.
    pub address: SocketAddrV4,
    pub answers_dhcp: bool,
}

impl Place {
    pub fn find(host: &Host, settings: &Settings) -> Result<Self, String> {
        let interface = settings.interface.clone().or_else(|| host.default_route_interface());
        let interface = interface.ok_or("boot: this host has no default route; set boot.interface")?;
        let addresses = host.system.addresses().unwrap_or_default();
        let primary = addresses.iter().find_map(|address| match address.ip {
            std::net::IpAddr::V4(ip) if address.interface == interface => Some(ip),
            _ => None,
        });
        let ip = primary.ok_or_else(|| {
            format!(
                "boot: {interface} has no IPv4 address; set boot.interface to one of {}",
                host.interfaces().join(", ")
            )
        })?;
        Ok(Self {
            interface,
            address: SocketAddrV4::new(ip, settings.port),
            answers_dhcp: settings.answers_dhcp,
        })
    }
}

/// They serve until the set is dropped.
pub fn start(place: &Place, shared: &Shared) -> Result<JoinSet<()>, String> {
    let failed = |port: u16, fix: &'static str| {
        move |error: io::Error| {
            let fix = if error.kind() == io::ErrorKind::PermissionDenied { "run it as root" } else { fix };
            format!("boot: cannot use port {port} on {}: {error}; {fix}", place.interface)
        }
    };
    let mut tasks = JoinSet::new();
    for port in [dhcp::SERVER_PORT, dhcp::PROXY_PORT].into_iter().filter(|_| place.answers_dhcp) {
        let socket = bind_on(&place.interface, port)
            .map_err(failed(port, "beside a DHCP server on this host, set `dhcp: off`"))?;
        tasks.spawn(answer_dhcp(socket, port, shared.clone()));
    }
    let socket = UdpSocket::bind((*place.address.ip(), tftp::PORT))
        .map_err(failed(tftp::PORT, "stop the other TFTP server"))?;
    let for_tftp = tftp::serve(socket, shared.clone());
    tasks.spawn(async {
        for_tftp.await.unwrap_or_else(|error| tracing::warn!("warning: TFTP starts anew: {error}"))
    });
    let listener = crate::serve::http::bind(place.address.into())
        .map_err(failed(place.address.port(), "set another boot.port"))?;
    tasks.spawn(http::serve(listener, shared.clone()));
    // A rack's transfers need more than the usual 1,024. Without them, some wait.
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
    Ok(tasks)
}

/// Never shared with a DHCP server, whose renewals might then come here.
fn bind_on(interface: &str, port: u16) -> io::Result<tokio::net::UdpSocket> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket::socket(AddressFamily::Inet, SockType::Datagram, flags, None)?;
    setsockopt(&socket, sockopt::BindToDevice, &interface.into())?;
    setsockopt(&socket, sockopt::Broadcast, &true)?;
    socket::bind(socket.as_raw_fd(), &SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port)))?;
    tokio::net::UdpSocket::from_std(socket.into())
}

async fn answer_dhcp(socket: tokio::net::UdpSocket, port: u16, shared: Shared) {
    let mut buffer = vec![0; 1500];
    while let Ok((length, SocketAddr::V4(sender))) = socket.recv_from(&mut buffer).await {
        let Some(ask) = Ask::parse(&buffer[..length], port) else { continue };
        let reply = answer::offer(&mut shared.lock(), &ask, Instant::now());
        if let Some(reply) = reply
            && let Err(error) = socket.send_to(&reply, ask.reply_to(sender)).await
        {
            tracing::warn!("warning: cannot answer {} at {}: {error}", ask.mac, ask.reply_to(sender));
        }
    }
}
