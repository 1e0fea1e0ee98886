//! The agent is killed, or a call fails, at each call in turn.

use super::*;
use crate::testing::machine::Trap;

/// `prepare` leaves a machine with work to do. Gives the number of calls that this takes.
async fn at_every_call(prepare: impl AsyncFn() -> (Api, Machine)) -> u32 {
    for call in 1.. {
        for trap in [Trap::Kill, [Trap::Fail, Trap::LoseAnswer][call as usize % 2]] {
            let (api, machine) = prepare().await;
            machine.delete("/run/muster/status.json");
            machine.set_trap(call, trap);
            machine.start_agent();
            wait_for(&machine, Reason::Ready, 120).await;
            machine.power_off();
            assert!(
                api.node("w1").is_some() && machine.disk.staged().unwrap().is_none(),
                "{trap:?} at {call}"
            );
            assert!(
                !machine.state().effects.contains(&Effect::PodsFolderDeleted { was_mounted: true }),
                "{trap:?} at {call}"
            );
            if machine.state().trap.is_some() {
                return call;
            }
        }
    }
    unreachable!()
}

#[tokio::test(start_paused = true)]
async fn a_join_is_finished() {
    assert!(at_every_call(async || site("")).await > 30);
}

#[tokio::test(start_paused = true)]
async fn a_move_to_a_rebuilt_cluster_is_finished() {
    let rebuilt = async || {
        let (_, machine) = joined("").await;
        let api = machine.network.found(URL);
        machine.put(CONFIG, &api.config());
        (api, machine)
    };
    assert!(at_every_call(rebuilt).await > 60);
}
