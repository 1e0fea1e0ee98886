use super::world::*;
use crate::model::*;

fn damaged() -> World {
    World::healthy().with(|w| w.facts.state.credentials = Credentials::Corrupt("empty".into()))
}

#[test]
fn state_with_no_record_keeps_its_name_unless_it_is_an_images() {
    let unrecorded = damaged()
        .with(|w| (w.facts.record, w.facts.machine.hostname) = (None, Some("w1.example.net".into())));
    let idle = unrecorded.clone().with(|w| w.pods = Pods::None);
    let nodeless = |world: World| world.with(|w| w.name().registration = Registration::default());
    for world in [unrecorded.clone(), idle.clone(), nodeless(unrecorded)] {
        let decision = world.decide();
        assert_eq!((decision.repair(), decision.joins_as()), (Some(Repair::Credentials), Some("w1")));
    }
    let image = nodeless(idle).decide();
    assert_eq!((image.repair(), image.joins_as()), (Some(Repair::Reset), Some("w1.example.net")));
}

#[test]
fn a_rotated_ca_does_not_fire_a_pending_name() {
    let renamed = World::healthy()
        .with_new_cluster()
        .with(|w| (w.standing, w.settings.node_name) = (Access::OtherCa, Some("w3".into())));
    assert_eq!(renamed.decide().joins_as(), Some("w3"));
    let rotated = renamed.with(|w| w.name().registration.node = Some(our_node())).decide();
    assert_eq!((rotated.repair(), rotated.joins_as()), (Some(Repair::Credentials), Some("w1")));
}

#[test]
fn a_check_holds_up_new_config_and_not_new_credentials() {
    let swap = damaged().with(|w| w.name().host_problem = Some(problem(Reason::HostNotReady)));
    assert_eq!(swap.decide().repair(), Some(Repair::Credentials));
    let renewing =
        swap.clone().with(|w| w.name().registration.lease.as_mut().unwrap().renew_time = ago(5000));
    assert_eq!(renewing.decide().repair(), Some(Repair::CredentialFiles));
    assert_eq!(swap.with(|w| w.facts.state.configured = false).only_reports(), Reason::HostNotReady);
}

#[test]
fn a_new_board_waits_for_its_row_and_a_clone_with_a_hostname_does_not() {
    let board =
        World::healthy().with_row().with(|w| w.record().identity = hardware("them")).with(World::lose_row);
    assert_eq!(board.decide().reason(), Some(Reason::RoleMissing));
    assert_eq!(board.with(|w| w.facts.machine.hostname = Some("w2".into())).decide().joins_as(), Some("w2"));
}

#[test]
fn join_accepts_a_lost_row_and_leaves_its_labels_to_the_administrator() {
    let lost =
        World::healthy().with_row().with(World::lose_row).with(|w| w.facts.labels_settled_for = seconds(600));
    assert_eq!(lost.only_reports(), Reason::RoleMissing);
    let accepted = lost.with(|w| w.facts.request.by_hand = true).decide();
    assert!(!accepted.saved().unwrap().assignment.has_row && accepted.patch().unwrap().labels.is_empty());
    assert_eq!(accepted.patch().unwrap().annotations["muster.dev/labels"], None);
}

#[test]
fn a_node_returns_to_its_first_address_and_a_cloud_node_may_move_among_single_ones() {
    let moved = World::healthy()
        .with(|w| (w.record().address, w.record().first_address) = (Some(ip(9)), Some(ip(5))));
    assert_eq!(moved.decide().steps, [Step::ChangeAddress(ip(5))]);
    let cloud = |floating: Vec<_>| {
        World::healthy().with(|w| {
            (w.record().address, w.record().floating_addresses) = (Some(ip(9)), Some(floating));
            (w.facts.machine.single_addresses, w.facts.address_lost_for) = (vec![ip(5)], seconds(60));
        })
    };
    assert_eq!(cloud(Vec::new()).decide().steps, [Step::ChangeAddress(ip(5))]);
    assert_eq!(cloud(vec![ip(5)]).only_reports(), Reason::AddressLost);
}

#[test]
fn a_record_alone_ties_a_host_to_no_cluster() {
    let wiped = World::healthy().with_new_cluster().with(|w| {
        (w.facts.state, w.facts.kubelet, w.pods) = (LocalState::default(), Kubelet::Stopped, Pods::None);
        w.standing = Access::Unclear(problem(Reason::HostNotReady));
    });
    assert_eq!(wiped.decide().repair(), Some(Repair::AllFiles));
}

#[test]
fn a_weaker_source_or_role_does_not_take_the_place_of_a_lost_one() {
    let general = |w: &mut World| drop(w.settings.labels.insert("pool".into(), "general".into()));
    let emptied = World::healthy().with_row().with(general).with(|w| {
        w.record().assignment.labels.insert("pool".into(), "/etc/muster/config.d/gpu.yaml".into());
    });
    assert_eq!(emptied.only_reports(), Reason::RoleMissing);

    let matched = World::healthy().with_row().with(general).with(|w| {
        (w.settings.role, w.record().assignment.role_named) = (Some("general".into()), false);
        w.settings.origins.keys.remove("role");
    });
    assert_eq!(matched.only_reports(), Reason::RoleMissing);
    assert!(
        matched.with(|w| w.settings.origins.roles = ["gpu".to_owned()].into()).decide().patch().is_some()
    );
}

#[test]
fn a_name_that_any_machine_would_get_is_no_row() {
    let board = World::healthy().with_row().with(|w| {
        (w.record().identity, w.settings.node_name) = (hardware("them"), Some("serial-w".into()));
    });
    assert_eq!(board.decide().joins_as(), Some("serial-w"));
    let unlisted = board.with(|w| w.settings.origins.is_name_a_pattern = true);
    assert_eq!(unlisted.decide().reason(), Some(Reason::RoleMissing));
}

#[test]
fn a_reset_is_given_up_for_data_that_is_found_and_only_waits_in_doubt() {
    let found = World::healthy().with(|w| {
        (w.record().begun, w.facts.datastore) =
            (Some(Begun { reset: true, ..Begun::default() }), datastore());
    });
    assert_eq!(found.decide().saved().unwrap().begun, None);
    assert_eq!(found.with(|w| w.facts.is_datastore_in_doubt = true).only_reports(), Reason::HoldsDatastore);
}
