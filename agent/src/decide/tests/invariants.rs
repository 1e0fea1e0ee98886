//! The rules of `docs/repairs.md`, over random worlds.

use std::cell::RefCell;
use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use super::mishaps::{Change, histories, in_record, in_registration, world_after};
use super::world::*;
use crate::decide::{gate, is_disowned, present_name};
use crate::model::*;

fn for_all_worlds(check: impl Fn(World) -> Result<(), TestCaseError>) {
    let result = TestRunner::new(Config { cases: 3000, ..crate::testing::seeded() })
        .run(&histories(), |history| check(world_after(history)));
    result.unwrap_or_else(|failure| panic!("{failure}"));
}

/// No world does the harm once it is made to fit the premise. Without the premise, worlds must do it
/// in each of these rows, or the rule would hold only because the generator never gets there.
#[track_caller]
fn rule(premise: Change, harms: fn(&Decision) -> bool, rows: &[u8]) {
    let harmful_rows = RefCell::new(BTreeSet::new());
    for_all_worlds(|world| {
        if !rows.iter().all(|row| harmful_rows.borrow().contains(row)) {
            let free = world.decide();
            harmful_rows.borrow_mut().extend(free.rows.iter().copied().filter(|_| harms(&free)));
        }
        let bound = world.with(premise).decide();
        prop_assert!(!harms(&bound), "{:?}", bound.described());
        Ok(())
    });
    let reached = harmful_rows.into_inner();
    assert!(rows.iter().all(|row| reached.contains(row)), "only {reached:?} harm without the premise");
}

fn repairs(decision: &Decision) -> bool {
    decision.repair().is_some()
}

fn resets(decision: &Decision) -> bool {
    decision.repair() == Some(Repair::Reset)
}

/// A kubelet with another cluster's credentials ends its pods as surely as a reset does.
fn changes_cluster_or_name(decision: &Decision) -> bool {
    let facts = &decision.facts;
    let other_ca = facts.cluster.iter().flatten().any(|cluster| Some(&cluster.ca) != facts.state.ca.as_ref());
    let other_name = decision.joins_as() != facts.state.name.as_deref();
    repairs(decision) && facts.state.present && (resets(decision) || other_ca || other_name)
}

fn stops_the_kubelet(decision: &Decision) -> bool {
    let stops = |step: &Step| {
        matches!(step, Step::StopKubelet | Step::Finish | Step::Join { .. } | Step::ChangeAddress(_))
    };
    decision.steps.iter().any(stops)
}

fn moves(decision: &Decision) -> bool {
    decision.steps.iter().any(|step| matches!(step, Step::ChangeAddress(_)))
}

fn nobody_asks(world: &mut World) {
    (world.facts.request.by_hand, world.settings.reset) = (false, ResetPolicy::Auto);
}

/// Takes away all proof that the state is another machine's, or that its cluster was replaced.
fn no_proof(world: &mut World) {
    in_record(world, |record| {
        (record.identity, record.outclaimed, record.begun) = (hardware("us"), false, None)
    });
    in_registration(world, |seen| {
        seen.lease = None;
        seen.node = seen.node.take().filter(|node| node.system_uuid == "US");
    });
    if matches!(world.standing, Access::OtherCa) {
        world.standing = silent(600);
    }
}

#[test]
fn the_generator_reaches_every_row() {
    let rows = RefCell::new(BTreeSet::new());
    for_all_worlds(|world| {
        let with_data = world.clone().with(|w| w.facts.datastore = datastore());
        rows.borrow_mut().extend([world.decide().rows, with_data.decide().rows].concat());
        Ok(())
    });
    let table = include_str!("../../../../docs/repairs.md").lines();
    let documented: BTreeSet<u8> =
        table.filter_map(|line| line.split('|').nth(1)?.trim().parse().ok()).collect();
    assert_eq!(rows.into_inner(), documented);
}

#[test]
fn a_node_that_may_run_pods_moves_only_on_proof_or_a_persons_word() {
    let premise: Change = |w| {
        nobody_asks(w);
        no_proof(w);
        if w.pods == Pods::None {
            w.pods = Pods::Running;
        }
    };
    rule(premise, changes_cluster_or_name, &[3, 11, 12]);
}

#[test]
fn nor_does_an_idle_one_that_has_seen_both_clusters_alive() {
    let premise: Change = |w| {
        w.facts.record.get_or_insert_with(|| World::healthy().record().clone());
        nobody_asks(w);
        no_proof(w);
        in_record(w, |record| record.alive_beside = vec![OTHER_CA.describe()]);
    };
    rule(premise, changes_cluster_or_name, &[3, 11, 12]);
}

#[test]
fn a_repair_in_the_nodes_own_cluster_keeps_its_name_whoever_asks() {
    let premise: Change = |w| {
        w.facts.record.get_or_insert_with(|| World::healthy().record().clone());
        no_proof(w);
        (w.settings.trust, w.cluster) = (World::healthy().settings.trust, World::healthy().cluster);
    };
    let renames = |decision: &Decision| {
        repairs(decision)
            && present_name(&decision.facts).is_some_and(|name| decision.joins_as() != Some(name))
    };
    rule(premise, renames, &[12]);
}

#[test]
fn silence_and_absence_stop_no_kubelet() {
    let premise: Change = |w| {
        no_proof(w);
        in_record(w, |record| record.left = false);
        in_registration(w, |seen| seen.deleted = None);
    };
    rule(premise, |decision| decision.steps.contains(&Step::StopKubelet), &[2, 3, 6]);
}

#[test]
fn a_claim_that_a_restore_brought_back_stops_no_kubelet() {
    let premise: Change = |w| {
        w.facts.record = World::healthy().facts.record;
        w.facts.state = World::healthy().facts.state;
        in_registration(w, |seen| {
            (seen.lease, seen.deleted) = (lease(Some(Claim { at: Some(NOW - 601), ..their_claim() })), None);
        });
    };
    rule(premise, |decision| decision.steps.contains(&Step::StopKubelet), &[2, 3, 6]);
}

#[test]
fn a_datastore_hosts_kubelet_is_never_stopped_or_gated() {
    rule(|w| w.facts.datastore = datastore(), stops_the_kubelet, &[1, 2, 3, 6, 8, 11, 12, 13]);
    for_all_worlds(|world| {
        let refusal = world.facts.record.and_then(|record| gate(&record, &hardware("us"), &datastore()));
        prop_assert_eq!(refusal, None);
        Ok(())
    });
}

#[test]
fn an_outage_a_403_or_a_wrong_clock_of_our_cluster_replaces_nothing() {
    let premises: [Change; 4] = [
        |w| w.cluster = Err(problem(Reason::ServerUnreachable)),
        |w| w.cluster = Err(problem(Reason::CaMismatch)),
        |w| w.name = Err(problem(Reason::ClockSkew)),
        |w| w.name = Err(problem(Reason::CredentialsRejected)),
    ];
    premises.into_iter().for_each(|premise| rule(premise, repairs, &[3, 11, 12, 13]));
}

#[test]
fn an_unclear_answer_about_our_own_credentials_replaces_nothing() {
    let repairs_after_asking =
        |decision: &Decision| repairs(decision) && decision.asked.contains(&Question::Standing);
    rule(
        |w| w.standing = Access::Unclear(problem(Reason::CredentialsRejected)),
        repairs_after_asking,
        &[3, 11, 12],
    );
}

#[test]
fn nothing_destructive_follows_from_could_not_tell() {
    rule(|w| w.facts.state.credentials = Credentials::Unknown("EIO".into()), repairs, &[3, 11, 12, 13]);
    let takes_away = |decision: &Decision| repairs(decision) || moves(decision) || decision.removes_a_label();
    rule(
        |w| w.settings.incomplete = Some(problem(Reason::WaitingForConfig)),
        takes_away,
        &[3, 8, 11, 12, 13],
    );
    let acts = |decision: &Decision| !decision.steps.is_empty();
    let all_rows = [1, 2, 3, 4, 5, 6, 7, 8, 11, 12, 13];
    rule(|w| w.facts.unreadable_record = Some(problem(Reason::HostNotReady)), acts, &all_rows);
}

#[test]
fn a_retirement_spares_a_datastore_a_paused_node_and_any_other_name() {
    let retires = |world: &World, name: &str| {
        world
            .clone()
            .with(|w| w.settings.retired = Some(retirement(name)))
            .decide()
            .steps
            .contains(&Step::Retire)
    };
    let premises: [Change; 5] = [
        |w| w.settings.reset = ResetPolicy::Never,
        |w| w.facts.datastore = datastore(),
        |w| w.facts.node_type = NodeType::ControlPlane,
        |w| w.facts.pause = Some(Pause { until: None }),
        |w| w.facts.unreadable_record = Some(problem(Reason::HostNotReady)),
    ];
    let has_retired = RefCell::new(false);
    for_all_worlds(|world| {
        *has_retired.borrow_mut() |= retires(&world, "w1");
        prop_assert!(!retires(&world, "w99") && !world.decide().steps.contains(&Step::Retire));
        prop_assert!(!premises.iter().any(|premise| retires(&world.clone().with(premise), "w1")));
        Ok(())
    });
    assert!(has_retired.into_inner());
}

#[test]
fn reset_never_holds() {
    rule(|w| w.settings.reset = ResetPolicy::Never, resets, &[3, 12]);
}

#[test]
fn a_label_goes_only_after_whole_settings_have_lacked_it_for_a_while() {
    let premises: [Change; 3] = [
        |w| (w.facts.labels_settled_for, w.facts.request.by_hand) = (seconds(59), false),
        |w| {
            w.lose_row();
            w.settings.origins.sources.insert(Origins::FETCHED.to_owned());
        },
        |w| {
            w.facts.record = World::healthy().with_row().facts.record;
            w.settings.origins.sources.clear();
        },
    ];
    premises.into_iter().for_each(|premise| rule(premise, Decision::removes_a_label, &[8]));
}

#[test]
fn an_address_changes_only_after_a_lasting_loss_and_never_to_a_floating_one() {
    rule(|w| (w.facts.address_lost_for, w.facts.request.by_hand) = (seconds(59), false), moves, &[8]);
    rule(|w| w.facts.machine.single_addresses = vec![ip(5)], moves, &[8]);
}

#[test]
fn ready_means_this_kubelet_process() {
    let premises: [Change; 3] = [
        |w| (w.facts.kubelet, w.facts.kubelet_process) = (Kubelet::Stopped, None),
        |w| w.facts.kubelet_process = None,
        |w| w.run_kubelet(seconds(30)),
    ];
    let says_ready = |decision: &Decision| decision.outcome.as_ref().is_some_and(|outcome| outcome.ready);
    premises.into_iter().for_each(|premise| rule(premise, says_ready, &[5, 8]));
}

#[test]
fn another_machines_credentials_start_no_kubelet() {
    for_all_worlds(|world| {
        let decision = world.decide();
        let is_at_stake = is_disowned(&Facts { record: world.facts.record, ..decision.facts.clone() });
        let starts = |step: &Step| {
            !matches!(step, Step::SaveRecord(_) | Step::StopKubelet | Step::Join { .. } | Step::Finish)
        };
        prop_assert!(!is_at_stake || !decision.steps.iter().any(starts), "{:?}", decision.described());
        Ok(())
    });
}

/// What the steps leave behind, in a cluster that works.
fn carry_out(world: &mut World, decision: &Decision) {
    for step in &decision.steps {
        match step {
            Step::SaveRecord(record) => world.facts.record = Some(*record.clone()),
            Step::StopKubelet => world.facts.kubelet = Kubelet::Stopped,
            Step::StartKubelet | Step::RestartKubelet => {
                world.run_kubelet(seconds(600));
                in_registration(world, |seen| seen.node = seen.node.take().or(Some(our_node())));
            }
            Step::Finish => world.record().begun = None,
            Step::Join { claim, .. } => {
                let (joined, ca) = (World::healthy(), Some(world.cluster().ca.clone()));
                let name = decision.joins_as().map(str::to_owned);
                world.facts.state = LocalState { name: name.clone(), ca: ca.clone(), ..joined.facts.state };
                let (claim_id, claimed_at) = (Some(claim.id.clone()), claim.at);
                world.facts.record =
                    Some(Record { name, ca, claim_id, claimed_at, ..joined.facts.record.unwrap() });
                world.run_kubelet(seconds(600));
                world.standing = joined.standing;
                world.seen().lease = lease(Some(claim.clone()));
            }
            Step::RestoreClaim(claim) => world.seen().lease = lease(Some(claim.clone())),
            Step::PatchNode(patch) => {
                let node = world.node();
                for (map, changes) in
                    [(&mut node.labels, &patch.labels), (&mut node.annotations, &patch.annotations)]
                {
                    map.retain(|key, _| !changes.contains_key(key));
                    map.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
                }
            }
            Step::RememberControlPlanes => world.record().control_planes_at = NOW,
            Step::ChangeServer(_) => world.record().detour = false,
            Step::UseBalancer(_) => world.facts.state.server = balancer::endpoint().ok(),
            Step::ChangeAddress(address) => world.record().address = Some(*address),
            other => panic!("{other} was not expected"),
        }
    }
}

#[test]
fn repeated_passes_settle_after_at_most_one_reset() {
    for_all_worlds(|mut world| {
        let mut count = 0;
        for _ in 0..9 {
            let decision = world.decide();
            if decision.steps.is_empty() {
                break;
            }
            count += usize::from(resets(&decision));
            carry_out(&mut world, &decision);
        }
        prop_assert!(world.decide().steps.is_empty(), "{:?}", world.decide().described());
        prop_assert!(count <= 1);
        Ok(())
    });
}
