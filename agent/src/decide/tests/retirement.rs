use super::world::*;
use crate::model::*;

fn retired() -> World {
    World::healthy().with(|w| {
        (w.settings.retired, w.settings.incomplete) =
            (Some(retirement("w1")), Some(problem(Reason::Retired)));
        w.workloads = Ok(vec![Pod::default()]);
    })
}

#[test]
fn a_retired_node_is_cordoned_and_drained_before_it_leaves() {
    assert_eq!(retired().decide().steps, [Step::Cordon("retirement")]);
    let cordoned = retired().with(|w| w.node().cordoned = true);
    assert_eq!(cordoned.decide().steps, [Step::Evict(vec![Pod::default()])]);
    assert_eq!(cordoned.clone().with(|w| w.workloads = Ok(Vec::new())).decide().steps, [Step::Retire]);
    let cut_off = cordoned.clone().with(|w| w.workloads = Err(problem(Reason::ServerUnreachable)));
    assert_eq!(cut_off.only_reports(), Reason::Retired);
    assert_eq!(cut_off.with(|w| w.pods = Pods::None).decide().steps, [Step::Retire]);
    assert_eq!(retired().with(|w| w.standing = silent(86_400)).only_reports(), Reason::Retired);
    let stopped = cordoned.with(|w| w.facts.kubelet = Kubelet::Stopped);
    assert_eq!(stopped.decide().steps, [Step::Evict(vec![Pod::default()])]);
    let evicted = stopped.with(|w| w.workloads = Ok(vec![Pod { is_terminating: true, ..Pod::default() }]));
    assert_eq!(evicted.decide().steps, [Step::Retire]);
}

#[test]
fn the_word_of_another_clusters_service_or_a_stale_replica_moves_nothing() {
    let of_another = Retirement { pins: vec![OTHER_CA.pins()[0].to_string()], ..retirement("w1") };
    for order in [of_another, Retirement { at: Some(NOW - 601), ..retirement("w1") }] {
        assert_eq!(retired().with(|w| w.settings.retired = Some(order)).decide().steps, []);
    }
}

#[test]
fn a_working_node_that_loses_its_binding_works_on() {
    for reason in [Reason::WaitingForApproval, Reason::IdentityUnavailable] {
        let decision = World::healthy().with(|w| w.settings.incomplete = Some(problem(reason))).decide();
        assert!(decision.steps.is_empty() && decision.outcome.unwrap().ready);
    }
}

#[test]
fn the_host_takes_its_nodes_name_only_if_asked_and_never_a_pending_one() {
    let renamed = World::healthy().with_row().with(|w| w.facts.machine.hostname = Some("dhcp-7".into()));
    let sets = |world: &World| world.decide().steps.iter().any(|step| matches!(step, Step::SetHostname(_)));
    assert!(!sets(&renamed));
    let asked = renamed.with(|w| w.settings.set_hostname = true);
    assert!(asked.decide().steps.contains(&Step::SetHostname("w1".into())));
    assert!(!sets(&asked.with(|w| w.settings.node_name = Some("w2".into()))));
}
