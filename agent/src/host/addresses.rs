//! The host's addresses, and which of them the node uses.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::libc::{IFA_F_DADFAILED, IFA_F_DEPRECATED, IFA_F_TEMPORARY};
use nix::sys::socket::SockaddrStorage;

use super::Host;
use crate::model::{Family, NodeAddress, NodeIp};

/// Every address that another machine could reach, each interface's primary one first.
pub fn all() -> io::Result<Vec<NodeAddress>> {
    let usable = |entry: InterfaceAddress| {
        let ip = ip_of(entry.address?).filter(|ip| match ip {
            IpAddr::V4(ip) => !ip.is_link_local(),
            IpAddr::V6(ip) => !ip.is_unicast_link_local(),
        })?;
        // An IPv4 alias is listed as eth0:1.
        let interface = entry.interface_name.split(':').next()?.to_owned();
        (!ip.is_loopback()).then_some(NodeAddress { ip, interface })
    };
    Ok(getifaddrs()?.filter_map(usable).collect())
}

/// Those that are a /32 or a /128.
pub(crate) fn single() -> Vec<IpAddr> {
    let full_masks = [Ipv4Addr::BROADCAST.into(), Ipv6Addr::from_bits(u128::MAX).into()];
    let single = |entry: InterfaceAddress| {
        full_masks.contains(&ip_of(entry.netmask?)?).then_some(ip_of(entry.address?)?)
    };
    getifaddrs().into_iter().flatten().filter_map(single).collect()
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    address.as_sockaddr_in().map(|v4| v4.ip().into()).or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
}

/// The source address of the route to `peer`. No packet is sent.
pub fn source_for(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 443)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

/// What is known about the way to the control plane.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The source address of the route to it.
    pub source: Option<IpAddr>,
    /// Its addresses. One may be a VIP that this host holds just now.
    pub servers: Vec<IpAddr>,
    pub default_interface: Option<String>,
    /// The host's addresses that will not last, and so come last.
    pub passing: Vec<IpAddr>,
    /// Those that are a /32 or a /128, which come after others unless the route starts there.
    pub single: Vec<IpAddr>,
}

/// The node's address: the one asked for, else the route's source, and never the VIP.
pub fn choose(addresses: &[NodeAddress], wanted: Option<&NodeIp>, route: &Route) -> Option<NodeAddress> {
    choose_in(None, addresses, wanted, route)
}

/// The same among those of one family.
pub(crate) fn choose_in(
    family: Option<Family>,
    addresses: &[NodeAddress],
    wanted: Option<&NodeIp>,
    route: &Route,
) -> Option<NodeAddress> {
    let source = addresses.iter().find(|address| Some(address.ip) == route.source);
    let fits = |address: &&NodeAddress| match wanted.and_then(|wanted| wanted.parts().first()) {
        _ if family.is_some_and(|family| family != Family::of(address.ip)) => false,
        Some(NodeIp::Address(ip)) => address.ip == *ip,
        _ if route.servers.contains(&address.ip) => false,
        Some(wanted) if wanted.automatic().is_none() => wanted.fits(address),
        _ => {
            source.is_some_and(|source| source.interface == address.interface)
                || route.default_interface.as_ref() == Some(&address.interface)
        }
    };
    let ipv6 = route.source.is_some_and(|ip| ip.is_ipv6());
    let rank = |address: &&NodeAddress| {
        let elsewhere = source.is_none_or(|source| source.interface != address.interface);
        let (is_passing, is_single) =
            (route.passing.contains(&address.ip), route.single.contains(&address.ip));
        (is_passing, Some(*address) != source, address.ip.is_ipv6() != ipv6, elsewhere, is_single)
    };
    addresses.iter().filter(fits).min_by_key(rank).cloned()
}

impl Host {
    /// The IPv6 addresses that are temporary, deprecated, or taken by another host.
    pub(crate) fn passing_addresses(&self) -> Vec<IpAddr> {
        const FLAGS: u32 = IFA_F_TEMPORARY | IFA_F_DEPRECATED | IFA_F_DADFAILED;
        let passing = |line: &str| {
            let [address, _, _, _, flags, _] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                return None;
            };
            let ip = Ipv6Addr::from_bits(u128::from_str_radix(address, 16).ok()?);
            (u32::from_str_radix(flags, 16).ok()? & FLAGS != 0).then_some(ip.into())
        };
        self.read_value("/proc/net/if_inet6").unwrap_or_default().lines().filter_map(passing).collect()
    }

    /// The interface of the best default route, IPv4 before IPv6.
    pub fn default_route_interface(&self) -> Option<String> {
        let best = |path: &str| {
            let table = self.read_value(path)?;
            let routes = table.lines().filter_map(default_route);
            routes.filter(|(_, name)| !["lo", "*"].contains(name)).min().map(|(_, name)| name.to_owned())
        };
        best("/proc/net/route").or_else(|| best("/proc/net/ipv6_route"))
    }
}

/// The metric and interface in a line of either table, if its route is a default one.
fn default_route(line: &str) -> Option<(u32, &str)> {
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse().ok()?, name)),
        [_, "00", _, _, _, metric, .., name] => Some((u32::from_str_radix(metric, 16).ok()?, name)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    fn chosen(wanted: Option<NodeIp>, source: &str) -> Option<String> {
        let addresses = [
            ("192.0.2.5", "eth0"),
            ("fd00::5", "eth1"),
            ("10.0.0.100", "eth1"),
            ("10.0.0.5", "eth1"),
            ("10.0.0.6", "eth1"),
        ]
        .map(|(ip, name)| NodeAddress { ip: ip.parse().unwrap(), interface: name.into() });
        let route = Route {
            source: source.parse().ok(),
            servers: vec!["10.0.0.100".parse().unwrap()],
            default_interface: Some("eth0".into()),
            ..Route::default()
        };
        choose(&addresses, wanted.as_ref(), &route).map(|address| address.ip.to_string())
    }

    #[test]
    fn the_default_is_the_routes_source_and_never_the_vip() {
        assert_eq!(chosen(None, "10.0.0.6").unwrap(), "10.0.0.6");
        assert_eq!(chosen(None, "10.0.0.100").unwrap(), "10.0.0.5");
        assert_eq!(chosen(None, "127.0.0.1").unwrap(), "192.0.2.5");
    }

    #[test]
    fn a_wish_is_met_or_waited_for() {
        let subnet = |text: &str| Some(NodeIp::Subnet(text.parse().unwrap()));
        assert_eq!(chosen(subnet("10.0.0.0/24"), "192.0.2.5").unwrap(), "10.0.0.5");
        assert_eq!(chosen(Some(NodeIp::Interface("eth1".into())), "192.0.2.5").unwrap(), "10.0.0.5");
        assert_eq!(chosen(subnet("172.16.0.0/12"), "192.0.2.5"), None);
    }

    #[test]
    fn a_temporary_address_is_passed_over_though_the_route_starts_there() {
        let test = TestHost::new();
        test.put(
            "/proc/net/if_inet6",
            "fd000000000000000000000000000009 02 40 00 01     eth0\nfd000000000000000000000000000005 02 40 00 80     eth0\n",
        );
        let addresses = ["fd00::9", "fd00::5"]
            .map(|ip| NodeAddress { ip: ip.parse().unwrap(), interface: "eth0".into() });
        let route = Route {
            source: Some(addresses[0].ip),
            passing: test.host.passing_addresses(),
            ..Route::default()
        };
        assert_eq!(choose(&addresses, None, &route).as_ref(), addresses.last());
    }

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let test = TestHost::new();
        test.put(
            "/proc/net/route",
            "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
             wlan0\t00000000\t0100A8C0\t0003\t0\t0\t600\t00000000\t0\n\
             eth1\t0000000A\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\n\
             eth0\t00000000\t0100000A\t0003\t0\t0\t100\t00000000\t0\n",
        );
        assert_eq!(test.host.default_route_interface().unwrap(), "eth0");
    }
}
