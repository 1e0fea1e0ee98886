use std::collections::BTreeMap;

use serde_json::json;

use super::world::*;
use crate::model::*;

fn map(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

fn taint(key: &str) -> Taint {
    Taint { key: key.into(), value: "true".into(), effect: TaintEffect::NoSchedule }
}

fn with_an_old_role() -> World {
    World::healthy().with(|w| {
        w.node().labels = map(&[("pool", "old"), ("disk", "ssd"), ("admin", "own")]);
        w.node().annotations = map(&[("muster.dev/labels", "disk,pool")]);
        w.settings.labels = map(&[("pool", "new")]);
    })
}

#[test]
fn labels_follow_the_role_and_spare_other_peoples() {
    assert_eq!(json!(with_an_old_role().decide().patch().unwrap().labels), json!({ "pool": "new" }));
    let later = with_an_old_role().with(|w| w.facts.labels_settled_for = seconds(60)).decide();
    let patch = later.patch().unwrap();
    let expected =
        json!({ "labels": { "disk": null, "pool": "new" }, "annotations": { "muster.dev/labels": "pool" } });
    assert_eq!(json!(patch), expected);
}

#[test]
fn labels_stay_while_the_settings_are_absent_or_incomplete() {
    assert_eq!(with_an_old_role().with(|w| w.settings = Settings::default()).only_reports(), Reason::Ready);
    let incomplete = |reason| with_an_old_role().with(|w| w.settings.incomplete = Some(problem(reason)));
    assert_eq!(incomplete(Reason::WaitingForConfig).only_reports(), Reason::Ready);
    assert_eq!(incomplete(Reason::InvalidConfig).only_reports(), Reason::InvalidConfig);
}

#[test]
fn taints_that_differ_come_with_their_cure() {
    let world = World::healthy().with(|w| {
        w.node().taints = vec![taint("old"), taint("admin")];
        w.node().annotations = map(&[("muster.dev/taints", "startup=true:NoSchedule,old=true:NoSchedule")]);
        w.settings.taints = vec![taint("new"), taint("startup")];
    });
    assert_eq!(world.only_reports(), Reason::RoleDrift);
    assert_eq!(
        world.decide().outcome.unwrap().why.next,
        "kubectl taint node w1 --overwrite new=true:NoSchedule old:NoSchedule-"
    );
}

#[test]
fn a_roles_own_taint_leaves_it_schedulable() {
    let world = World::healthy()
        .with(|w| (w.node().taints, w.settings.taints) = (vec![taint("gpu")], vec![taint("gpu")]));
    assert!(world.decide().outcome.unwrap().schedulable);
}

#[test]
fn an_older_kubeadm_is_told_the_runtimes_socket() {
    let joined = World::healthy().with(|w| w.record().runtime_socket = Some("/run/crio/crio.sock".into()));
    assert_eq!(joined.only_reports(), Reason::Ready);
    let steps = joined.with(|w| w.node().kubelet_version = "v1.33.4".into()).decide().steps;
    assert!(steps[0].to_string().ends_with("cri-socket=unix:///run/crio/crio.sock"));
}
