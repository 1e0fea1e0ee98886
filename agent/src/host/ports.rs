//! Whether a port is free.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::net::TcpSocket;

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
