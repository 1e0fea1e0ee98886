//! Where the local balancer is, and which nodes use it.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};

use super::{BALANCER_PORT, Balancing, Distribution, Endpoint, NodeType, Settings};

pub const UNIT: &str = "muster-balance.service";
pub const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, BALANCER_PORT);

pub fn endpoint() -> io::Result<Endpoint> {
    ADDRESS.to_string().parse().map_err(io::Error::other)
}

/// `None` if the settings leave it as it is.
pub fn is_wanted(settings: &Settings, distribution: Distribution, node_type: NodeType) -> Option<bool> {
    match (distribution.quirks().balancing, node_type) {
        (Balancing::BuiltIn, _) | (_, NodeType::ControlPlane) => Some(false),
        (balancing, _) => settings.local_balancer.or((balancing == Balancing::ByDefault).then_some(true)),
    }
}
