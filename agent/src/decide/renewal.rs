//! For a unit that logs in at each start, and only then: its certificates, and the CA hash in its token.

use std::time::Duration;

use super::ownership::record_of_state;
use super::upkeep::is_time_to_ask_cluster;
use crate::model::{Facts, NodeType, Outcome, Record, Settings, Step, timestamp};

const HOUR: u64 = 3600;
/// A start renews a server's certificates only this near their end, in releases before May 2025.
const RENEWABLE: u64 = 90 * 24 * HOUR;
/// Shorter than the time for which a restart is remembered, and longer than the rest between passes.
const WINDOW: u64 = 600;
/// A unit that is younger has just had its chance.
const SINCE_START: Duration = Duration::from_secs(24 * HOUR);

/// Whether it is worth the requests to see if the cluster's CA was rotated.
pub fn may_be_rotated(settings: &Settings, facts: &Facts) -> bool {
    let is_due = |record: &Record| {
        record.has_worked() && (is_time_to_ask_cluster(facts, record) || facts.kubelet_crashed)
    };
    facts.state.token_hash.is_some()
        && settings.incomplete.is_none()
        && record_of_state(facts).is_some_and(is_due)
}

/// The next start would fail for ever on the old hash. One that works with today's CA is right as it is.
pub fn repin(facts: &Facts, outcome: &Outcome) -> Option<Step> {
    let (own, cluster) = (facts.state.ca.as_ref()?, facts.found_cluster()?);
    let is_in_doubt = own.shares_a_key_with(&cluster.ca) && (*own != cluster.ca || !outcome.kubelet_works);
    (is_in_doubt && *facts.state.token_hash.as_ref()? != cluster.token_hash()?).then_some(Step::RepinToken)
}

fn end_if_near(facts: &Facts) -> Option<u64> {
    facts.state.renewal_due_by.filter(|end| end.saturating_sub(facts.now) < RENEWABLE)
}

pub fn restart(settings: &Settings, facts: &Facts, outcome: &Outcome) -> Option<Step> {
    let is_wanted = settings.renew_certificates && settings.incomplete.is_none() && outcome.kubelet_works;
    let record = end_if_near(facts).and(record_of_state(facts)).filter(|_| is_wanted)?;
    let is_time =
        facts.request.is_order() || (facts.kubelet_process? >= SINCE_START && is_own_window(facts, record));
    let is_undisturbed = record.change.is_none() && record.kubelet_restarts.recent(facts.now) == 0;
    (is_time && is_undisturbed).then_some(Step::RenewCertificates)
}

/// Servers take whole hours in turn, by their addresses. Every other node has a time of day, by its name.
fn is_own_window(facts: &Facts, record: &Record) -> bool {
    let mut servers: Vec<_> = record.control_planes.iter().filter_map(|server| server.ip()).collect();
    servers.sort();
    let rank = servers
        .iter()
        .position(|ip| facts.machine.holds(*ip))
        .filter(|_| facts.node_type == NodeType::ControlPlane);
    let seed = record
        .name
        .iter()
        .flat_map(|name| name.bytes())
        .fold(0u64, |seed, byte| seed.wrapping_mul(257).wrapping_add(byte.into()));
    let (start, period) = match rank {
        Some(rank) => (rank as u64 * HOUR, servers.len() as u64 * HOUR),
        None => (fastrand::Rng::with_seed(seed).u64(..24 * HOUR), 24 * HOUR),
    };
    (facts.now + period - start) % period < WINDOW
}

/// For a person, where the agent may not act.
pub fn advice(settings: &Settings, facts: &Facts) -> Option<String> {
    let end = timestamp(end_if_near(facts).filter(|_| !settings.renew_certificates)?);
    Some(format!(
        "its certificates end at {end}, and only a start renews them: restart its unit, or set `renew-certificates: true`"
    ))
}
