//! Which of the host's addresses is the node's. A node keeps its own for as long as the host has it.

use std::net::IpAddr;

use tokio::net::lookup_host;

use super::observe::Pass;
use crate::decide::{own_record, own_server, usable_addresses};
use crate::host::addresses::{self, Route};
use crate::model::{Cluster, NodeAddress, Registration};
use crate::net::http::CONNECT_DEADLINE;

pub async fn of_member(pass: &Pass, registration: &Registration) -> Option<NodeAddress> {
    let record = own_record(&pass.facts);
    let mut reported = registration.node.iter().flat_map(|node| &node.internal_addresses);
    let kept = match record.and_then(|record| record.address) {
        Some(recorded) => held(pass, recorded),
        None => reported.find_map(|ip| held(pass, *ip)),
    };
    if kept.is_some() {
        return kept;
    }
    let server = record.and_then(|record| record.balancer.first()).or(own_server(&pass.facts))?;
    let found = tokio::time::timeout(CONNECT_DEADLINE, lookup_host((server.host(), server.port()))).await;
    choose(pass, &found.into_iter().flatten().flatten().map(|peer| peer.ip()).collect::<Vec<_>>())
}

/// For a join or a repair, which keeps the address whatever `node-ip` has come to say.
pub fn in_cluster(pass: &Pass, cluster: &Cluster) -> Option<NodeAddress> {
    let record = own_record(&pass.facts).filter(|_| pass.facts.state.present);
    let record =
        record.filter(|record| record.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&cluster.ca)));
    record.and_then(|record| held(pass, record.address?)).or_else(|| choose(pass, &cluster.peers))
}

/// `peers` are the control plane's addresses, the one in use first.
pub fn choose(Pass { host, loaded, facts, .. }: &Pass, peers: &[IpAddr]) -> Option<NodeAddress> {
    let route = Route {
        source: peers.iter().find_map(|peer| host.system.source_for(*peer)),
        servers: peers.to_vec(),
        default_interface: host.default_route_interface(),
    };
    addresses::choose(&usable_addresses(loaded, facts), loaded.node_ip.as_ref(), &route)
}

pub fn held(pass: &Pass, ip: IpAddr) -> Option<NodeAddress> {
    pass.facts.machine.addresses.iter().find(|address| address.ip == ip).cloned()
}
