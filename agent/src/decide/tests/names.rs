use super::world::*;
use crate::model::*;

/// What a blank host does about a name after its Lease has been quiet for so long: `None` is to take it.
fn verdict(world: &World, quiet: u64) -> Option<Reason> {
    world.clone().with(|w| w.name().unchanged_for = seconds(quiet)).decide().reason()
}

#[track_caller]
fn assert_taken_after(world: &World, wait: u64) {
    assert_eq!(verdict(world, wait), None);
    if wait > 0 {
        assert_eq!(verdict(world, wait - 1), Some(Reason::WaitingForPredecessor));
    }
}

fn held(node: Option<Node>, claim: Option<Claim>) -> World {
    World::blank().with(|w| {
        w.name().registration = Registration { node, lease: lease(claim), ..Registration::default() }
    })
}

#[test]
fn a_control_planes_name_is_never_taken() {
    let labels = [("node-role.kubernetes.io/control-plane".to_owned(), String::new())].into();
    let world = held(Some(Node { labels, ..our_node() }), Some(our_claim()));
    assert_eq!(verdict(&world, 9999), Some(Reason::NameConflict));
}

#[test]
fn a_free_name_is_taken_at_once_unless_it_was_just_held() {
    assert_taken_after(&World::blank(), 0);
    assert_taken_after(&World::blank().with(|w| w.name().registration.node = Some(Node::default())), 0);
    assert_taken_after(&World::blank().with(|w| w.name().was_held = true), 30);
}

#[test]
fn a_reimaged_machine_takes_its_name_at_once() {
    for world in [
        held(Some(our_node()), Some(our_claim())),
        held(Some(our_node()), None),
        held(None, Some(our_claim())),
    ] {
        assert_taken_after(&world, 0);
    }
}

#[test]
fn a_name_that_renews_is_not_taken_even_by_a_twin_or_on_request() {
    let twin = Claim { hardware: hardware("us"), ..their_claim() };
    for claim in [their_claim(), twin] {
        // The Node shows this host, as after its own kubelet ran for a moment.
        let world = held(Some(our_node()), Some(claim))
            .with(|w| (w.name().seen_to_renew, w.facts.request.take_name) = (true, true));
        assert_eq!(verdict(&world, 29), Some(Reason::NameConflict));
    }
}

#[test]
fn the_same_machine_or_address_waits_30_s() {
    assert_taken_after(&held(Some(Node { system_uuid: "us".into(), ..their_node() }), None), 30);
    assert_taken_after(&held(Some(Node { internal_addresses: vec![ip(5)], ..their_node() }), None), 30);
}

#[test]
fn any_other_holder_is_given_longer() {
    let world = held(Some(their_node()), Some(their_claim()));
    assert_taken_after(&world, 300);
    assert_taken_after(&held(None, Some(their_claim())), 300);
    assert_taken_after(&world.clone().with(|w| w.facts.request.take_name = true), 30);
    assert_eq!(verdict(&world.with(|w| w.settings.take_name_after = None), 9999), Some(Reason::NameConflict));
}

#[test]
fn having_no_identifiers_never_means_this_machine() {
    let bare = Claim { hardware: Identity::default(), address: None, ..their_claim() };
    let world = held(None, Some(bare))
        .with(|w| (w.facts.machine.identity, w.facts.machine.system_uuid) = (Identity::default(), None));
    assert_taken_after(&world, 300);
}

#[test]
fn a_claim_that_went_with_a_lost_record_does_not_displace_its_own_machine() {
    let mut world = World::healthy().with(|w| w.facts.record = None);
    world.facts.record = world.decide().saved().cloned();
    world.seen().lease = lease(Some(Claim { id: "forgotten".into(), at: Some(NOW - 60), ..our_claim() }));
    assert_eq!(world.decide().steps[0], Step::RestoreClaim(Claim { at: Some(NOW), ..our_claim() }));
}
