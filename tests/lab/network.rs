//! A network is a bridge in a namespace of its own, with no route out. Each is 10.77.0.0/24 and fd77::/64.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use crate::command::{CommandExt, command};

/// The address families of a host or a cluster. Scenarios name each address by its IPv4 form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    Ipv4,
    Ipv6,
    /// With IPv4 first.
    Dual,
}

impl Stack {
    /// Of these two, what the stack has, the primary first.
    pub fn pick<T>(self, ipv4: T, ipv6: T) -> Vec<T> {
        match self {
            Self::Ipv4 => vec![ipv4],
            Self::Ipv6 => vec![ipv6],
            Self::Dual => vec![ipv4, ipv6],
        }
    }

    pub fn addresses(self, address: Ipv4Addr) -> Vec<IpAddr> {
        self.pick(address.into(), Network::ipv6(address).into())
    }

    pub fn primary(self, address: Ipv4Addr) -> IpAddr {
        self.addresses(address)[0]
    }
}

#[derive(Clone)]
pub struct Network(Arc<Hub>);

struct Hub {
    namespace: String,
    addresses_given: AtomicUsize,
}

impl Network {
    /// The hosts' default route. It forwards nothing.
    pub const GATEWAY: Ipv4Addr = Self::address(1);
    /// The usual endpoint of a cluster. Up to .109 is kept for more, and from .200 for DHCP.
    pub const VIP: Ipv4Addr = Self::address(100);

    pub const fn address(last_octet: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, last_octet)
    }

    /// The IPv6 address that goes with this one.
    pub const fn ipv6(address: Ipv4Addr) -> Ipv6Addr {
        Ipv6Addr::new(0xfd77, 0, 0, 0, 0, 0, 0, address.octets()[3] as u16)
    }

    pub(crate) fn create(namespace: String) -> Result<Self> {
        command!("ip", "netns", "add", &namespace).run()?;
        let gateway = Self::GATEWAY;
        ip(&namespace, &format!("link add br0 up type bridge\naddr add {gateway}/24 dev br0"))?;
        Ok(Self(Arc::new(Hub { namespace, addresses_given: AtomicUsize::new(0) })))
    }

    /// An address that no host on this network has had.
    pub fn new_address(&self) -> Result<Ipv4Addr> {
        let index = self.0.addresses_given.fetch_add(1, Ordering::Relaxed);
        (11..100).chain(110..200).nth(index).map(Self::address).context("the network has no address left")
    }

    /// Whether the scenarios that are running, and one more, can still get their addresses.
    pub(crate) fn has_room(&self) -> bool {
        self.0.addresses_given.load(Ordering::Relaxed) < 150
    }

    /// Makes the namespace `name`, with an `eth0` on the bridge.
    pub(crate) fn plug(&self, name: &str, mac: &str, addresses: &[Ipv4Addr], stack: Stack) -> Result<()> {
        command!("ip", "netns", "add", name).run()?;
        let link =
            format!("link add {name} up master br0 type veth peer name eth0 address {mac} netns {name}");
        ip(&self.0.namespace, &link)?;
        // Announced, so that neighbours learn at once of an address that has moved to new hardware.
        command!("ip", "netns", "exec", name, "sysctl", "-qw")
            .args(["net.ipv4.ip_forward=1", "net.ipv4.conf.eth0.arp_notify=1"])
            .run()?;
        let add = |address: IpAddr| match address {
            IpAddr::V4(_) => format!("addr add {address}/24 dev eth0\n"),
            IpAddr::V6(_) => format!("addr add {address}/64 dev eth0 nodad\n"),
        };
        let mut script: String = addresses.iter().flat_map(|own| stack.addresses(*own)).map(add).collect();
        script += "link set lo up\nlink set eth0 up\n";
        for gateway in stack.addresses(Self::GATEWAY).into_iter().filter(|_| !addresses.is_empty()) {
            script += &format!("route add default via {gateway}\n");
        }
        ip(name, &script)
    }

    /// A command that runs beside the bridge.
    pub(crate) fn inside(&self, program: &str) -> std::process::Command {
        command!("ip", "netns", "exec", &self.0.namespace, program)
    }

    pub(crate) fn unplug(&self, name: &str) -> Result<()> {
        ip(&self.0.namespace, &format!("link del {name}"))?;
        command!("ip", "netns", "del", name).run().map(drop)
    }
}

fn ip(namespace: &str, script: &str) -> Result<()> {
    command!("ip", "-n", namespace, "-batch", "-").capture(script.as_bytes())?.exits(0).map(drop)
}
