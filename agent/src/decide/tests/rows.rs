use super::world::*;
use crate::decide::gate;
use crate::model::*;

#[test]
fn row_1_finishes_what_was_begun_but_not_over_a_datastore() {
    let begun = World::healthy()
        .with(|w| w.record().begun = Some(Begun { reset: true, install: true, ..Begun::default() }));
    assert_eq!(begun.decide().steps, [Step::Finish]);
    let over_data = begun.clone().with(|w| w.facts.datastore = datastore()).decide();
    assert_eq!((over_data.steps.len(), over_data.reason()), (1, Some(Reason::HoldsDatastore)));
    assert_eq!(over_data.saved().unwrap().begun, None);
    let clone = begun.with(|w| w.record().identity = hardware("them"));
    assert!(!clone.decide().steps.contains(&Step::Finish), "the staged key is the original's");
}

#[test]
fn row_2_keeps_a_node_out_but_not_its_clone() {
    let left = World::blank().with(|w| {
        w.facts.record = Some(Record { identity: hardware("us"), left: true, ..Record::default() })
    });
    assert_eq!(left.only_reports(), Reason::Left);
    assert_eq!(
        left.with(|w| w.record().identity = hardware("them")).decide().repair(),
        Some(Repair::AllFiles)
    );
}

#[test]
fn row_3_stops_a_clone_without_using_its_credentials() {
    let clone = World::healthy().with(|w| {
        w.record().identity = hardware("them");
        w.name = Err(problem(Reason::CsrPending));
    });
    let decision = clone.decide();
    assert_eq!(decision.steps, [Step::StopKubelet]);
    assert!(!decision.asked.contains(&Question::Standing));
    assert_eq!(clone.with(|w| w.facts.datastore = datastore()).only_reports(), Reason::HoldsDatastore);
}

#[test]
fn row_3_stops_and_marks_a_node_whose_name_was_taken() {
    for claim in [their_claim(), Claim { id: "twin".into(), at: Some(NOW), ..our_claim() }] {
        let decision = World::healthy()
            .with(|w| {
                w.seen().lease = lease(Some(claim));
                w.cluster = Err(problem(Reason::WaitingForConfig));
            })
            .decide();
        assert!(decision.saved().unwrap().outclaimed && decision.steps.contains(&Step::StopKubelet));
    }
}

#[test]
fn row_3_takes_unrecorded_or_unidentified_state_for_foreign_if_its_node_is_elsewhere() {
    let elsewhere = World::healthy().with(|w| {
        *w.seen() = Registration { node: Some(their_node()), lease: lease(None), ..Registration::default() };
        w.facts.machine.hostname = Some("w2".into());
        w.name = Ok(NameFacts::default());
    });
    for world in [
        elsewhere.clone().with(|w| w.facts.record = None),
        elsewhere.with(|w| w.record().identity = Identity::default()),
    ] {
        let decision = world.decide();
        assert!(decision.steps.contains(&Step::StopKubelet));
        assert_eq!(
            (decision.asked.last(), decision.repair()),
            (Some(&Question::Name("w2".into())), Some(Repair::Reset))
        );
    }
}

#[test]
fn row_4_starts_the_kubelet_and_backs_off() {
    let stopped = World::healthy().with(|w| w.facts.kubelet = Kubelet::Stopped);
    assert_eq!(stopped.decide().steps, [Step::StartKubelet]);
    assert_eq!(stopped.clone().with(|w| w.standing = silent(0)).decide().steps, [Step::StartKubelet]);
    let failing = stopped.with(|w| w.record().kubelet_restarts = RepairBackoff { count: 3, at: NOW });
    assert_eq!(failing.only_reports(), Reason::KubeletFailed);
    assert!(!failing.decide().outcome.unwrap().ready);
}

#[test]
fn row_5_leaves_a_working_cluster_only_when_told_to() {
    let member = World::healthy().with_new_cluster();
    let decision = member.decide();
    assert_eq!((decision.steps.len(), decision.reason()), (1, Some(Reason::MemberOfOtherCluster)));
    assert_eq!(decision.saved().unwrap().alive_beside, [OTHER_CA.describe()]);
    assert_eq!(
        member.clone().with(|w| w.settings.reset = ResetPolicy::Always).decide().repair(),
        Some(Repair::Reset)
    );
    let wrong_pin = member.with(|w| w.cluster = Err(problem(Reason::CaMismatch)));
    assert_eq!(wrong_pin.only_reports(), Reason::Ready);
    assert_eq!(wrong_pin.decide().outcome.unwrap().dissent.unwrap().reason, Reason::CaMismatch);
}

#[test]
fn row_6_takes_a_drained_nodes_deletion_for_a_farewell() {
    let missing = World::healthy().with(|w| w.node().cordoned = true).with(|w| {
        w.facts.record = w.decide().saved().cloned();
        w.seen().node = None;
    });
    assert_eq!(missing.decide().steps, [Step::RestartKubelet], "it may be a restore");
    let deleted = missing.with(|w| w.seen().deleted = Some(Node { cordoned: true, ..our_node() }));
    assert!(deleted.decide().saved().unwrap().left && deleted.decide().steps.contains(&Step::StopKubelet));
    let stopped = deleted.with(|w| w.facts.kubelet = Kubelet::Stopped);
    assert_eq!(stopped.decide().reason(), Some(Reason::Left));
    let left = stopped.with(|w| w.facts.record = w.decide().saved().cloned());
    assert_eq!(left.only_reports(), Reason::Left);
    let taken = left.clone().with(|w| w.seen().node = Some(Node { uid: "new".into(), ..their_node() }));
    assert_eq!(taken.only_reports(), Reason::Left);
    assert!(!left.with(|w| w.seen().node = Some(our_node())).decide().saved().unwrap().left);
}

#[test]
fn row_7_restarts_a_kubelet_that_has_had_time() {
    let deleted = World::healthy().with(|w| w.seen().node = None);
    let slow = deleted.clone().with(|w| {
        w.run_kubelet(seconds(59));
        w.record().kubelet_restarts = RepairBackoff { count: 2, at: NOW - 59 };
    });
    assert_eq!(slow.only_reports(), Reason::Joining);
    assert_eq!(
        (deleted.decide().steps, deleted.decide().reason()),
        (vec![Step::RestartKubelet], Some(Reason::NodeDeleted))
    );
    assert_eq!(
        deleted.with(|w| w.facts.kubelet = Kubelet::Running(seconds(2))).only_reports(),
        Reason::Joining
    );
}

#[test]
fn row_8_needs_no_settings_and_asks_one_question() {
    for world in [World::healthy(), World::healthy().with(|w| w.settings = Settings::default())] {
        // The drift is told from the disk.
        let asked: Vec<_> = world.decide().asked.into_iter().filter(|it| *it != Question::Drift).collect();
        assert_eq!((world.only_reports(), asked), (Reason::Ready, vec![Question::Standing]));
    }
    assert_eq!(
        World::healthy().with(|w| w.facts.machine.hostname = Some("new".into())).decide().reason(),
        Some(Reason::Ready)
    );
    assert_eq!(
        World::healthy().with(|w| w.settings.node_name = Some("new".into())).only_reports(),
        Reason::NameChanged
    );
}

#[test]
fn row_8_adopts_a_node_untouched_and_restores_a_claim() {
    let decision = World::healthy().with(|w| (w.facts.record, w.seen().lease) = (None, lease(None))).decide();
    let expected = Step::RestoreClaim(Claim { id: "spare".into(), at: Some(NOW), ..our_claim() });
    assert_eq!(decision.steps[1..], [expected, Step::RememberControlPlanes]);
    assert_eq!(decision.saved().unwrap().name.as_deref(), Some("w1"));
    let lost_record = World::healthy().with(|w| w.facts.record = None).decide();
    assert_eq!(lost_record.saved().unwrap().claim_id.as_deref(), Some("ours"));
}

#[test]
fn row_8_keeps_registered_ready_and_schedulable_apart() {
    let taint =
        |key: &str| vec![Taint { key: key.into(), value: String::new(), effect: TaintEffect::NoSchedule }];
    let not_ready = |message: &str| Node { ready: false, ready_message: message.into(), ..our_node() };
    for (node, facts, reason) in [
        (Node { boot_id: "earlier".into(), ..our_node() }, [false, false, false], Reason::KubeletFailed),
        (not_ready("container runtime network not ready: x"), [true, false, false], Reason::WaitingForCni),
        (not_ready("container runtime is down"), [true, false, false], Reason::NotReady),
        (
            Node { taints: taint("node.cloudprovider.kubernetes.io/uninitialized"), ..our_node() },
            [true, true, false],
            Reason::WaitingForCloudController,
        ),
        (Node { cordoned: true, ..our_node() }, [true, true, false], Reason::Ready),
        (Node { taints: taint("admin"), ..our_node() }, [true, true, false], Reason::Ready),
        (our_node(), [true, true, true], Reason::Ready),
    ] {
        let outcome = World::healthy().with(|w| *w.node() = node).decide().outcome.unwrap();
        assert_eq!(
            ([outcome.registered, outcome.ready, outcome.schedulable], outcome.why.reason),
            (facts, reason)
        );
    }
}

#[test]
fn row_8_returns_from_a_detour() {
    let mut detour = World::healthy().with(|w| w.record().detour = true);
    assert_eq!(detour.decide().steps, [Step::ChangeServer(detour.cluster().server.clone())]);
    assert_eq!(detour.with(|w| w.cluster().detour = true).only_reports(), Reason::Ready);
}

#[test]
fn row_9_waits_for_our_cluster() {
    for reason in [Reason::WaitingForConfig, Reason::ServerUnreachable, Reason::CaMismatch, Reason::ClockSkew]
    {
        assert_eq!(World::blank().with(|w| w.cluster = Err(problem(reason))).only_reports(), reason);
    }
    let refused = World::blank().with(|w| w.cluster().obstacle = Some(problem(Reason::TokenRejected)));
    assert_eq!(refused.only_reports(), Reason::TokenRejected);
    assert_eq!(
        World::blank().with(|w| w.facts.machine.hostname = None).only_reports(),
        Reason::WaitingForHost
    );
    assert_eq!(World::healthy().with(|w| w.standing = silent(600)).only_reports(), Reason::ServerUnreachable);
}

#[test]
fn row_9_takes_a_detour_once_the_endpoint_stays_silent() {
    let member: Endpoint = "10.0.0.11".parse().unwrap();
    let world = World::healthy().with(|w| (w.standing, w.cluster().server) = (silent(60), member.clone()));
    assert_eq!(world.decide().steps, [Step::ChangeServer(member)]);
    assert_eq!(world.with(|w| w.standing = silent(59)).only_reports(), Reason::ServerUnreachable);
}

#[test]
fn row_10_spares_a_datastore() {
    assert_eq!(
        World::blank().with(|w| w.facts.datastore = datastore()).only_reports(),
        Reason::HoldsDatastore
    );
}

#[test]
fn row_11_replaces_only_credentials() {
    for credentials in [Credentials::Missing, Credentials::Expired, Credentials::Corrupt("cut".into())] {
        let world = World::healthy()
            .with(|w| (w.facts.state.credentials, w.standing) = (credentials, Access::Refused(seconds(0))));
        assert_eq!(world.decide().repair(), Some(Repair::Credentials));
    }
    let refused = |lasted| World::healthy().with(|w| w.standing = Access::Refused(seconds(lasted)));
    assert_eq!(refused(59).only_reports(), Reason::CredentialsRejected);
    assert_eq!(refused(60).decide().repair(), Some(Repair::Credentials));
    assert_eq!(
        refused(60).with(|w| w.record().repairs = RepairBackoff { count: 1, at: NOW }).decide().steps,
        []
    );
}

#[test]
fn row_11_knows_a_rotated_ca_by_the_node() {
    let rotated = World::healthy().with_new_cluster().with(|w| {
        w.standing = Access::OtherCa;
        w.name().registration.node = Some(our_node());
    });
    assert_eq!(rotated.decide().repair(), Some(Repair::Credentials));
    assert_eq!(rotated.clone().with(|w| w.facts.record = None).decide().repair(), Some(Repair::Credentials));
    assert_eq!(
        rotated.with(|w| w.record().node_uid = Some("older".into())).decide().repair(),
        Some(Repair::Reset)
    );
}

#[test]
fn row_12_resets_once_the_old_cluster_is_known_to_be_gone() {
    let rebuilt = |standing, pods| {
        World::healthy().with_new_cluster().with(|w| (w.standing, w.pods) = (standing, pods))
    };
    for world in [rebuilt(Access::OtherCa, Pods::Running), rebuilt(silent(60), Pods::None)] {
        assert_eq!(world.decide().repair(), Some(Repair::Reset));
        assert_eq!(
            world.with(|w| w.settings.reset = ResetPolicy::Never).only_reports(),
            Reason::ResetRequired
        );
    }
    assert_eq!(rebuilt(silent(59), Pods::None).only_reports(), Reason::ServerUnreachable);
    let both_were_down = rebuilt(silent(600), Pods::None).with(|w| w.cluster().answering_for = seconds(1));
    assert_eq!(both_were_down.only_reports(), Reason::ServerUnreachable);
    let seen_together =
        rebuilt(silent(60), Pods::None).with(|w| w.record().alive_beside = vec![OTHER_CA.describe()]);
    let alive = rebuilt(Access::Refused(seconds(0)), Pods::None);
    for world in [rebuilt(silent(600), Pods::Running), seen_together, alive] {
        assert_eq!(world.decide().reason(), Some(Reason::ResetRequired));
        assert_eq!(world.with(|w| w.facts.request.by_hand = true).decide().repair(), Some(Repair::Reset));
    }
}

#[test]
fn row_13_joins_a_blank_host() {
    let claim = Claim { id: "spare".into(), at: Some(NOW), ..our_claim() };
    assert_eq!(World::blank().decide().steps, [Step::Join { claim, repair: Repair::AllFiles }]);
}

#[test]
fn the_gate_refuses_only_state_that_is_not_ours_to_use() {
    let ours = World::healthy().facts.record.unwrap();
    let refuses =
        |record: &Record, identity: &Identity, store: &Datastore| gate(record, identity, store).is_some();
    assert!(!refuses(&ours, &hardware("us"), &Datastore::Absent));
    assert!(!refuses(&ours, &Identity::default(), &Datastore::Absent));
    for record in [
        Record { identity: hardware("them"), ..ours.clone() },
        Record { outclaimed: true, ..ours.clone() },
        Record { left: true, ..ours.clone() },
        Record { begun: Some(Begun { reset: true, install: true, ..Begun::default() }), ..ours },
    ] {
        assert!(refuses(&record, &hardware("us"), &Datastore::Absent));
        assert!(!refuses(&record, &hardware("us"), &datastore()));
    }
}

#[test]
fn no_kubelet_is_started_and_no_join_made_under_a_running_kubeadm() {
    let rival = |world: World| world.with(|w| w.facts.rival = Some("kubeadm reset".into()));
    let deleted = World::healthy().with(|w| w.seen().node = None);
    for world in [World::healthy().with(|w| w.facts.kubelet = Kubelet::Stopped), World::blank(), deleted] {
        assert_eq!(rival(world).only_reports(), Reason::WaitingForHost);
    }
    assert_eq!(rival(World::healthy()).only_reports(), Reason::Ready);
}
