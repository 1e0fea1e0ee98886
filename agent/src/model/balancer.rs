//! Where the local balancer is, and which nodes use it.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::{BALANCER_PORT, Balancing, Distribution, Endpoint, NodeType, Record, Settings};

pub const UNIT: &str = "muster-balance.service";
/// Unless the record has another port.
pub const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, BALANCER_PORT);

pub fn endpoint() -> io::Result<Endpoint> {
    Record::default().balancer_endpoint()
}

impl Record {
    pub(crate) fn balancer_address(&self) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::LOCALHOST, self.balancer_port.unwrap_or(BALANCER_PORT))
    }

    pub(crate) fn balancer_endpoint(&self) -> io::Result<Endpoint> {
        self.balancer_address().to_string().parse().map_err(io::Error::other)
    }
}

/// `None` if the settings leave it as it is.
pub fn is_wanted(settings: &Settings, distribution: Distribution, node_type: NodeType) -> Option<bool> {
    match (distribution.quirks().balancing, node_type) {
        (Balancing::BuiltIn, _) | (_, NodeType::ControlPlane) => Some(false),
        (balancing, _) => {
            let is_implied = balancing == Balancing::ByDefault || settings.local_balancer_port.is_some();
            settings.local_balancer.or(is_implied.then_some(true))
        }
    }
}
