//! A node's addresses, and how the settings choose them.

use std::net::IpAddr;

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    #[display("IPv4")]
    V4,
    #[display("IPv6")]
    V6,
}

impl Family {
    pub fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

/// An address of this host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeAddress {
    pub ip: IpAddr,
    pub interface: String,
}

/// How to choose the node's addresses.
#[derive(Clone, Debug, Display, PartialEq, Eq)]
pub enum NodeIp {
    Address(IpAddr),
    Subnet(IpNet),
    Interface(String),
    /// An address or a subnet of each family, the primary first.
    #[display("{},{}", _0[0], _0[1])]
    Pair(Box<[Self; 2]>),
    Automatic(Automatic),
}

/// The kubelet, or a cloud controller, chooses.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Automatic {
    #[display("none")]
    Any,
    #[display("0.0.0.0")]
    Ipv4First,
    #[display("::")]
    Ipv6First,
}

impl NodeIp {
    /// Both of a pair, or else this alone.
    pub(crate) fn parts(&self) -> &[Self] {
        if let Self::Pair(pair) = self { &**pair } else { std::slice::from_ref(self) }
    }

    pub(crate) fn family(&self) -> Option<Family> {
        match self {
            Self::Address(ip) => Some(Family::of(*ip)),
            Self::Subnet(subnet) => Some(Family::of(subnet.addr())),
            Self::Automatic(Automatic::Ipv4First) => Some(Family::V4),
            Self::Automatic(Automatic::Ipv6First) => Some(Family::V6),
            _ => None,
        }
    }

    pub(crate) fn automatic(&self) -> Option<Automatic> {
        if let Self::Automatic(how) = self { Some(*how) } else { None }
    }

    /// What it says about the address of one family.
    pub(crate) fn part_for(&self, family: Family) -> Option<&Self> {
        self.parts().iter().find(|part| part.family().is_none_or(|own| own == family))
    }

    pub(crate) fn names(&self, ip: IpAddr) -> bool {
        self.parts().contains(&Self::Address(ip))
    }

    pub(crate) fn fits(&self, address: &NodeAddress) -> bool {
        match self {
            Self::Address(ip) => *ip == address.ip,
            Self::Subnet(subnet) => subnet.contains(&address.ip),
            Self::Interface(name) => *name == address.interface,
            Self::Pair(pair) => pair.iter().any(|part| part.fits(address)),
            Self::Automatic(_) => true,
        }
    }

    /// Whether a node with these addresses has all that it asks for.
    pub(crate) fn is_met_by(&self, addresses: &[&NodeAddress]) -> bool {
        self.parts().iter().all(|part| addresses.iter().any(|address| part.fits(address)))
    }
}
