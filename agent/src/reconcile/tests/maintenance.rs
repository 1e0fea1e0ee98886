//! A paused agent, and a node that waits for `ready-when`.

use serde_json::json;

use super::*;
use crate::model::{Node, Pause};
use crate::testing::kubelet;

#[tokio::test(start_paused = true)]
async fn a_paused_agent_repairs_and_applies_nothing() {
    let (api, machine) = joined("apply-changes: drain\n").await;
    let until = machine.host().system.now().as_secs() + 3600;
    machine.disk.save_pause(Some(Pause { until: Some(until) })).unwrap();
    machine.put(CONFIG, &(api.config() + "apply-changes: drain\nkubelet-args: [v=2]\nlabels: {pool: gpu}\n"));
    sleep(seconds(600)).await;
    wait_for_change(&machine, Some(ChangeState::Held), 1).await;
    assert!(api.node("w1").unwrap()["metadata"]["labels"].get("pool").is_none());
    kubelet::stop(&machine);
    machine.put("/etc/kubernetes/kubelet.conf", "");
    sleep(seconds(2900)).await;
    wait_for(&machine, Reason::Paused, 1).await;
    assert!(!was_kubelet_ended(&machine));
    wait_for(&machine, Reason::Ready, 130).await;
}

#[tokio::test(start_paused = true)]
async fn a_node_is_never_open_before_its_conditions_hold() {
    let (api, machine) = site("ready-when: {files: [/run/driver]}\n");
    for _ in ["a join", "a reboot"] {
        machine.start_agent();
        for _ in 0..3000 {
            sleep(Duration::from_millis(20)).await;
            let is_up = machine.state().unit.has_reported;
            assert!(!is_up || is_cordoned(&api));
        }
        wait_for(&machine, Reason::WaitingForConditions, 1).await;
        machine.put("/run/driver", "");
        wait_for(&machine, Reason::Ready, 10).await;
        machine.delete("/run/driver");
        sleep(seconds(100)).await;
        assert!(!is_cordoned(&api));
        machine.power_off();
        machine.boot();
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_condition_waits_for_the_next_boot_and_outlasts_lost_settings() {
    let (api, machine) = joined("").await;
    machine.put(CONFIG, &(api.config() + "ready-when: {files: [/run/driver]}\n"));
    sleep(seconds(100)).await;
    assert!(!is_cordoned(&api));
    machine.power_off();
    machine.put(CONFIG, "");
    machine.boot();
    machine.start_agent();
    wait_for(&machine, Reason::WaitingForConditions, 10).await;
    assert!(is_cordoned(&api));
}

#[tokio::test(start_paused = true)]
async fn a_paused_agent_leaves_the_node_cordoned_and_conditions_can_be_withdrawn() {
    let (api, machine) = site("ready-when: {files: [/run/driver]}\n");
    machine.start_agent();
    wait_for(&machine, Reason::WaitingForConditions, 10).await;
    machine.disk.save_pause(Some(Pause { until: None })).unwrap();
    machine.put(CONFIG, "ready-when: {files: []}\n");
    sleep(seconds(100)).await;
    assert!(is_cordoned(&api));
    machine.disk.save_pause(None).unwrap();
    sleep(seconds(100)).await;
    assert!(!is_cordoned(&api));
}

/// The watch tells of one change at a time, so the agent first sees a Node that is already out of date.
#[tokio::test(start_paused = true)]
async fn a_persons_cordon_outlasts_older_news_of_the_node() {
    let (api, machine) = site("ready-when: {files: [/run/driver]}\n");
    let change = |patch| api.request("PATCH", "/api/v1/nodes/w1", patch);
    machine.start_agent();
    wait_for(&machine, Reason::WaitingForConditions, 10).await;
    sleep(seconds(10)).await;
    change(json!({ "metadata": { "annotations": { "other": "news" } } }));
    change(json!({ "metadata": { "annotations": { Node::CORDON: null } } }));
    machine.put("/run/driver", "");
    sleep(seconds(100)).await;
    assert!(is_cordoned(&api));
}

#[tokio::test(start_paused = true)]
async fn older_news_of_an_open_node_does_not_make_a_persons_cordon_the_agents() {
    let (api, machine) = site("ready-when: {files: [/run/driver]}\n");
    let change = |patch| api.request("PATCH", "/api/v1/nodes/w1", patch);
    machine.start_agent();
    wait_for(&machine, Reason::WaitingForConditions, 10).await;
    change(
        json!({ "metadata": { "annotations": { Node::CORDON: null } }, "spec": { "unschedulable": false } }),
    );
    change(json!({ "spec": { "unschedulable": true } }));
    sleep(seconds(10)).await;
    machine.put("/run/driver", "");
    sleep(seconds(100)).await;
    assert!(is_cordoned(&api));
}
