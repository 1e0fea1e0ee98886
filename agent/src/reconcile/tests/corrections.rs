//! Which changes of the settings reach a node's files, and when.

use super::*;
use crate::model::{Request, Step};
use crate::testing::api::{KUBELET_CONFIG, NODES};
use crate::testing::kubelet::{self, FLAGS};
use crate::testing::network::CALLER;

const TYPO: &str = "kubelet-args: [max-pod=50]\n";
const CORRECT: &str = "kubelet-args: [max-pods=50]\n";
const WITH_ADDRESS: &str =
    "kubelet-config: {address: '{node-ip}'}\nkubelet-args: ['provider-id=metal://{node-ip}']\n";

fn text(machine: &Machine, path: &str) -> String {
    machine.disk.read_value(path).unwrap()
}

/// Until the backoff of restarts is longer than a correction may take.
async fn stuck_for_long(machine: &Machine) {
    machine.start_agent();
    sleep(seconds(120)).await;
    wait_for(machine, Reason::KubeletFailed, 5).await;
}

/// Ends within 10 ms of that, so that a fault can strike at that moment.
async fn until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(10)).await;
    }
}

/// As the first release stored it.
fn forget_inputs(machine: &Machine) {
    let record = machine.disk.record().unwrap().unwrap();
    machine.disk.save_record(&crate::model::Record { applied: None, working: None, ..record }).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_typo_in_the_settings_is_corrected_whichever_agent_wrote_it() {
    for is_released in [false, true] {
        let (api, machine) = site(TYPO);
        stuck_for_long(&machine).await;
        machine.stop_agent();
        if is_released {
            forget_inputs(&machine);
        }
        machine.put(CONFIG, &(api.config() + CORRECT));
        let mut by_hand = machine.agent(Request { by_hand: true, dry_run: true, ..Request::default() });
        assert_eq!(
            CALLER.scope(machine.clone(), by_hand.preview()).await.unwrap().steps,
            [Step::RewriteFiles]
        );
        machine.start_agent();
        wait_for(&machine, Reason::Ready, 30).await;
        assert!(text(&machine, FLAGS).contains("--max-pods=50"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_typo_in_the_clusters_config_is_corrected() {
    let (api, machine) = site("");
    api.state().kubelet_config += "maxPods: lots\n";
    stuck_for_long(&machine).await;
    api.state().kubelet_config = KUBELET_CONFIG.to_owned();
    wait_for(&machine, Reason::Ready, 30).await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_address_does_not_keep_a_correction_out() {
    let (api, machine) = site(TYPO);
    stuck_for_long(&machine).await;
    machine.state().addresses = vec![[10, 0, 0, 9].into()];
    machine.put(CONFIG, &(api.config() + CORRECT));
    wait_for(&machine, Reason::Ready, 300).await;
}

#[tokio::test(start_paused = true)]
async fn a_change_stays_pending_on_a_working_node_even_through_a_crash() {
    let (api, machine) = joined("").await;
    let before = text(&machine, FLAGS);
    machine.put(CONFIG, &(api.config() + CORRECT));
    sleep(seconds(600)).await;
    assert!(!was_kubelet_ended(&machine));
    kubelet::crash(&machine, "out of memory");
    sleep(seconds(120)).await;
    wait_for(&machine, Reason::Ready, 1).await;
    assert_eq!(text(&machine, FLAGS), before);
}

#[tokio::test(start_paused = true)]
async fn nor_is_it_applied_after_crashes_that_the_runtime_caused() {
    for outage in [15, 25, 45, 200] {
        let (api, machine) = joined("").await;
        machine.put(CONFIG, &(api.config() + TYPO));
        machine.state().is_runtime_down = true;
        kubelet::crash(&machine, "the runtime is gone");
        sleep(seconds(outage)).await;
        machine.state().is_runtime_down = false;
        wait_for(&machine, Reason::Ready, 30).await;
        assert!(!text(&machine, FLAGS).contains("max-pod"), "after {outage} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_has_just_got_over_its_crashes_keeps_its_files() {
    let (api, machine) = site("");
    machine.start_agent();
    until(|| machine.state().unit.process.is_some()).await;
    machine.state().is_runtime_down = true;
    sleep(seconds(60)).await;
    machine.state().is_runtime_down = false;
    until(|| machine.state().unit.has_reported).await;
    machine.state().effects.clear();
    machine.put(CONFIG, &(api.config() + TYPO));
    sleep(seconds(60)).await;
    assert!(!was_kubelet_ended(&machine));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_an_outage_kept_from_registering_gets_time_afterwards() {
    for more in ["", CORRECT] {
        let (api, machine) = site("");
        machine.start_agent();
        until(|| machine.state().unit.process.is_some()).await;
        api.stop();
        sleep(seconds(301)).await;
        machine.state().effects.clear();
        api.start();
        machine.put(CONFIG, &(api.config() + more));
        sleep(seconds(60)).await;
        wait_for(&machine, Reason::Ready, 1).await;
        assert!(!was_kubelet_ended(&machine), "with {more:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_that_fails_is_not_tried_at_every_pass() {
    let (api, machine) = site(TYPO);
    stuck_for_long(&machine).await;
    machine.put(FLAGS, "OTHER=\"--max-pod=50\"");
    machine.put(CONFIG, &(api.config() + CORRECT));
    let mut failures = 0;
    for _ in 0..40 {
        sleep(seconds(6)).await;
        failures += usize::from(machine.disk.status().unwrap().message.contains("could not write"));
    }
    assert!((1..10).contains(&failures), "{failures}");
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_keeps_crashing_gets_the_settings_and_keeps_a_persons_changes() {
    let (api, machine) = joined("kubelet-config: {maxPods: 7}\n").await;
    machine.put(kubelet::CONFIG, &(text(&machine, kubelet::CONFIG).replace("7", "lots") + "\nmine: true\n"));
    kubelet::crash(&machine, "stopped");
    sleep(seconds(60)).await;
    machine.put(CONFIG, &(api.config() + "kubelet-config: {maxPods: 8}\n"));
    wait_for(&machine, Reason::Ready, 30).await;
    let config = text(&machine, kubelet::CONFIG);
    assert!(config.contains("maxPods: 8") && config.contains("mine: true"), "{config}");
    assert!(machine.state().runs_pod);
}

#[tokio::test(start_paused = true)]
async fn the_service_does_not_undo_the_flags_of_a_join_by_hand() {
    let (_, machine) = site("");
    let variables = [("MUSTER_KUBELET_ARGS".into(), "max-pod=50".into())];
    let loader = crate::config::Loader::with_environment(machine.host(), Default::default(), variables);
    let mut join =
        crate::reconcile::Agent::new(machine.host(), loader, Request { by_hand: true, ..Request::default() });
    CALLER.scope(machine.clone(), join.pass()).await;
    stuck_for_long(&machine).await;
    assert!(text(&machine, FLAGS).contains("--max-pod=50"));
}

#[tokio::test(start_paused = true)]
async fn a_new_address_reaches_every_file_and_nothing_else_does() {
    for is_released in [false, true] {
        let (api, machine) = joined(WITH_ADDRESS).await;
        if is_released {
            forget_inputs(&machine);
        }
        let paths = [FLAGS, kubelet::CONFIG, "/var/lib/kubelet/muster.conf.d/50-role.conf"];
        machine.put(FLAGS, &format!("# Mine\n{}\n", text(&machine, FLAGS).replace("1\"", "1 --v=2\"")));
        let expected = paths.map(|path| text(&machine, path).replace("10.0.0.1", "10.0.0.9"));
        machine.put(
            CONFIG,
            &(api.config()
                + &WITH_ADDRESS.replace("']", "', max-pods=7, 'provider-id=pending://{node-ip}']")),
        );
        machine.state().addresses = vec![[10, 0, 0, 9].into()];
        sleep(seconds(180)).await;
        wait_for(&machine, Reason::Ready, 1).await;
        assert!(expected.iter().all(|text| text.contains("10.0.0.9")) && expected[0].contains("--v=2"));
        assert_eq!(paths.map(|path| text(&machine, path)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_address_that_cannot_be_recorded_restarts_the_kubelet_once() {
    let (_, machine) = joined("").await;
    machine.put("/var/lib/muster/.record.json.muster-new/in-the-way", "");
    machine.state().addresses = vec![[10, 0, 0, 77].into()];
    sleep(seconds(600)).await;
    let starts = machine
        .state()
        .effects
        .iter()
        .filter(|it| matches!(it, Effect::KubeletEnded { is_restart: true, .. }))
        .count();
    assert!(text(&machine, FLAGS).contains("10.0.0.77"));
    assert_eq!(starts, 1);
}

#[tokio::test(start_paused = true)]
async fn settings_that_do_not_cure_a_crashing_kubelet_are_taken_back() {
    let (api, machine) = joined("").await;
    let before = text(&machine, FLAGS);
    machine.put(CONFIG, &(api.config() + TYPO));
    for _ in 0..120 {
        if text(&machine, FLAGS) != before {
            break;
        }
        kubelet::crash(&machine, "out of memory");
        sleep(seconds(1)).await;
    }
    assert!(text(&machine, FLAGS).contains("max-pod=50"));
    sleep(seconds(60)).await;
    wait_for_change(&machine, Some(ChangeState::Held), 1).await;
    assert_eq!(text(&machine, FLAGS), before);
    assert!(machine.state().runs_pod);
}

#[tokio::test(start_paused = true)]
async fn old_and_new_settings_take_turns_ever_more_slowly_while_neither_works() {
    let (api, machine) = joined("").await;
    machine.put(CONFIG, &(api.config() + CORRECT));
    let edit_config =
        |from, to| machine.put(kubelet::CONFIG, &text(&machine, kubelet::CONFIG).replace(from, to));
    edit_config("cgroupDriver:", "maxPods: lots\ncgroupDriver:");
    kubelet::crash(&machine, "stopped");
    let (mut turns, mut flags) = (Vec::new(), text(&machine, FLAGS));
    for second in 0..3600 {
        sleep(seconds(1)).await;
        if std::mem::replace(&mut flags, text(&machine, FLAGS)) != flags {
            turns.push(second);
        }
    }
    let late = turns.iter().filter(|second| **second >= 1800).count();
    assert!((2..=14).contains(&late), "{turns:?}");
    edit_config("lots", "7");
    wait_for(&machine, Reason::Ready, 60).await;
}

#[tokio::test(start_paused = true)]
async fn a_repair_is_not_held_up_for_ever_by_the_nodes_own_renewals() {
    let (api, machine) = joined("").await;
    let mut backup = api.state().objects.clone();
    backup.retain(|path, _| !path.starts_with(NODES));
    machine.state().addresses = vec![[10, 0, 0, 9].into()];
    sleep(seconds(300)).await;
    api.restore(backup);
    machine.put("/var/lib/kubelet/pki/kubelet-client-current.pem", "");
    machine.start_agent();
    sleep(seconds(90)).await;
    wait_for(&machine, Reason::Ready, 1).await;
    assert!(!machine.state().effects.contains(&Effect::PodRemoved));
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_registered_while_the_agent_was_held_up_is_left_alone() {
    for settings in ["", CORRECT] {
        for held_for in [17, 400] {
            let (api, machine) = site("");
            machine.start_agent();
            until(|| machine.disk.status().is_some_and(|status| status.reason == Reason::Joining)).await;
            let lock = machine.disk.lock_pass().await.unwrap();
            assert_eq!(api.node("w1"), None);
            machine.state().effects.clear();
            machine.put(CONFIG, &(api.config() + settings));
            sleep(seconds(held_for)).await;
            drop(lock);
            wait_for(&machine, Reason::Ready, 20).await;
            assert!(!was_kubelet_ended(&machine), "after {held_for} s, with {settings:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_that_came_back_while_the_agent_waited_for_the_network_is_left_alone() {
    // The seed decides whether a request to a stopped server fails at once, or at its deadline.
    for seed in 0..8 {
        fastrand::seed(seed);
        let (api, machine) = site("");
        machine.start_agent();
        wait_for(&machine, Reason::Ready, 20).await;
        machine.stop_agent();
        kubelet::crash(&machine, "out of memory");
        api.stop();
        sleep(seconds(8)).await;
        machine.start_agent();
        sleep(seconds(1)).await;
        api.start();
        sleep(seconds(30)).await;
        let harm = Effect::KubeletEnded { was_working: true, is_restart: true };
        assert!(!machine.state().effects.contains(&harm), "with seed {seed}");
    }
}
