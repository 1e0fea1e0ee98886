//! Whether the kubelet should go through the local balancer.

use super::kubelet::may_restart;
use super::ownership::record_of_state;
use super::role;
use crate::model::{BALANCER_PORT, Endpoint, Facts, Settings, Step, balancer};

/// The endpoint in use, then the settings' others; never the balancer's own address.
pub fn balancer_endpoints(settings: &Settings, in_use: &Endpoint) -> Vec<Endpoint> {
    let all = std::iter::once(in_use).chain(settings.servers.iter().filter(|server| *server != in_use));
    let own_port = settings.local_balancer_port.unwrap_or(BALANCER_PORT);
    all.filter(|server| !(server.is_local_only() && server.port() == own_port)).cloned().collect()
}

/// The step that turns the balancer on or off on a working node, if it is not as wanted.
pub fn switch(settings: &Settings, facts: &Facts) -> Option<Step> {
    let (record, server) = (record_of_state(facts)?, facts.state.server.as_ref()?);
    let may_switch = (role::is_known(settings, facts) || is_explicit(settings, facts)) && may_restart(facts);
    let wanted = balancer::is_wanted(settings, facts.distribution, facts.node_type).filter(|_| may_switch)?;
    match (wanted, record.balancer.first()) {
        // Ours, or one that the site runs itself.
        (true, _) if server.is_local_only() => None,
        (true, _) => Some(Step::UseBalancer(balancer_endpoints(settings, server))),
        (false, first) => first.cloned().map(Step::ChangeServer),
    }
}

/// The setting may stand alone in the config of a joined node.
fn is_explicit(settings: &Settings, facts: &Facts) -> bool {
    (settings.local_balancer.is_some() || settings.local_balancer_port.is_some())
        && settings.incomplete.is_none()
        && role::loss(settings, facts).is_none()
}
