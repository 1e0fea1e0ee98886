//! Learns what a cluster expects of a new node, and chooses the node's addresses by that.

use super::address;
use super::locate::token;
use super::memory::Memory;
use super::observe::Pass;
use crate::distro::{Applicant, Layout};
use crate::model::{Cluster, Result, balancer};

/// It asks with the token, or else with the new certificate. A node that is only repaired stays as it is, so for that nothing is asked.
pub async fn learn(pass: &mut Pass, cluster: &Cluster, name: &str, memory: &mut Memory) -> Result {
    let is_known = memory.layout.as_ref().is_some_and(|(ca, _)| *ca == cluster.ca);
    let is_wanted = !is_known && address::record_in(pass, cluster).is_none();
    let Some(address) = pass.facts.address.as_ref().filter(|_| is_wanted) else { return Ok(()) };
    let Pass { host, settings, backend, .. } = &*pass;
    let applicant = Applicant { host, settings, cluster, name, address: address.ip };
    let certificate = memory.application.as_ref().and_then(|application| application.identity.as_ref());
    let credential = token(&pass.loaded).or_else(|problem| certificate.ok_or(problem))?;
    let mut layout = backend.layout(applicant, credential).await?;
    if layout.balancer_port.is_some() && host.unit(balancer::UNIT).await?.load_state() != "loaded" {
        tracing::warn!(
            "warning: kube-proxy needs a balancer on this node, and {} is not installed",
            balancer::UNIT
        );
        layout.balancer_port = None;
    }
    memory.layout = Some((cluster.ca.clone(), layout));
    follow(pass, cluster, memory);
    Ok(())
}

/// With what has been learnt of this cluster so far.
pub fn follow(pass: &mut Pass, cluster: &Cluster, memory: &Memory) {
    let known = memory.layout.as_ref().filter(|(ca, _)| *ca == cluster.ca);
    pass.layout = known.map_or_else(Layout::default, |(_, layout)| layout.clone());
    pass.set_addresses(address::in_cluster(pass, cluster));
}
