//! Whether a port is free here, or open elsewhere.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;

const PROBE_DEADLINE: Duration = Duration::from_millis(300);

pub async fn probe(host: &str, port: u16) -> (Vec<IpAddr>, bool) {
    let found: Vec<_> =
        timeout(PROBE_DEADLINE, lookup_host((host, port))).await.into_iter().flatten().flatten().collect();
    let is_open = matches!(timeout(PROBE_DEADLINE, TcpStream::connect(found.as_slice())).await, Ok(Ok(_)));
    (found.iter().map(|address| address.ip()).collect(), is_open)
}

/// Binds without listening, which keeps no server out. Reading `/proc/net/tcp` would walk every connection.
pub fn is_taken(port: u16) -> bool {
    let bind = |socket: io::Result<TcpSocket>, any: IpAddr| {
        let socket = socket?;
        socket.set_reuseaddr(true)?;
        socket.bind((any, port).into())
    };
    let v4 = bind(TcpSocket::new_v4(), Ipv4Addr::UNSPECIFIED.into());
    let v6 = bind(TcpSocket::new_v6(), Ipv6Addr::UNSPECIFIED.into());
    [v4, v6].into_iter().any(|bound| bound.is_err_and(|error| error.kind() == io::ErrorKind::AddrInUse))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_on_any_one_address_takes_the_port() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(is_taken(listener.local_addr().unwrap().port()));
        let idle = TcpSocket::new_v4().unwrap();
        idle.set_reuseaddr(true).unwrap();
        idle.bind(([127, 0, 0, 1], 0).into()).unwrap();
        assert!(!is_taken(idle.local_addr().unwrap().port()));
    }
}
