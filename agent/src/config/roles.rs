//! Which role a machine has.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::ops::Deref;

use ipnet::IpNet;
use itertools::Itertools;
use wildmatch::WildMatch;

use super::faults::Faults;
use super::machine::{self, Machine};
use super::tree::{Map, Node};
use super::{key, kubelet};
use crate::host::addresses::{self, Route};
use crate::model::{Introduction, NodeAddress, NodeIp};

pub const CONDITIONS: &[&str] = &["hostname", "mac", "serial", "uuid", "subnet"];

const MAX_LISTED: usize = 30;

pub enum Condition {
    Hostname(WildMatch),
    Mac(String),
    Serial(WildMatch),
    Uuid(String),
    Subnet(IpNet),
}

impl Condition {
    pub fn parse(kind: &str, text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let condition = match kind {
            "hostname" if text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.*?".contains(c)) => {
                Ok(Self::Hostname(WildMatch::new(&text)))
            }
            "hostname" => Err("a hostname, in which * stands for any text and ? for one character"),
            "serial" => Ok(Self::Serial(WildMatch::new(&text))),
            "mac" => machine::mac(&text).map(Self::Mac).ok_or("a MAC such as 52:54:00:12:34:56"),
            "uuid" => uuid(&text).map(Self::Uuid).ok_or("a UUID of 32 hex digits"),
            _ => (text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)))
                .map(Self::Subnet)
                .map_err(|_| "a subnet such as 10.0.1.0/24"),
        };
        condition.map_err(|form| format!("{} is not {form}", kubelet::quoted(&text)))
    }

    /// An error says why that cannot be told yet.
    fn holds(&self, facts: &Facts) -> Result<bool, &'static str> {
        Ok(match self {
            Self::Hostname(pattern) => {
                let name = facts.hostname.as_ref().ok_or("the host is still called localhost")?;
                pattern.matches(name) || name.split_once('.').is_some_and(|(short, _)| pattern.matches(short))
            }
            Self::Mac(mac) => facts.macs.contains(mac),
            Self::Serial(pattern) => facts.serial.as_ref().is_some_and(|serial| pattern.matches(serial)),
            Self::Uuid(wanted) => facts.uuid.as_ref() == Some(wanted),
            Self::Subnet(subnet) => {
                let fits = facts.addresses.iter().any(|address| subnet.contains(&address.ip));
                // Router advertisements often give an IPv6 address before DHCP gives an IPv4 one.
                let same_family = |address: &NodeAddress| address.ip.is_ipv4() == subnet.addr().is_ipv4();
                let is_settled = facts.has_node_ip.unwrap_or_else(|| facts.addresses.iter().any(same_family));
                if !fits && !is_settled {
                    return Err("the host's address has not come yet; node-ip says which to wait for");
                }
                fits
            }
        })
    }
}

/// Read once, since a site may have a role for each of thousands of machines.
struct Facts {
    hostname: Option<String>,
    macs: Vec<String>,
    serial: Option<String>,
    uuid: Option<String>,
    addresses: Vec<NodeAddress>,
    /// `None` if `node-ip` names nothing to wait for.
    has_node_ip: Option<bool>,
}

impl Facts {
    fn read(machine: &Machine, node_ip: Option<&NodeIp>) -> Self {
        let all = (machine.addresses)().unwrap_or_default();
        Self {
            hostname: machine.host.hostname(),
            macs: machine.macs(),
            serial: machine.host.serial().map(|serial| serial.to_lowercase()),
            uuid: machine.host.system_uuid().and_then(|own| uuid(&own)),
            has_node_ip: node_ip.filter(|wanted| wanted.automatic().is_none()).map(|wanted| {
                wanted
                    .parts()
                    .iter()
                    .all(|part| addresses::choose(&all, Some(part), &Route::default()).is_some())
            }),
            addresses: all,
        }
    }
}

fn uuid(text: &str) -> Option<String> {
    let digits = text.replace(['-', ' ', '{', '}'], "");
    (digits.len() == 32 && digits.chars().all(|c| c.is_ascii_hexdigit())).then_some(digits)
}

/// The role that `node` names. The error lists the known ones.
pub fn named(node: &Node, roles: &Map) -> Result<String, String> {
    let name = node.text().unwrap_or_default();
    if roles.contains_key(name) {
        return Ok(name.to_owned());
    }
    let known = || roles.keys().map(String::as_str);
    let listed = known().take(MAX_LISTED).chain((roles.len() > MAX_LISTED).then_some("...")).join(", ");
    let fix = match key::nearest(name, known()) {
        _ if roles.is_empty() => "no source defines roles".to_owned(),
        Some(near) => format!("did you mean {near}? The roles are {listed}"),
        None => format!("the roles are {listed}"),
    };
    Err(node.origin.fault("role", format!("there is no role {name}; {fix}")))
}

/// The first role whose `match` fits. One that cannot be judged yet is waited for, not passed over.
pub fn matching(roles: &Map, machine: &Machine, ip: Option<&NodeIp>, faults: &mut Faults) -> Option<String> {
    first_that_fits(roles, LazyCell::new(|| Facts::read(machine, ip)), faults)
}

/// The same for a machine of which only this is known.
pub fn matching_stated(roles: &Map, stated: &Introduction, address: Option<IpAddr>) -> Option<String> {
    let facts = || Facts {
        hostname: stated.hostname.clone(),
        macs: stated.macs.clone(),
        serial: stated.serial.as_ref().map(|serial| serial.to_lowercase()),
        uuid: None,
        addresses: Vec::from_iter(address.map(|ip| NodeAddress { ip, interface: String::new() })),
        has_node_ip: Some(true),
    };
    first_that_fits(roles, LazyCell::new(facts), &mut Faults::default())
}

fn first_that_fits(roles: &Map, facts: impl Deref<Target = Facts>, faults: &mut Faults) -> Option<String> {
    for (name, role) in roles {
        let Some(conditions) = role.get("match").and_then(Node::map) else { continue };
        let verdict = |(kind, choices): (&String, &Node)| {
            let parsed = choices.items().iter().filter_map(|item| Condition::parse(kind, item.text()?).ok());
            let verdicts: Vec<_> = parsed.map(|condition| condition.holds(&facts)).collect();
            if verdicts.contains(&Ok(true)) {
                return Ok(true);
            }
            let open = verdicts.into_iter().find(Result::is_err).unwrap_or(Ok(false));
            open.map_err(|why| {
                choices.origin.fault(kind, format!("cannot tell if the role {name} fits: {why}"))
            })
        };
        let verdicts: Vec<_> = conditions.iter().map(verdict).collect();
        if verdicts.contains(&Ok(false)) {
            continue;
        }
        let Some(awaited) = verdicts.into_iter().find_map(Result::err) else { return Some(name.clone()) };
        faults.awaited.push(awaited);
        break;
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn by_definition(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'*', rest @ ..], _) => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            ([p, ps @ ..], [t, ts @ ..]) => (p == t || *p == b'?') && by_definition(ps, ts),
            _ => pattern.is_empty() && text.is_empty(),
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn patterns_match_as_defined(pattern in "[ab*?]{0,6}", text in "[ab]{0,7}") {
            prop_assert_eq!(WildMatch::new(&pattern).matches(&text), by_definition(pattern.as_bytes(), text.as_bytes()));
        }
    }
}
