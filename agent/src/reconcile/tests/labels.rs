//! A label that the settings lack goes in its time, however slow or unsteady the cluster is.

use serde_json::json;

use super::*;
use crate::testing::machine::Trap;

const SOON: &str = "remove-labels-after: 30s\n";

fn has_rack(api: &Api) -> bool {
    api.node("w1").unwrap()["metadata"]["labels"].get("rack").is_some()
}

#[tokio::test(start_paused = true)]
async fn older_news_of_the_node_does_not_disown_a_label() {
    let (api, machine) = joined(SOON).await;
    // The watch tells of one change at a time, so it is behind for as long as the settings change.
    for count in 0..100 {
        let patch = json!({ "metadata": { "annotations": { "count": count.to_string() } } });
        api.request("PATCH", "/api/v1/nodes/w1", patch);
    }
    for labels in ["pool: gpu, rack: a", "pool: gpu"] {
        machine.put(CONFIG, &format!("{}{SOON}labels: {{{labels}}}\n", api.config()));
        sleep(Duration::from_millis(100)).await;
    }
    sleep(seconds(20)).await;
    assert!(has_rack(&api));
    sleep(seconds(20)).await;
    assert!(!has_rack(&api));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_fails_holds_a_label_up_for_seconds() {
    for call in 1..12 {
        let (api, machine) = joined(&format!("{SOON}labels: {{rack: a}}\n")).await;
        machine.put(CONFIG, &(api.config() + SOON));
        sleep(seconds(29)).await;
        assert!(has_rack(&api));
        machine.set_trap(call, Trap::Fail);
        sleep(seconds(15)).await;
        assert!(!has_rack(&api), "after a failure of call {call}");
        machine.stop_agent();
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_the_patch_gets_the_rest_that_it_asks_for() {
    let (api, machine) = joined("").await;
    sleep(seconds(10)).await;
    api.state().busy_for = Some(40);
    machine.put(CONFIG, &(api.config() + "labels: {rack: a}\n"));
    sleep(seconds(10)).await;
    api.state().busy_for = None;
    sleep(seconds(25)).await;
    assert!(!has_rack(&api));
    sleep(seconds(20)).await;
    assert!(has_rack(&api));
}
