//! Who gets a slot, and when it is free again.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};

use super::slots::{Situation, Slots};
use super::{Policy, decide, of_fleet, survey};
use crate::config::tree::{self, Origin};
use crate::model::SlotRequest;
use crate::serve::fleet::Heard;
use crate::serve::report::Report;
use crate::serve::tests::Running;

/// Four machines of the role `web`, which wait for the revision `new`.
struct Fleet {
    policy: Policy,
    /// Each with when it was heard.
    reports: Vec<(Report, u64)>,
    slots: Slots,
    now: u64,
}

const NAMES: [&str; 4] = ["w0", "w1", "w2", "w3"];

fn policy(yaml: &str) -> Result<Policy, String> {
    Policy::read(&tree::parse(yaml.as_bytes(), &Origin::new("serve.yaml"))?)
}

fn change(state: &str) -> Value {
    json!({ "revision": "old", "change": { "state": state, "revision": "new", "message": "it died" } })
}

fn ready_status(more: Value) -> Value {
    let mut status = json!({ "version": 1, "role": "web", "registered": true, "ready": true,
        "schedulable": true, "reason": "Ready", "message": "", "next": "", "attempts": 1 });
    json_patch::merge(&mut status, &more);
    status
}

impl Fleet {
    fn new(yaml: &str) -> Self {
        let reports = NAMES.map(|_| Default::default()).into();
        let mut fleet = Self { policy: policy(yaml).unwrap(), reports, slots: Slots::new(), now: 1000 };
        (0..4).for_each(|machine| fleet.report(machine, change("waiting")));
        fleet
    }

    fn report(&mut self, machine: usize, more: Value) {
        self.reports[machine] = (Report::parse(ready_status(more).to_string().as_bytes()).unwrap(), self.now);
    }

    fn ask(&mut self, machine: usize) -> Result<(), String> {
        let heard = NAMES.into_iter().zip(&self.reports);
        let heard = heard.map(|(name, (report, at))| {
            (name, Heard { name, report, ago: Duration::from_secs(self.now - at) })
        });
        let situation = Situation {
            policy: &self.policy,
            roles: vec!["web"],
            heard: heard.collect(),
            sizes: &[("web".to_owned(), NAMES.len())].into(),
            retired: Default::default(),
            now: self.now,
        };
        self.slots = situation.settle(self.slots.clone());
        let request =
            SlotRequest { node: NAMES[machine].into(), role: Some("web".into()), revision: "new".into() };
        self.slots = situation.grant(self.slots.clone(), &request)?;
        Ok(())
    }
}

#[test]
fn the_budget_is_a_number_or_a_share_for_each_role() {
    for (yaml, expected) in [
        ("paused: false", 1),
        ("max-unavailable: 3", 3),
        ("max-unavailable: 50%", 2),
        ("max-unavailable: 1%", 1),
        ("{max-unavailable: 3, roles: {web: {max-unavailable: 2}}}", 2),
        ("{paused: true, roles: {web: {max-unavailable: 2}}}", 0),
        ("roles: {gpu: {paused: true}}", 1),
    ] {
        let mut fleet = Fleet::new(yaml);
        assert_eq!((0..4).filter(|machine| fleet.ask(*machine).is_ok()).count(), expected, "{yaml}");
    }
    assert!(policy("max-unavailable: 0").err().unwrap().contains("paused: true"));
    assert!(policy("pause: true").err().unwrap().contains("did you mean paused?"));
}

#[test]
fn a_slot_is_free_only_once_its_holder_works_with_the_revision() {
    let mut fleet = Fleet::new("paused: false");
    fleet.ask(0).unwrap();
    let sent_before_the_grant = json!({ "revision": "old" });
    let not_ready = json!({ "revision": "new", "ready": false, "reason": "KubeletFailed" });
    for report in [sent_before_the_grant, change("draining"), change("applying"), not_ready] {
        fleet.report(0, report.clone());
        assert!(fleet.ask(1).is_err(), "{report}");
    }
    fleet.report(0, json!({ "revision": "new" }));
    fleet.ask(1).unwrap();
}

#[test]
fn a_holder_that_failed_or_went_silent_halts_all_but_itself() {
    let mut fleet = Fleet::new("max-unavailable: 3");
    fleet.ask(0).unwrap();
    fleet.report(0, change("failed"));
    assert_eq!(fleet.ask(1).unwrap_err(), "the rollout is halted: revision new failed on w0: it died");
    fleet.report(0, change("waiting"));
    assert!(fleet.ask(1).is_err());
    fleet.ask(0).unwrap();
    fleet.now += 3600;
    assert!(fleet.ask(1).unwrap_err().contains("w0 took a slot, and has gone silent"));
}

#[test]
fn a_change_by_hand_counts_against_the_budget() {
    let mut fleet = Fleet::new("paused: false");
    fleet.report(3, change("applying"));
    assert!(fleet.ask(0).is_err());
    fleet.report(3, json!({ "revision": "new" }));
    fleet.ask(0).unwrap();
}

/// A request is judged by a part of the fleet, which must give what the whole would.
#[tokio::test]
async fn the_machines_that_are_left_out_of_a_verdict_do_not_bear_on_it() {
    const ROWS: &str = "name,serial,state\nw0,S0\nw1,S1\nw2,S2\nw3,S3,retired\n";
    let config = "allow-from: 10.0.0.0/8\ninventory: nodes.csv\nrollout: {max-unavailable: 70%}\nnode: {roles: {web: {}}}";
    let running = Running::start(config, ROWS).unwrap();
    let (mut random, mut slots, mut verdicts) = (fastrand::Rng::with_seed(1), Slots::new(), HashSet::new());
    for _ in 0..2000 {
        let state =
            random.choice(["waiting", "applying", "draining", "failed", "", "", "", "", "", ""]).unwrap();
        let mut status =
            ready_status(if state.is_empty() { json!({ "revision": "new" }) } else { change(state) });
        // Six machines, which take each other's names.
        status["node"] = random.choice(NAMES).into();
        running
            .ask("10.0.0.1", "", &format!("/v1/report?serial=S{}", random.u8(..6)), &status.to_string())
            .await;

        let mut service = running.shared.lock();
        survey(&mut service);
        let node = random.choice(NAMES).unwrap().to_owned();
        let request = SlotRequest { node, role: Some("web".into()), revision: "new".into() };
        let whole = of_fleet(&service, &slots);
        let expected =
            whole.grant(whole.settle(slots.clone()), &request).map(|slots| Vec::from_iter(slots.into_keys()));
        let (new, verdict) = decide(&service, &slots, Some(&request));
        assert_eq!(verdict.clone().map(|()| Vec::from_iter(new.keys().cloned())), expected);
        let reporters = service.fleet.reporters();
        assert!(reporters.names().flat_map(|name| reporters.keys_of(name)).count() <= 6);
        verdicts.insert(verdict.map_err(|why| why.contains("halted")));
        slots = new;
    }
    assert_eq!(verdicts.len(), 3, "a grant, a halt and a spent budget must all occur");
}

#[tokio::test]
async fn a_share_shrinks_with_the_edit_that_retires_machines() {
    let config = "allow-from: 10.0.0.0/8\ninventory: nodes.csv\nrollout: {max-unavailable: 50%}";
    let running = Running::start(config, "name,serial,state\n").unwrap();
    for name in NAMES {
        let status = ready_status(json!({ "node": name })).to_string();
        running.ask("10.0.0.1", "", &format!("/v1/report?serial=S{name}"), &status).await;
    }
    let is_second_granted = || {
        let ask = |node: &str, slots| {
            let request = SlotRequest { node: node.into(), role: None, revision: "new".into() };
            decide(&running.shared.lock(), &slots, Some(&request))
        };
        ask("w1", ask("w0", Slots::new()).0).1.is_ok()
    };
    survey(&mut running.shared.lock());
    assert!(is_second_granted());
    running.edit("/etc/muster/nodes.csv", "name,serial,state\nw0,Sw0\nw1,Sw1\nw2,Sw2\nw3,Sw3,retired\n");
    assert!(!is_second_granted());
}
