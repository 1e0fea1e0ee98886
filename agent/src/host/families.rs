//! A node's address of each family that its cluster has.

use super::addresses::{Route, choose_in};
use crate::model::{Automatic, Family, NodeAddress, NodeIp};

/// What a node would be given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Choice {
    pub first: Option<NodeAddress>,
    pub second: Option<NodeAddress>,
    /// Set if the kubelet is told neither.
    pub automatic: Option<Automatic>,
    /// A family of the cluster in which the host has no address that fits.
    pub lacking: Option<Family>,
}

/// How far a node must follow its cluster's families.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    Any,
    Primary,
    Every,
}

pub(crate) struct Chooser<'a> {
    pub addresses: &'a [NodeAddress],
    pub route: &'a Route,
}

impl Chooser<'_> {
    pub fn one(&self, family: Option<Family>, wanted: Option<&NodeIp>) -> Option<NodeAddress> {
        choose_in(family, self.addresses, wanted, self.route)
    }

    /// As wanted, or else on the interface of the node's other address.
    pub fn beside(
        &self,
        other: &NodeAddress,
        family: Family,
        wanted: Option<&NodeIp>,
    ) -> Option<NodeAddress> {
        let interface = NodeIp::Interface(other.interface.clone());
        match wanted.and_then(|wanted| wanted.part_for(family)) {
            Some(wanted) => self.one(Some(family), Some(wanted)),
            None => self.one(Some(family), Some(&interface)).or_else(|| self.one(Some(family), None)),
        }
    }

    /// `families` has the primary one first, and is empty if they are not known. What the node cannot do
    /// without leaves it with no address.
    pub fn all(&self, wanted: Option<&NodeIp>, families: &[Family], needs: Needs) -> Choice {
        let mut found = match wanted {
            Some(wanted @ NodeIp::Automatic(how)) => {
                let family = wanted.family().or(families.first().copied());
                let first = self.one(family, None).or_else(|| self.one(None, None));
                return Choice { first, automatic: Some(*how), ..Choice::default() };
            }
            Some(NodeIp::Pair(pair)) => {
                pair.iter().map(|part| self.one(None, Some(part))).collect::<Option<_>>().unwrap_or_default()
            }
            Some(NodeIp::Address(_) | NodeIp::Subnet(_)) => Vec::from_iter(self.one(None, wanted)),
            _ => Vec::from_iter(
                families
                    .iter()
                    .find_map(|family| self.one(Some(*family), wanted))
                    .or_else(|| self.one(None, wanted)),
            ),
        };
        let Some(own) = found.first().cloned() else { return Choice::default() };
        let is_named = wanted.is_some_and(|wanted| !matches!(wanted, NodeIp::Interface(_)));
        let has =
            |found: &[NodeAddress], family: &Family| found.iter().any(|it| Family::of(it.ip) == *family);
        let other = families.iter().find(|family| !has(&found, family));
        if let Some(other) = other.filter(|_| families.len() > 1 && (!is_named || needs == Needs::Every)) {
            found.extend(self.beside(&own, *other, wanted));
        }
        if needs != Needs::Any {
            found.sort_by_key(|address| families.first() != Some(&Family::of(address.ip)));
        }
        let lacking = families.iter().find(|family| !has(&found, family)).copied();
        let is_needed =
            |family| needs == Needs::Every || (needs == Needs::Primary && families.first() == Some(&family));
        if lacking.is_some_and(is_needed) {
            return Choice { lacking, ..Choice::default() };
        }
        let mut found = found.into_iter();
        Choice {
            first: found.next(),
            second: found.next(),
            automatic: None,
            lacking: lacking.filter(|_| !is_named),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Family::{V4, V6};
    use super::*;

    /// On a host whose route to the server starts at 10.0.0.5, and whose eth2 has no IPv6.
    fn chosen(wanted: &str, families: &[Family], needs: Needs) -> String {
        let addresses = [
            ("10.0.0.5", "eth0"),
            ("fd01::5", "eth1"),
            ("fd00::5", "eth0"),
            ("10.1.0.5", "eth1"),
            ("10.2.0.5", "eth2"),
        ]
        .map(|(ip, name)| NodeAddress { ip: ip.parse().unwrap(), interface: name.into() });
        let route = Route { source: Some(addresses[0].ip), ..Route::default() };
        let wanted = (!wanted.is_empty()).then(|| crate::config::parse_node_ip(wanted).unwrap());
        let choice = Chooser { addresses: &addresses, route: &route }.all(wanted.as_ref(), families, needs);
        let found = choice.first.iter().chain(&choice.second).map(|address| address.ip.to_string());
        found.chain(choice.lacking.map(|family| format!("no {family}"))).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_clusters_families_decide_where_the_settings_name_none() {
        for (wanted, families, expected) in [
            ("", &[][..], "10.0.0.5"),
            ("", &[V6], "fd00::5"),
            ("", &[V6, V4], "fd00::5 10.0.0.5"),
            ("eth1", &[V4, V6], "10.1.0.5 fd01::5"),
            ("eth2", &[V6, V4], "10.2.0.5 no IPv6"),
            ("10.1.0.0/16", &[V4, V6], "10.1.0.5"),
            ("fd01::/64,10.0.0.5", &[V4, V6], "fd01::5 10.0.0.5"),
            ("10.0.0.5,fd09::/64", &[V4, V6], ""),
            ("::", &[V4], "fd00::5"),
        ] {
            assert_eq!(chosen(wanted, families, Needs::Any), expected, "{wanted}");
        }
    }

    #[test]
    fn what_a_node_cannot_do_without_is_completed_or_waited_for() {
        for (wanted, families, needs, expected) in [
            ("fd01::5", &[V4, V6][..], Needs::Every, "10.1.0.5 fd01::5"),
            ("eth2", &[V4, V6], Needs::Every, "no IPv6"),
            ("10.0.0.5", &[V6], Needs::Every, "no IPv6"),
            ("eth2", &[V4, V6], Needs::Primary, "10.2.0.5 no IPv6"),
            ("fd01::5", &[V4, V6], Needs::Primary, "no IPv4"),
            ("fd01::5,10.0.0.5", &[V4, V6], Needs::Primary, "10.0.0.5 fd01::5"),
        ] {
            assert_eq!(chosen(wanted, families, needs), expected, "{wanted}");
        }
    }
}
