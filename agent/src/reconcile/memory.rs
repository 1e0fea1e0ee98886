//! What one pass hands to the next. None of it outlives the process, and all waits start anew then.

use std::net::IpAddr;
use std::time::Duration;

use tokio::time::Instant;

use super::drift;
use super::locate::Search;
use super::observe::Pass;
use crate::decide::{STEADY, is_role_known, own_record};
use crate::distro::Layout;
use crate::host::runtime::Runtime;
use crate::kube::{CertificateRequest, NodeWatch};
use crate::model::{
    Access, CaBundle, Cluster, Endpoint, Facts, Inputs, Kubelet, Lease, NameFacts, Node, Outcome, Reason,
    Registration, RepairBackoff, Secret,
};
use crate::net::backoff::Backoff;

/// Polls further apart than this may have missed something.
const LONGEST_GAP: Duration = Duration::from_secs(25);

#[derive(Default)]
pub struct Memory {
    pub refused: Streak,
    pub silent: Streak,
    pub accepted: Streak,
    pub answering: Streak,
    /// With the server, name and CA that it was opened for.
    pub watch: Option<((Endpoint, String, CaBundle), NodeWatch)>,
    pub application: Option<Application>,
    /// Of the cluster with this CA, until the node has registered.
    pub layout: Option<(CaBundle, Layout)>,
    /// The host has no address of one of that cluster's families.
    pub family_lacking: Streak,
    /// As it answered while this process was the kubelet.
    pub runtime: Option<(u32, Option<Runtime>)>,
    pub backoff: Backoff,
    /// For watches that are lost in a row, with no news in between.
    pub watch_backoff: Option<Backoff>,
    /// How far the last of them had got.
    pub lost_version: Option<String>,
    /// A step of this pass failed, and the pass went on. With the rest that the server asked for.
    pub undone_step: Option<Duration>,
    /// For such passes in a row.
    pub step_backoff: Option<Backoff>,
    pub attempts: u32,
    /// Waits that a change of a file has ended at once, in a row.
    pub restless_waits: u32,
    /// The Node of the name in the kubelet's files, in the cluster with this CA.
    pub present_node: Option<(CaBundle, Option<Node>)>,
    /// The pending request for a serving certificate, as it was looked up for this kubelet process.
    pub serving_request: Option<(Option<u32>, Option<String>)>,
    /// What the kubelet said when it last failed.
    pub last_log_line: Option<String>,
    pub warnings: Vec<String>,
    /// Kept while the host checks pass, until a kubelet works.
    pub kubelet_version: Option<String>,
    /// The same for every pass, so that a claim whose answer was lost is known again.
    spare_claim_id: Option<String>,
    /// The process that was the kubelet when systemd last told.
    pub kubelet: Option<u32>,
    /// The inputs of the latest rewrite. The record cannot say so if it is what failed.
    pub rewrites: (Inputs, RepairBackoff),
    pub drift: drift::Cache,
    /// Whether this process has changed the node.
    pub has_changed: bool,
    /// The main process of the kubelet's unit.
    unit_process: Option<u32>,
    kubelet_changed_at: Duration,
    kubelet_crashed: bool,
    crash_loop: Streak,
    kubelet_ran: bool,
    kubelet_stopped: Streak,
    /// The first of the node's addresses that the host lacks.
    address_lost: (Option<IpAddr>, Streak),
    labels: (Vec<String>, Streak),
    last: Option<(bool, Reason)>,
}

/// How long something has held without a break.
#[derive(Default)]
pub struct Streak(Option<Instant>);

/// A request for one name in one cluster.
pub struct Application {
    pub name: String,
    pub cluster: Cluster,
    /// How the cluster was found.
    pub search: Search,
    pub request: CertificateRequest,
    pub identity: Option<Secret>,
    pub polls: Polls,
    /// The host checks' warnings are logged once.
    pub has_warned: bool,
    /// At the name, with the new certificate.
    pub has_looked: bool,
}

/// What the polls of a name's Lease have shown.
#[derive(Default)]
pub struct Polls {
    latest: Option<(Option<Lease>, Instant)>,
    unchanged: Streak,
    seen_to_renew: bool,
    was_held: bool,
}

impl Streak {
    pub fn observe(&mut self, holds: bool) -> Duration {
        self.0 = holds.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.map(|since| since.elapsed()).unwrap_or_default()
    }
}

impl Polls {
    /// Adds this poll, and what the polls have shown, to `seen`.
    pub fn observe(&mut self, registration: Registration, seen: NameFacts) -> NameFacts {
        let previous = self.latest.replace((registration.lease.clone(), Instant::now()));
        match previous.filter(|(_, at)| at.elapsed() <= LONGEST_GAP).map(|(lease, _)| lease) {
            Some(lease) if lease == registration.lease => {}
            other => {
                let renewed =
                    |lease: &Option<Lease>| lease.as_ref().and_then(|lease| lease.renew_time.clone());
                let now = renewed(&registration.lease);
                self.seen_to_renew = now.is_some() && other.is_some_and(|before| renewed(&before) != now);
                self.unchanged.observe(false);
            }
        }
        self.was_held |= registration.lease.is_some();
        let unchanged_for = self.unchanged.observe(true);
        let Self { seen_to_renew, was_held, .. } = *self;
        NameFacts { registration, unchanged_for, seen_to_renew, was_held, ..seen }
    }

    /// The holder could not have renewed while the API was out of reach, so the wait starts again.
    pub fn interrupt(&mut self) {
        self.latest = None;
    }
}

impl Memory {
    /// Adds to the facts what only a series of passes can show.
    pub fn add_history(&mut self, Pass { host, settings, facts, unit, kubelet, .. }: &mut Pass) {
        // A unit that outlives its kubelet does not count that one's crashes.
        let main = unit.as_ref().ok().and_then(|unit| unit.main_process()).map(|process| process.id);
        let is_same_unit = main.is_some() && std::mem::replace(&mut self.unit_process, main) == main;
        self.kubelet_crashed |=
            is_same_unit && self.kubelet.is_some_and(|id| Some(id) != main && !host.is_alive(id));
        if unit.is_ok() || self.kubelet.is_some_and(|id| !host.is_alive(id)) {
            self.kubelet = kubelet.map(|process| process.id);
            self.kubelet_changed_at = facts.clock.saturating_sub(facts.kubelet_process.unwrap_or_default());
        }
        facts.kubelet_changed_at = self.kubelet_changed_at;
        facts.machine.spare_claim_id.clone_from(self.spare_claim_id.get_or_insert_with(random_id));
        self.kubelet_crashed |= facts.kubelet_crashed;
        let is_stopped = facts.kubelet == Kubelet::Stopped;
        let on_purpose = is_stopped && self.kubelet_ran && !facts.kubelet_crashed;
        facts.kubelet_stopped_for = Some(self.kubelet_stopped.observe(on_purpose)).filter(|_| on_purpose);
        facts.kubelet_crashed = self.kubelet_crashed;
        let is_young = facts.kubelet_process.is_none_or(|age| age < STEADY);
        facts.crash_loop_for = self.crash_loop.observe(facts.kubelet_crashed && is_young && !on_purpose);
        self.kubelet_ran |= !is_stopped;
        let lost =
            own_record(facts).and_then(|record| record.addresses().find(|ip| !facts.machine.holds(*ip)));
        if lost != self.address_lost.0 {
            self.address_lost = (lost, Streak::default());
        }
        facts.address_lost_for = self.address_lost.1.observe(lost.is_some());
        let keys: Vec<_> = settings.labels.keys().cloned().collect();
        if keys != self.labels.0 {
            self.labels = (keys, Streak::default());
        }
        facts.labels_settled_for = self.labels.1.observe(is_role_known(settings, facts));
    }

    /// The agent has stopped the kubelet or given it new files, so its past says nothing about its next start.
    pub fn forget_kubelet(&mut self) {
        (self.kubelet_crashed, self.kubelet_ran, self.last_log_line) = (false, false, None);
    }

    /// The same, and its new files get their full time before others are tried.
    pub fn forget_crash_loop(&mut self) {
        self.forget_kubelet();
        self.crash_loop.observe(false);
    }

    pub fn last_reason(&self) -> Option<Reason> {
        self.last.map(|(_, reason)| reason)
    }

    /// The application, if the last pass ended in a wait for its certificate which the server will answer.
    pub fn awaited_application(&mut self) -> Option<&mut Application> {
        let is_pending = self.last_reason() == Some(Reason::CsrPending);
        self.application.as_mut().filter(|own| is_pending && own.request.is_under_way())
    }

    /// Ends every streak that this pass did not confirm.
    pub fn end_pass(&mut self, facts: &Facts, outcome: &Outcome) {
        if facts.standing.is_none() {
            self.refused.observe(false);
            self.silent.observe(false);
        }
        if facts.cluster.is_none() {
            self.answering.observe(false);
        }
        if !matches!(facts.standing, Some(Access::Accepted(_))) {
            self.watch = None;
            self.accepted.observe(false);
        }
        // Its files are not to blame for crashes while the host is unfit or the cluster is away.
        if self.watch.is_none() || matches!(facts.inputs, Some(Err(_))) {
            self.crash_loop.observe(false);
        }
        if outcome.kubelet_works {
            (self.kubelet_crashed, self.last_log_line, self.kubelet_version) = (false, None, None);
        }
        if outcome.registered && facts.name.is_none() {
            (self.application, self.present_node, self.layout) = (None, None, None);
        } else if let Some(application) =
            self.application.as_mut().filter(|_| !matches!(facts.name, Some(Ok(_))))
        {
            application.polls.interrupt();
        }
        let now = (outcome.registered, outcome.why.reason);
        self.attempts = match self.last.replace(now) {
            None => 1,
            Some((true, _)) if !outcome.registered => 1,
            Some((false, reason)) if !reason.is_normal() => self.attempts.saturating_add(1),
            Some(_) => self.attempts,
        };
        if outcome.registered && outcome.dissent.is_none() {
            self.backoff = Backoff::default();
        }
    }
}

fn random_id() -> String {
    // Clones that boot alike would seed any weaker generator alike.
    let mut bytes = fastrand::u64(..).to_ne_bytes();
    let _ = aws_lc_rs::rand::fill(&mut bytes);
    hex::encode(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn poll(polls: &mut Polls, renewed: Option<&str>) -> NameFacts {
        std::thread::sleep(Duration::from_millis(20));
        let lease = renewed.map(|time| Lease { renew_time: Some(time.to_owned()), ..Lease::default() });
        polls.observe(Registration { lease, ..Registration::default() }, NameFacts::default())
    }

    #[test]
    fn a_renewal_or_a_failed_poll_starts_the_wait_again() {
        let mut polls = Polls::default();
        assert!(!poll(&mut polls, Some("1")).seen_to_renew);
        let waited = poll(&mut polls, Some("1")).unchanged_for;
        assert!(waited >= Duration::from_millis(20));
        let renewed = poll(&mut polls, Some("2"));
        assert!(renewed.seen_to_renew && renewed.unchanged_for < waited);
        polls.interrupt();
        assert!(poll(&mut polls, Some("2")).unchanged_for < waited);
        let freed = poll(&mut polls, None);
        assert!(freed.was_held && !freed.seen_to_renew);
    }
}
