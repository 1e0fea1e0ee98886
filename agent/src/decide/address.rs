//! The node's address changes only after a lasting loss, and changes back.

use std::net::IpAddr;
use std::time::Duration;

use super::kubelet::may_restart;
use super::ownership::record_of_state;
use crate::model::{Datastore, Facts, NodeAddress, Problem, Reason, Record, Settings, Step};

/// Longer than a link takes to come back, or a DHCP client to ask again.
const LASTING: Duration = Duration::from_secs(60);
const MOST_REMEMBERED: usize = 16;

/// The host's addresses that a joined node may move to. A floating one is another host's tomorrow.
pub fn usable_addresses(settings: &Settings, facts: &Facts) -> Vec<NodeAddress> {
    let is_floating = |ip| record_of_state(facts).is_some_and(|record| floats(settings, facts, record, ip));
    facts.machine.addresses.iter().filter(|address| !is_floating(address.ip)).cloned().collect()
}

fn floats(settings: &Settings, facts: &Facts, record: &Record, ip: IpAddr) -> bool {
    facts.machine.single_addresses.contains(&ip)
        && !settings.node_ip.as_ref().is_some_and(|wanted| wanted.names(ip))
        && record.floating_addresses.as_ref().is_none_or(|floating| floating.contains(&ip))
}

/// What the record should hold as `floating_addresses`.
pub fn floating(facts: &Facts, record: &Record) -> Option<Vec<IpAddr>> {
    let single = &facts.machine.single_addresses;
    let Some(own) = record.address.and_then(|ip| facts.machine.address(ip)) else {
        return record.floating_addresses.clone();
    };
    let mut floating = record.floating_addresses.clone().unwrap_or_default();
    for other in facts.machine.addresses.iter().filter(|other| other.interface == own.interface) {
        let is_new = other != own && Some(other.ip) != record.first_address && !floating.contains(&other.ip);
        if is_new && single.contains(&other.ip) && floating.len() < MOST_REMEMBERED {
            floating.push(other.ip);
        }
    }
    single.contains(&own.ip).then_some(floating)
}

/// The move to make now, if any.
pub fn change(settings: &Settings, facts: &Facts) -> Option<Step> {
    let may_move =
        settings.incomplete.is_none() && facts.datastore == Datastore::Absent && may_restart(facts);
    let record = record_of_state(facts).filter(|_| may_move)?;
    let is_wanted =
        |address: &&NodeAddress| settings.node_ip.as_ref().is_none_or(|wanted| wanted.fits(address));
    let first = record.first_address.and_then(|ip| facts.machine.address(ip));
    let is_lasting = lost(facts).is_some() && (facts.address_lost_for >= LASTING || facts.request.is_order());
    let usable = |address: &&NodeAddress| !floats(settings, facts, record, address.ip);
    let is_new = |address: &&NodeAddress| is_lasting && record.addresses().all(|own| own != address.ip);
    let another = facts.address.iter().chain(&facts.second_address).find(is_new);
    first.filter(is_wanted).into_iter().chain(another).find(usable).map(|new| Step::ChangeAddress(new.ip))
}

fn lost(facts: &Facts) -> Option<IpAddr> {
    record_of_state(facts)?.addresses().find(|address| !facts.machine.holds(*address))
}

pub fn loss(facts: &Facts) -> Option<Problem> {
    let message = format!("this host no longer has the node's address {}", lost(facts)?);
    let next =
        "put it back. After 60 s a worker moves to another, but to a /32 or a /128 only if node-ip names it";
    Some(Problem::new(Reason::AddressLost, message, next))
}
