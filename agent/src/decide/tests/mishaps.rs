//! Random worlds: a healthy node, and things that happen to it.

use proptest::prelude::*;

use super::world::*;
use crate::model::*;

pub type Change = fn(&mut World);

pub fn in_record(world: &mut World, change: impl FnMut(&mut Record)) {
    world.facts.record.iter_mut().for_each(change);
}

pub fn in_registration(world: &mut World, change: fn(&mut Registration)) {
    if let Access::Accepted(registration) = &mut world.standing {
        change(registration);
    }
    world.name.iter_mut().for_each(|name| change(&mut name.registration));
}

fn damage(world: &mut World, credentials: Credentials) {
    if world.facts.state.present {
        world.facts.state.credentials = credentials;
    }
}

const MISHAPS: &[Change] = &[
    // What destroys takes several things at once, which chance alone would seldom bring together.
    |w| *w = w.clone().with_new_cluster().with(|w| w.standing = silent(600)),
    |w| *w = w.clone().with_new_cluster().with(|w| w.standing = Access::OtherCa),
    |w| {
        *w = w
            .clone()
            .with_new_cluster()
            .with(|w| (w.standing, w.name) = (Access::OtherCa, World::healthy().name))
    },
    |w| {
        w.settings.node_name = Some("w3".into());
        damage(w, Credentials::Missing);
    },
    |w| (w.facts.record, w.pods, w.name) = (None, Pods::None, Ok(NameFacts::default())),
    |w| *w = w.clone().with_new_cluster(),
    |w| (w.facts.state, w.facts.record, w.pods) = (LocalState::default(), None, Pods::None),
    |w| w.facts.record = None,
    |w| in_record(w, |record| record.identity = hardware("them")),
    |w| in_record(w, |record| record.identity = Identity::default()),
    |w| in_record(w, |record| record.outclaimed = true),
    |w| in_record(w, |record| record.left = true),
    |w| in_record(w, |record| record.begun = Some(Begun { reset: true, install: true, ..Begun::default() })),
    |w| in_record(w, |record| record.address = Some(ip(9))),
    |w| in_record(w, |record| record.detour = true),
    |w| in_record(w, |record| record.alive_beside = vec![OTHER_CA.describe()]),
    |w| w.facts.machine.hostname = Some("w2".into()),
    |w| w.facts.machine.single_addresses = vec![ip(5)],
    |w| (w.facts.address_lost_for, w.facts.labels_settled_for) = (seconds(600), seconds(600)),
    |w| w.facts.request.by_hand = true,
    |w| w.settings.node_name = Some("w3".into()),
    |w| w.settings.reset = ResetPolicy::Always,
    |w| w.settings.labels = [("tier".to_owned(), "web".to_owned())].into(),
    |w| w.settings.local_balancer = Some(true),
    |w| w.settings.origins.sources.clear(),
    World::lose_row,
    |w| (w.facts.kubelet, w.facts.kubelet_process) = (Kubelet::Stopped, None),
    |w| w.run_kubelet(seconds(2)),
    |w| w.pods = Pods::None,
    |w| w.pods = Pods::Unknown("no answer".into()),
    |w| damage(w, Credentials::Missing),
    |w| damage(w, Credentials::Expired),
    |w| damage(w, Credentials::Corrupt("cut".into())),
    |w| w.standing = Access::OtherCa,
    |w| w.standing = Access::Refused(seconds(600)),
    |w| w.standing = silent(600),
    |w| in_registration(w, |seen| seen.node = None),
    |w| {
        in_registration(w, |seen| seen.deleted = seen.node.take().map(|node| Node { cordoned: true, ..node }))
    },
    |w| in_registration(w, |seen| seen.node = Some(their_node())),
    |w| in_registration(w, |seen| seen.node.iter_mut().for_each(|node| node.cordoned = true)),
    |w| in_registration(w, |seen| seen.lease = None),
    |w| in_registration(w, |seen| seen.lease = lease(Some(their_claim()))),
    |w| w.name.iter_mut().for_each(|name| name.unchanged_for = seconds(600)),
];

/// Whether the node has a row, and which mishaps follow.
type History = (bool, Vec<usize>);

pub fn histories() -> impl Strategy<Value = History> {
    (any::<bool>(), prop::collection::vec(0..MISHAPS.len(), 0..7))
}

pub fn world_after((has_row, picks): History) -> World {
    let start = if has_row { World::healthy().with_row() } else { World::healthy() };
    picks.into_iter().fold(start, |world, pick| world.with(MISHAPS[pick]))
}
