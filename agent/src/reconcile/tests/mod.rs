//! The real loop, on fake machines and against fake API servers, with a paused clock.

mod changes;
mod contract;
mod corrections;
mod joins;
mod kills;
mod labels;
mod maintenance;
mod released;
mod simulation;
mod toy;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::host::store::StoredStatus;
use crate::model::{ChangeState, Reason, Status};
use crate::testing::api::Api;
use crate::testing::kubelet::KUBELET;
use crate::testing::machine::{CONFIG, Effect, Machine};
use crate::testing::network::Network;

const URL: &str = "https://10.0.0.100:6443";

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn paused_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

/// A cluster, and a blank machine whose settings join it and also hold `more`.
fn site(more: &str) -> (Api, Machine) {
    let network = Network::default();
    let (api, machine) = (network.found(URL), Machine::new(&network, 1, KUBELET));
    machine.put(CONFIG, &(api.config() + more));
    (api, machine)
}

async fn joined(more: &str) -> (Api, Machine) {
    let (api, machine) = site(more);
    machine.start_agent();
    wait_for(&machine, Reason::Ready, 5).await;
    machine.state().effects.clear();
    (api, machine)
}

async fn wait_for(machine: &Machine, reason: Reason, limit: u64) {
    let deadline = Instant::now() + seconds(limit);
    loop {
        sleep(Duration::from_millis(500)).await;
        match machine.host().stored_status() {
            StoredStatus::Fresh(status, _) if status.reason == reason => return,
            _ => assert!(Instant::now() < deadline, "not {reason} in {limit} s: {:?}", machine.disk.status()),
        }
    }
}

async fn wait_for_change(machine: &Machine, state: Option<ChangeState>, limit: u64) -> Status {
    let deadline = Instant::now() + seconds(limit);
    loop {
        sleep(Duration::from_millis(500)).await;
        match machine.host().stored_status() {
            StoredStatus::Fresh(status, _) if status.ready && status.details.change_state() == state => {
                return status;
            }
            _ => {
                assert!(Instant::now() < deadline, "not {state:?} in {limit} s: {:?}", machine.disk.status())
            }
        }
    }
}

fn is_cordoned(api: &Api) -> bool {
    api.node("w1").unwrap()["spec"]["unschedulable"] == true
}

fn was_kubelet_ended(machine: &Machine) -> bool {
    machine.state().effects.iter().any(|effect| matches!(effect, Effect::KubeletEnded { .. }))
}
