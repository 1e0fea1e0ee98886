//! Which of the host's addresses are the node's. A node keeps its own for as long as the host has them,
//! and its families for good.

use std::net::IpAddr;

use tokio::net::lookup_host;

use super::observe::Pass;
use crate::decide::{own_record, own_server, usable_addresses};
use crate::host::addresses::Route;
use crate::host::families::{Choice, Chooser, Needs};
use crate::model::{Cluster, Family, NodeAddress, NodeIp, NodeType, Record, Registration};
use crate::net::http::CONNECT_DEADLINE;

pub async fn of_member(pass: &Pass, registration: &Registration) -> Choice {
    let record = own_record(&pass.facts);
    if let Some((record, own)) = record.and_then(|record| Some((record, record.address?))) {
        let peers = if pass.facts.machine.holds(own) { Vec::new() } else { server_addresses(pass).await };
        return of_record(pass, record, &peers);
    }
    let reported = registration.node.iter().flat_map(|node| &node.internal_addresses);
    let mut reported = reported.filter_map(|ip| pass.facts.machine.address(*ip).cloned());
    let Some(first) = reported.next() else { return choose(pass, &server_addresses(pass).await) };
    let second = reported.find(|other| Family::of(other.ip) != Family::of(first.ip));
    let automatic = pass.loaded.node_ip.as_ref().and_then(NodeIp::automatic);
    Choice { first: Some(first), second, automatic, lacking: None }
}

async fn server_addresses(pass: &Pass) -> Vec<IpAddr> {
    let behind_balancer = own_record(&pass.facts).and_then(|record| record.balancer.first());
    let Some(server) = behind_balancer.or(own_server(&pass.facts)) else { return Vec::new() };
    let found = tokio::time::timeout(CONNECT_DEADLINE, lookup_host((server.host(), server.port()))).await;
    found.into_iter().flatten().flatten().map(|peer| peer.ip()).collect()
}

/// For a join or a repair, which keeps the addresses whatever `node-ip` has come to say.
pub fn in_cluster(pass: &Pass, cluster: &Cluster) -> Choice {
    match record_in(pass, cluster) {
        Some(record) => of_record(pass, record, &cluster.peers),
        None => choose(pass, &cluster.peers),
    }
}

/// The record, if Muster has given the node its addresses in this cluster before.
pub fn record_in<'a>(Pass { facts, .. }: &'a Pass, cluster: &Cluster) -> Option<&'a Record> {
    let record = own_record(facts).filter(|record| facts.state.present && record.address.is_some());
    record.filter(|record| record.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&cluster.ca)))
}

/// Each that the host has lost is replaced within its family, unless a lone one is named anew.
fn of_record(pass: &Pass, record: &Record, peers: &[IpAddr]) -> Choice {
    with_chooser(pass, peers, |chooser, wanted| {
        let is_named =
            matches!(wanted, Some(NodeIp::Address(_) | NodeIp::Subnet(_))) && record.second_address.is_none();
        let replace = |family| match is_named {
            true => chooser.one(None, wanted),
            false => chooser.one(Some(family), wanted.and_then(|wanted| wanted.part_for(family))),
        };
        let first = record
            .address
            .and_then(|ip| pass.facts.machine.address(ip).cloned().or_else(|| replace(Family::of(ip))));
        let second = record.second_address.zip(first.as_ref()).map(|(ip, first)| {
            let present = pass
                .facts
                .machine
                .address(ip)
                .cloned()
                .or_else(|| chooser.beside(first, Family::of(ip), wanted));
            present.unwrap_or_else(|| NodeAddress { ip, ..first.clone() })
        });
        let automatic = record.applied.as_ref().and_then(|applied| applied.environment.automatic_address);
        Choice { first, second, automatic, lacking: None }
    })
}

/// `peers` are the control plane's addresses, the one in use first.
pub fn choose(pass: &Pass, peers: &[IpAddr]) -> Choice {
    let needs = match pass.facts.node_type {
        _ if pass.facts.quirks().needs_every_family => Needs::Every,
        // An API server exits on an address of another family.
        NodeType::ControlPlane if pass.loaded.api_address.is_none() => Needs::Primary,
        _ => Needs::Any,
    };
    with_chooser(pass, peers, |chooser, wanted| chooser.all(wanted, &pass.layout.families, needs))
}

fn with_chooser(
    pass: &Pass,
    peers: &[IpAddr],
    choose: impl FnOnce(&Chooser<'_>, Option<&NodeIp>) -> Choice,
) -> Choice {
    let Pass { host, backend, loaded, facts, .. } = pass;
    let route = Route {
        source: peers.iter().find_map(|peer| host.system.source_for(*peer)),
        servers: peers.to_vec(),
        default_interface: host.default_route_interface(),
        passing: host.passing_addresses(),
        single: facts.machine.single_addresses.clone(),
    };
    let wanted = loaded.node_ip.clone().or_else(|| backend.default_node_ip(host, loaded));
    choose(&Chooser { addresses: &usable_addresses(loaded, facts), route: &route }, wanted.as_ref())
}
