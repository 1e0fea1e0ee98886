//! Whether the kubelet works, and when it may be started or stopped.

use std::time::Duration;

use super::act;
use super::readiness::is_registered;
use crate::model::{Credentials, Datastore, Facts, Kubelet, Lease, Plan, Registration, Step};

/// A kubelet that has lived this long has got past all that its settings can make it fail on.
pub const STEADY: Duration = Duration::from_secs(8);
/// A kubelet renews its Lease a moment before it sets up its cgroups, which can still end it.
const PAST_FIRST_RENEWAL: Duration = Duration::from_secs(1);
const LEASE_DURATION: Duration = Duration::from_secs(40);
/// What the Ready condition says until the kubelet has set them up.
const STILL_STARTING: &str = "may not have completed yet";
/// A kubelet that cannot register tries again every 7 s.
const TWO_TRIES: Duration = Duration::from_secs(15);
/// Somebody who stops a kubelet is often about to start it.
pub const LEFT_STOPPED: Duration = Duration::from_secs(60);

/// Whether the process that runs now has reported. A Node reads Ready for a minute after its kubelet died.
pub fn works(facts: &Facts, seen: &Registration) -> bool {
    let renewed = seen.lease.as_ref().and_then(Lease::renewed);
    let age = match (&facts.kubelet, facts.kubelet_process) {
        (Kubelet::Unknown(_), _) => {
            return renewed.is_some_and(|at| {
                at >= facts.kubelet_changed_at && facts.clock.abs_diff(at) < LEASE_DURATION
            });
        }
        (Kubelet::Running(_), Some(age)) => age,
        _ => return false,
    };
    let started = facts.clock.saturating_sub(age);
    let follows_another = renewed.is_some_and(|at| at < started && started - at < LEASE_DURATION);
    let renewed = renewed.filter(|at| *at >= started);
    // Its time is in whole seconds, so within the second of the start it may be the process before's.
    let posted = seen.node.as_ref().filter(|node| {
        node.heartbeat > started.as_secs() || (node.heartbeat == started.as_secs() && !follows_another)
    });
    if age >= STEADY || facts.kubelet_crashed {
        return age >= STEADY && (posted.is_some() || renewed.is_some());
    }
    posted.is_some_and(|node| !node.ready_message.contains(STILL_STARTING))
        || renewed.is_some_and(|at| facts.clock.saturating_sub(at) >= PAST_FIRST_RENEWAL)
}

/// Whether it reaches the cluster now, whatever has become of its files.
pub fn is_renewing(facts: &Facts, seen: &Registration) -> bool {
    let renewed = seen.lease.as_ref().and_then(Lease::renewed);
    // A new kubelet may post its Node ten seconds before its first renewal.
    let is_new = facts.kubelet_process.is_some_and(|age| age < LEASE_DURATION);
    works(facts, seen) && (is_new || renewed.is_some_and(|at| facts.clock.abs_diff(at) < LEASE_DURATION))
}

/// Either its Node is gone, or the watch on it lags. Only the first is a reason to restart it.
pub fn renews_unregistered(facts: &Facts, seen: &Registration) -> bool {
    facts.kubelet_process.is_some_and(|age| age >= STEADY)
        && is_renewing(facts, seen)
        && !seen.node.as_ref().is_some_and(|node| is_registered(facts, node))
}

/// Whether an outage may be all that has kept it from registering. A person does not wait to see.
pub fn may_have_been_cut_off(facts: &Facts) -> bool {
    !facts.request.by_hand && facts.accepted_for.is_some_and(|lasted| lasted < TWO_TRIES)
}

/// A restore of etcd can bring back a Node from before this kubelet. Its cache hides that from it, so it
/// renews its Lease and never posts.
pub fn overlooks_its_node(facts: &Facts, seen: &Registration) -> bool {
    let (Some(node), Some(age)) = (&seen.node, facts.kubelet_process) else { return false };
    facts.machine.boot_id.as_ref().is_some_and(|boot| *boot != node.boot_id)
        && node.heartbeat < facts.clock.saturating_sub(age).as_secs()
        && is_renewing(facts, seen)
}

/// Row 4. While its restarts back off, the later rows apply.
pub fn start(facts: &Facts) -> Option<Plan> {
    let startable = facts.state.credentials == Credentials::Usable && facts.kubelet == Kubelet::Stopped;
    (startable && may_restart(facts) && !is_left_stopped(facts))
        .then(|| act(vec![Step::StartKubelet]).in_row(4))
}

pub fn is_left_stopped(facts: &Facts) -> bool {
    !facts.request.by_hand && facts.kubelet_stopped_for.is_some_and(|lasted| lasted < LEFT_STOPPED)
}

pub fn may_restart(facts: &Facts) -> bool {
    facts.record.as_ref().is_none_or(|record| record.kubelet_restarts.wait(facts.now).is_none())
}

/// The only source of a stop. A kubelet that may be running etcd is left alone.
pub fn stop(facts: &Facts) -> Vec<Step> {
    let stop = facts.kubelet != Kubelet::Stopped && facts.datastore == Datastore::Absent;
    stop.then_some(Step::StopKubelet).into_iter().collect()
}
