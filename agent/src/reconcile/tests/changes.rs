//! A working node gets other settings, or gets its old ones back.

use serde_json::{Value, json};

use super::*;
use crate::model::ChangeState::*;
use crate::model::{ApplyRequest, Record, Request};
use crate::testing::api::PODS;
use crate::testing::kubelet::{self, KILLER};
use crate::testing::machine::Trap;
use crate::testing::network::CALLER;

fn settings(most: &str, fields: &str) -> String {
    format!("apply-changes: {most}\nkubelet-config: {{{fields}}}\n")
}

/// With 50 for `maxPods`, and a kubelet that is steady.
async fn working(most: &str) -> (Api, Machine) {
    let (api, machine) = joined(&settings(most, "maxPods: 50")).await;
    sleep(crate::decide::STEADY + seconds(2)).await;
    (api, machine)
}

fn edit(api: &Api, machine: &Machine, most: &str, fields: &str) {
    machine.put(CONFIG, &(api.config() + &settings(most, fields)));
}

fn config_files(machine: &Machine) -> String {
    let drop_in = "/var/lib/kubelet/muster.conf.d/50-role.conf";
    [kubelet::CONFIG, kubelet::FLAGS, drop_in]
        .map(|path| machine.disk.read_value(path).unwrap_or_default())
        .join("\n")
}

fn restarts(machine: &Machine) -> usize {
    machine.state().effects.iter().filter(|effect| matches!(effect, Effect::KubeletEnded { .. })).count()
}

fn add_pod(api: &Api, name: &str, more: Value) {
    let mut pod =
        json!({ "metadata": { "name": name, "namespace": "default" }, "spec": { "nodeName": "w1" } });
    json_patch::merge(&mut pod, &more);
    api.request("POST", PODS, pod);
}

fn has_pod(api: &Api, name: &str) -> bool {
    api.request("GET", &format!("{PODS}/{name}"), Value::Null).0 == 200
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_not_allowed_is_shown_and_touches_nothing() {
    for (most, fields, state) in [
        ("never", "maxPods: 60", Held),
        ("restart", "maxPods: 40", Held),
        ("restart", "maxPods: 50, notYetKnown: 1", Held),
        ("drain", "maxPods: 60, providerID: a", Blocked),
        ("drain", "maxPods: lots", Blocked),
    ] {
        let (api, machine) = working(most).await;
        let before = config_files(&machine);
        edit(&api, &machine, most, fields);
        sleep(seconds(900)).await;
        let status = wait_for_change(&machine, Some(state), 1).await;
        assert!(status.reason == Reason::Ready && !status.details.pending.is_empty(), "{fields}: {status:?}");
        assert!(
            config_files(&machine) == before && restarts(&machine) == 0 && !is_cordoned(&api),
            "{fields}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_removed_setting_goes_and_a_hand_edit_of_another_stays() {
    let (api, machine) = working("drain").await;
    machine
        .put(kubelet::CONFIG, &(machine.disk.read_value(kubelet::CONFIG).unwrap() + "\nsyncFrequency: 7s\n"));
    sleep(seconds(100)).await;
    assert_eq!(restarts(&machine), 0);
    edit(&api, &machine, "drain", "");
    sleep(seconds(55)).await;
    assert_eq!(restarts(&machine), 0, "the file may have been cut short");
    wait_for_change(&machine, None, 40).await;
    let files = config_files(&machine);
    assert!(
        !files.contains("maxPods") && files.contains("syncFrequency: 7s") && restarts(&machine) == 1,
        "{files}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_setting_that_somebody_changed_on_the_disk_is_pending_again() {
    let (_, machine) = joined("kubelet-args: [max-pods=50]\n").await;
    let flags = machine.disk.read_value(kubelet::FLAGS).unwrap();
    machine.put(kubelet::FLAGS, &flags.replace("pods=50", "pods=20"));
    let status = wait_for_change(&machine, Some(Held), 100).await;
    assert_eq!(status.details.pending[0].values(), r#"kubelet-args.max-pods: "20" -> "50""#);
}

#[tokio::test(start_paused = true)]
async fn the_clusters_config_is_followed() {
    let (api, machine) = working("restart").await;
    api.state().kubelet_config += "registryPullQPS: 9\n";
    wait_for_change(&machine, Some(Waiting), 450).await;
    wait_for_change(&machine, None, 700).await;
    assert!(config_files(&machine).contains("registryPullQPS: 9"));
}

#[tokio::test(start_paused = true)]
async fn a_failed_change_is_not_tried_again_until_the_settings_change() {
    let (api, machine) = working("restart").await;
    let before = config_files(&machine);
    edit(&api, &machine, "restart", &format!("maxPods: 60, {KILLER}"));
    let status = wait_for_change(&machine, Some(Failed), 60).await;
    assert!(status.details.change.unwrap().message.contains("must be greater than 1"));
    machine.start_agent();
    sleep(seconds(3600)).await;
    assert_eq!((config_files(&machine), restarts(&machine)), (before, 2));
    edit(&api, &machine, "restart", "maxPods: 60");
    wait_for_change(&machine, None, 60).await;
    assert!(config_files(&machine).contains("maxPods: 60"));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_then_refuses_a_pod_gets_its_old_config_back() {
    let (api, machine) = working("restart").await;
    let refused =
        json!({ "status": { "phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected: no" } });
    add_pod(&api, "earlier", refused.clone());
    edit(&api, &machine, "restart", "maxPods: 60");
    wait_for_change(&machine, Some(Applying), 20).await;
    add_pod(&api, "web", refused);
    let cause = wait_for_change(&machine, Some(Failed), 60).await.details.change.unwrap().message;
    assert!(cause.contains("default/web (OutOfcpu)") && !cause.contains("earlier"), "{cause}");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_a_restart_would_cost_makes_it_a_drain() {
    let (api, machine) = working("restart").await;
    add_pod(&api, "web", json!({ "spec": { "nodeSelector": { "pool": "gone" } } }));
    edit(&api, &machine, "restart", "maxPods: 60");
    sleep(seconds(100)).await;
    let why = wait_for_change(&machine, Some(Held), 1).await.details.change.unwrap().message;
    assert!(why.contains("would refuse default/web") && restarts(&machine) == 0, "{why}");
}

#[tokio::test(start_paused = true)]
async fn so_does_one_that_needs_a_label_which_the_same_edit_changes() {
    let (api, machine) = joined("labels: {pool: a}\n").await;
    add_pod(&api, "web", json!({ "spec": { "nodeSelector": { "pool": "a" } } }));
    sleep(seconds(30)).await;
    machine.put(CONFIG, &(api.config() + "labels: {pool: b}\n" + &settings("restart", "maxPods: 200")));
    sleep(seconds(100)).await;
    wait_for_change(&machine, Some(Held), 1).await;
    assert_eq!(restarts(&machine), 0);
}

#[tokio::test(start_paused = true)]
async fn a_drain_whose_command_has_ended_is_given_up() {
    let (api, machine) = working("never").await;
    add_pod(&api, "store", json!({ "metadata": { "labels": { "protected": "" } } }));
    edit(&api, &machine, "never", "maxPods: 40");
    let apply = Some(ApplyRequest { may_drain: true, drain_timeout: Some(Duration::MAX), at: 0 });
    let lock = machine.disk.lock_apply().await.unwrap();
    CALLER.scope(machine.clone(), machine.agent(Request { apply, ..Request::default() }).pass()).await;
    sleep(seconds(100)).await;
    assert!(is_cordoned(&api));
    drop(lock);
    wait_for_change(&machine, Some(Held), 10).await;
    sleep(seconds(2)).await;
    assert!(!is_cordoned(&api));
}

#[tokio::test(start_paused = true)]
async fn an_empty_node_whose_files_cannot_be_changed_fails_and_opens() {
    let (api, machine) = working("drain").await;
    machine.put("/var/lib/muster/rollback.json/in-the-way", "");
    edit(&api, &machine, "drain", "maxPods: 40");
    sleep(seconds(300)).await;
    wait_for_change(&machine, Some(Draining), 1).await;
    wait_for_change(&machine, Some(Failed), 600).await;
    sleep(seconds(2)).await;
    assert!(!is_cordoned(&api) && restarts(&machine) == 0);
}

#[tokio::test(start_paused = true)]
async fn a_lost_source_takes_nothing_from_a_node_of_the_first_release() {
    let (api, machine) = site("apply-changes: drain\n");
    let source = "/etc/muster/config.d/role.yaml";
    machine.put(source, "kubelet-config: {maxPods: 200}\n");
    machine.start_agent();
    wait_for(&machine, Reason::Ready, 5).await;
    let record = machine.disk.record().unwrap().unwrap();
    let record = Record { applied: None, working: None, applied_sources: Default::default(), ..record };
    machine.disk.save_record(&record).unwrap();
    sleep(seconds(30)).await;
    machine.put(source, "");
    sleep(seconds(900)).await;
    wait_for_change(&machine, Some(Held), 1).await;
    assert!(config_files(&machine).contains("maxPods: 200") && !is_cordoned(&api));
}

#[tokio::test(start_paused = true)]
async fn a_drain_keeps_to_budgets_and_its_deadline_and_spares_daemons() {
    let (api, machine) = working("drain").await;
    add_pod(&api, "web", json!({}));
    add_pod(&api, "store", json!({ "metadata": { "labels": { "protected": "" } } }));
    add_pod(
        &api,
        "cni",
        json!({ "metadata": { "ownerReferences": [{ "kind": "DaemonSet", "controller": true }] } }),
    );
    edit(&api, &machine, "drain", "maxPods: 40");
    sleep(seconds(590)).await;
    assert!(is_cordoned(&api));
    wait_for_change(&machine, Some(Failed), 30).await;
    sleep(seconds(5)).await;
    assert_eq!(["web", "store", "cni"].map(|name| has_pod(&api, name)), [false, true, true]);
    assert!(!is_cordoned(&api) && restarts(&machine) == 0);
}

#[tokio::test(start_paused = true)]
async fn a_drain_ends_when_its_setting_is_put_back_and_leaves_a_persons_cordon() {
    for was_cordoned in [false, true] {
        let (api, machine) = working("drain").await;
        api.request("PATCH", "/api/v1/nodes/w1", json!({ "spec": { "unschedulable": was_cordoned } }));
        add_pod(&api, "store", json!({ "metadata": { "labels": { "protected": "" } } }));
        edit(&api, &machine, "drain", "maxPods: 40");
        wait_for_change(&machine, Some(Draining), 20).await;
        edit(&api, &machine, "drain", "maxPods: 50");
        sleep(seconds(10)).await;
        wait_for_change(&machine, None, 1).await;
        assert_eq!((is_cordoned(&api), restarts(&machine)), (was_cordoned, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_control_plane_does_not_change_by_itself() {
    let (api, machine) = working("drain").await;
    machine.put("/var/lib/etcd/member/wal", "");
    edit(&api, &machine, "drain", "maxPods: 60");
    sleep(seconds(100)).await;
    wait_for_change(&machine, Some(Held), 1).await;
    assert_eq!(restarts(&machine), 0);
}

/// Stops the agent at each call of a change in turn, and gives the number of calls.
async fn interrupted_at_every_call(fields: &str, is_good: bool) -> u32 {
    for call in 1.. {
        let (api, machine) = working("drain").await;
        let before = config_files(&machine);
        edit(&api, &machine, "drain", fields);
        let trap = [Trap::Kill, Trap::Fail, Trap::Kill, Trap::LoseAnswer][call as usize % 4];
        machine.set_trap(call, trap);
        let ended = || {
            let record = machine.disk.record().unwrap().unwrap();
            let has_ended = record.failed_change.is_some() || config_files(&machine) != before;
            has_ended && record.change.is_none() && machine.state().unit.has_reported && !is_cordoned(&api)
        };
        let (mut cuts_power, deadline) = (call % 4 == 0, Instant::now() + seconds(300));
        while !ended() {
            assert!(Instant::now() < deadline, "{trap:?} at {call}: {:?}", machine.disk.status());
            sleep(Duration::from_millis(500)).await;
            if machine.state().trap.is_none() && std::mem::take(&mut cuts_power) {
                machine.power_off();
                machine.boot();
                machine.start_agent();
            }
        }
        machine.stop_agent();
        let (files, has_failed) =
            (config_files(&machine), machine.disk.record().unwrap().unwrap().failed_change.is_some());
        let is_new = is_good && files.matches(fields).count() == 2;
        assert!(if has_failed { files == before } else { is_new }, "{trap:?} at {call}: {files}");
        machine.power_off();
        if machine.state().trap.is_some() {
            return call;
        }
    }
    unreachable!()
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_change_ends_in_the_new_or_the_old_config() {
    assert!(interrupted_at_every_call("maxPods: 40", true).await > 40);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_rollback_ends_in_the_old_config() {
    assert!(interrupted_at_every_call(&format!("maxPods: 60, {KILLER}"), false).await > 40);
}
