use proptest::prelude::*;
use proptest::test_runner::Config;

use super::world::*;
use crate::decide::is_disowned;
use crate::model::*;

fn silent(lasted: u64) -> Standing {
    Standing::Silent(seconds(lasted), problem(Reason::ServerUnreachable))
}

fn in_record(world: &mut World, change: fn(&mut Record)) {
    world.facts.record.iter_mut().for_each(change);
}

fn in_registration(world: &mut World, change: fn(&mut Registration)) {
    if let Standing::Accepted(registration) = &mut world.standing {
        change(registration);
    }
    world.name.iter_mut().for_each(|name| change(&mut name.registration));
}

/// Things that happen to a healthy node.
const MISHAPS: &[fn(&mut World)] = &[
    |w| *w = w.clone().with_new_cluster(),
    |w| (w.facts.state, w.facts.record) = (LocalState::default(), None),
    |w| w.facts.record = None,
    |w| in_record(w, |record| record.identity = hardware("them")),
    |w| in_record(w, |record| record.identity = Identity::default()),
    |w| in_record(w, |record| record.outclaimed = true),
    |w| in_record(w, |record| record.left = true),
    |w| in_record(w, |record| record.address = Some(ip(9))),
    |w| in_record(w, |record| record.detour = true),
    |w| w.facts.machine.hostname = Some("w2".into()),
    |w| w.settings.node_name = Some("w3".into()),
    |w| w.settings.reset = ResetPolicy::Always,
    |w| w.settings.labels = [("pool".to_owned(), "gpu".to_owned())].into(),
    |w| w.facts.kubelet = Kubelet::Stopped,
    |w| w.facts.state.credentials = Credentials::Missing,
    |w| {
        if w.facts.state.present {
            w.facts.state.credentials = Credentials::Expired;
        }
    },
    |w| w.facts.state.credentials = Credentials::Corrupt("cut".into()),
    |w| w.standing = Standing::OtherCa,
    |w| w.standing = Standing::Refused(seconds(600)),
    |w| w.standing = silent(600),
    |w| in_registration(w, |seen| seen.node = None),
    |w| in_registration(w, |seen| seen.node = Some(their_node())),
    |w| in_registration(w, |seen| seen.node.iter_mut().for_each(|node| node.cordoned = true)),
    |w| in_registration(w, |seen| seen.lease = None),
    |w| in_registration(w, |seen| seen.lease = lease(Some(their_claim()))),
    |w| w.name.iter_mut().for_each(|name| name.unchanged_for = seconds(600)),
];

fn worlds() -> impl Strategy<Value = World> {
    prop::collection::vec(0..MISHAPS.len(), 0..6)
        .prop_map(|picks| picks.into_iter().fold(World::healthy(), |world, pick| world.with(MISHAPS[pick])))
}

/// What the steps leave behind, in a cluster that works.
fn carry_out(world: &mut World, decision: &Decision) {
    for step in &decision.steps {
        match step {
            Step::SaveRecord(record) => world.facts.record = Some(*record.clone()),
            Step::StopKubelet => world.facts.kubelet = Kubelet::Stopped,
            Step::StartKubelet | Step::RestartKubelet => {
                world.facts.kubelet = Kubelet::Running(seconds(600));
                in_registration(world, |seen| seen.node = seen.node.take().or(Some(our_node())));
            }
            Step::Join { claim, .. } => {
                let Some(Question::Name(name)) = decision.asked.last() else {
                    panic!("joined with no certificate")
                };
                let (joined, ca) = (World::healthy(), Some(world.cluster().ca.clone()));
                world.facts.state =
                    LocalState { name: Some(name.clone()), ca: ca.clone(), ..joined.facts.state };
                let claim_id = Some(claim.id.clone());
                world.facts.record =
                    Some(Record { name: Some(name.clone()), ca, claim_id, ..joined.facts.record.unwrap() });
                (world.facts.kubelet, world.standing) = (joined.facts.kubelet, joined.standing);
                world.seen().lease = lease(Some(claim.clone()));
            }
            Step::RestoreClaim(claim) => world.seen().lease = lease(Some(claim.clone())),
            Step::PatchNode(patch) => {
                let set = |(key, value): (&String, &Option<String>)| Some((key.clone(), value.clone()?));
                world.node().labels.extend(patch.labels.iter().filter_map(set));
                world.node().annotations.extend(patch.annotations.iter().filter_map(set));
            }
            Step::RememberControlPlanes => world.record().control_planes_at = NOW,
            Step::ChangeServer(_) => world.record().detour = false,
            Step::ChangeAddress(address) => world.record().address = Some(*address),
            other => panic!("{other} was not expected"),
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, ..crate::testing::seeded() })]

    #[test]
    fn an_outage_a_403_or_a_wrong_clock_of_our_cluster_replaces_nothing(
        world in worlds(),
        reason in prop::sample::select(vec![Reason::ServerUnreachable, Reason::CredentialsRejected, Reason::ClockSkew, Reason::CaMismatch]),
    ) {
        prop_assert_eq!(world.clone().with(|w| w.cluster = Err(problem(reason))).decide().repair(), None);
        prop_assert_eq!(world.with(|w| w.name = Err(problem(reason))).decide().repair(), None);
    }

    #[test]
    fn an_unclear_answer_about_our_own_credentials_replaces_nothing(world in worlds()) {
        let decision = world.with(|w| w.standing = Standing::Unclear(problem(Reason::CredentialsRejected))).decide();
        if decision.asked.contains(&Question::Standing) {
            prop_assert!(decision.steps.iter().all(|step| *step == Step::StartKubelet), "{decision:?}");
        }
    }

    #[test]
    fn nothing_destructive_follows_from_could_not_tell(world in worlds()) {
        let unreadable = world.clone().with(|w| w.facts.state.credentials = Credentials::Unknown("EIO".into()));
        prop_assert_eq!(unreadable.decide().repair(), None);
        let unconfigured = world.clone().with(|w| w.settings.incomplete = Some(problem(Reason::WaitingForConfig)));
        prop_assert_eq!(unconfigured.decide().repair(), None);
        let nameless = world.with(|w| (w.facts.record, w.facts.state.ca, w.facts.state.name) = (None, None, None));
        prop_assert_ne!(nameless.decide().repair(), Some(Repair::Reset));
    }

    #[test]
    fn a_datastore_host_is_never_reset_or_stopped(world in worlds()) {
        let decision = world.with(|w| w.facts.datastore = Datastore::Possible("etcd".into())).decide();
        prop_assert!(decision.repair().is_none() && !decision.steps.contains(&Step::StopKubelet), "{decision:?}");
    }

    #[test]
    fn reset_never_holds(world in worlds()) {
        prop_assert_ne!(world.with(|w| w.settings.reset = ResetPolicy::Never).decide().repair(), Some(Repair::Reset));
    }

    #[test]
    fn another_machines_credentials_start_no_kubelet(world in worlds()) {
        let steps = world.decide().steps;
        let asked = world.decide().asked.contains(&Question::Standing);
        if is_disowned(&Facts { standing: asked.then_some(world.standing), ..world.facts }) {
            let harmless = |step: &Step| matches!(step, Step::SaveRecord(_) | Step::StopKubelet | Step::Join { .. });
            prop_assert!(steps.iter().all(harmless), "{steps:?}");
        }
    }

    #[test]
    fn repeated_passes_settle_after_at_most_one_reset(mut world in worlds()) {
        let mut resets = 0;
        for _ in 0..6 {
            let decision = world.decide();
            resets += usize::from(decision.repair() == Some(Repair::Reset));
            carry_out(&mut world, &decision);
        }
        prop_assert_eq!(world.decide().steps, []);
        prop_assert!(resets <= 1);
    }
}
