//! What a blank machine asks of its cluster.

use serde_json::json;

use super::*;
use crate::testing::api::LEASES;

#[tokio::test(start_paused = true)]
async fn the_claim_is_the_ninth_request() {
    let (api, _machine) = joined("").await;
    let requests = api.state().requests.clone();
    let claim = requests.iter().position(|request| *request == format!("POST {LEASES}"));
    assert_eq!(claim, Some(8), "{requests:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_lease_without_a_node_is_waited_for_and_never_called_alive() {
    let (api, machine) = site("take-name-after: 60s\n");
    let lease =
        json!({ "metadata": { "name": "w1" }, "spec": { "renewTime": "2020-01-01T00:00:00.000000Z" } });
    api.request("POST", LEASES, lease);
    machine.start_agent();
    wait_for(&machine, Reason::WaitingForPredecessor, 1).await;
    sleep(seconds(55)).await;
    assert!(api.node("w1").is_none());
    wait_for(&machine, Reason::Ready, 15).await;
}
