use std::time::Duration;

use super::world::*;
use crate::model::*;

/// A kubelet that started this many milliseconds ago, under a Node that its forerunner left Ready.
fn restarted(millis: u64, renewed: Option<u64>) -> World {
    World::healthy().with(|w| {
        w.run_kubelet(Duration::from_millis(millis));
        w.seen().lease.as_mut().unwrap().renew_time = renewed.and_then(ago);
    })
}

fn is_ready(world: &World) -> bool {
    world.decide().outcome.unwrap().ready
}

#[test]
fn a_new_kubelet_is_ready_once_it_has_outlived_its_first_renewal_or_posted_itself() {
    assert!(!is_ready(&restarted(3000, Some(3001))));
    assert!(!is_ready(&restarted(3000, Some(900))));
    assert!(is_ready(&restarted(3000, Some(1000))));
    assert!(is_ready(&restarted(700, Some(100)).with(|w| w.node().heartbeat = NOW)));
    let half_started = restarted(700, Some(100)).with(|w| {
        (w.node().heartbeat, w.node().ready) = (NOW, false);
        w.node().ready_message = "container runtime status check may not have completed yet".into();
    });
    assert!(!half_started.decide().outcome.unwrap().kubelet_works);
}

#[test]
fn after_a_crash_it_has_failed_until_it_stays_up() {
    let crashed = |millis| restarted(millis, Some(1500)).with(|w| w.facts.kubelet_crashed = true);
    assert_eq!((crashed(7000).only_reports(), is_ready(&crashed(7000))), (Reason::KubeletFailed, false));
    assert_eq!(crashed(8000).only_reports(), Reason::Ready);
}

#[test]
fn a_kubelet_that_somebody_stopped_is_reported_at_once_and_started_later() {
    let stopped = |lasted| {
        World::healthy().with(|w| {
            (w.facts.kubelet, w.facts.kubelet_stopped_for) = (Kubelet::Stopped, Some(seconds(lasted)))
        })
    };
    assert_eq!(stopped(59).only_reports(), Reason::KubeletFailed);
    assert_eq!(stopped(60).decide().steps, [Step::StartKubelet]);
}

#[test]
fn a_kubelet_that_renews_under_a_node_from_before_its_start_is_restarted() {
    let under_another_boot = |posted_ago: u64| {
        restarted(100_000, Some(1000))
            .with(|w| (w.node().boot_id, w.node().heartbeat) = ("other".into(), NOW - posted_ago))
    };
    assert_eq!(under_another_boot(500).decide().steps, [Step::RestartKubelet]);
    // A returning clone wrote that, and the kubelet sees it and writes over it.
    assert_eq!(under_another_boot(5).decide().steps, []);
}

#[test]
fn a_first_kubelet_that_registers_within_the_second_of_its_start_works_at_once() {
    for (renewed, works) in [(ago(500_000), true), (ago(3000), false)] {
        let mut world = World::healthy();
        world.facts.clock += Duration::from_millis(900);
        world.run_kubelet(Duration::from_millis(700));
        world.node().heartbeat = NOW;
        world.seen().lease.as_mut().unwrap().renew_time = renewed;
        assert_eq!(world.decide().outcome.unwrap().kubelet_works, works);
    }
}
