use super::world::*;
use crate::decide::gate;
use crate::model::*;

fn control_plane(world: World) -> World {
    world.with(|w| {
        (w.settings.node_type, w.facts.node_type) = (NodeType::ControlPlane, NodeType::ControlPlane)
    })
}

#[test]
fn k3s_is_given_longer_and_is_not_restarted_with_a_dead_token() {
    let deleted =
        World::healthy().with(|w| (w.facts.distribution, w.seen().node) = (Distribution::K3s, None));
    assert_eq!(deleted.decide().steps, [Step::RestartKubelet]);
    let expired = deleted.clone().with(|w| w.cluster().obstacle = Some(problem(Reason::TokenRejected)));
    assert_eq!(expired.only_reports(), Reason::TokenRejected);
    let importing =
        deleted.with(|w| (w.record().node_uid, w.facts.kubelet) = (None, Kubelet::Running(seconds(300))));
    assert_eq!(importing.only_reports(), Reason::Joining);
}

#[test]
fn a_node_is_never_turned_into_another_kind_by_itself() {
    let to_k3s = World::healthy().with(|w| w.settings.distribution = Some(Distribution::K3s));
    for world in [to_k3s, control_plane(World::healthy())] {
        assert_eq!(world.only_reports(), Reason::ResetRequired);
        assert_eq!(
            world.with(|w| w.facts.state.credentials = Credentials::Missing).only_reports(),
            Reason::ResetRequired
        );
    }
    let by_hand = control_plane(World::healthy())
        .with(|w| (w.facts.state.credentials, w.facts.request.by_hand) = (Credentials::Missing, true));
    assert!(by_hand.decide().repair().is_some());
    assert!(control_plane(World::blank()).decide().repair().is_some());
}

#[test]
fn a_begun_control_plane_join_is_resumed_with_its_kubelet_running() {
    let mut begun = control_plane(World::healthy()).with(|w| {
        w.record().begun = Some(Begun { control_plane: true, ..Begun::default() });
        w.facts.datastore = Datastore::Possible("manifest".into());
    });
    assert_eq!(begun.decide().steps, [Step::JoinControlPlane]);
    assert_eq!(gate(begun.record(), &hardware("us"), &Datastore::Absent), None);
}

#[test]
fn a_reimaged_control_plane_clears_its_member_and_then_waits_for_its_node() {
    let labels = [("node-role.kubernetes.io/control-plane".to_owned(), String::new())].into();
    let reimaged = control_plane(World::blank())
        .with(|w| w.name().registration.node = Some(Node { labels, ..our_node() }));
    let stale = |id: Option<&str>, replace| {
        let member =
            StaleMember { problem: problem(Reason::EtcdMemberStale), removable_id: id.map(Into::into) };
        reimaged
            .clone()
            .with(|w| (w.name().stale_member, w.settings.replace_etcd_member) = (Some(member), replace))
    };
    assert_eq!(stale(Some("7"), false).only_reports(), Reason::EtcdMemberStale);
    assert_eq!(stale(None, true).only_reports(), Reason::EtcdMemberStale);
    assert_eq!(stale(Some("7"), true).decide().steps, [Step::RemoveEtcdMember("7".into())]);
    assert_eq!(reimaged.only_reports(), Reason::WaitingForPredecessor);
    let gone = reimaged.with(|w| w.name().registration.node.as_mut().unwrap().ready = false);
    assert_eq!(gone.decide().repair(), Some(Repair::AllFiles));
}

#[test]
fn the_balancer_is_switched_on_kept_running_and_switched_off() {
    let vip = World::healthy().settings.servers;
    let wanted = World::healthy().with(|w| w.settings.local_balancer = Some(true));
    assert_eq!(wanted.decide().steps, [Step::UseBalancer(vip.clone())]);
    let on = wanted
        .with(|w| (w.record().balancer, w.facts.state.server) = (vip.clone(), "127.0.0.1:7445".parse().ok()));
    let on = on.with(|w| w.record().server = w.facts.state.server.clone());
    assert_eq!(on.only_reports(), Reason::Ready);
    assert_eq!(on.clone().with(|w| w.settings = Settings::default()).only_reports(), Reason::Ready);
    assert_eq!(on.clone().with(|w| w.facts.balancer_stopped = true).decide().steps, [Step::StartBalancer]);
    assert_eq!(
        on.with(|w| w.settings.local_balancer = Some(false)).decide().steps,
        [Step::ChangeServer(vip[0].clone())]
    );
}

#[test]
fn a_sites_own_balancer_is_left_in_place() {
    let own = World::healthy().with(|w| {
        (w.settings.local_balancer, w.facts.state.server) = (Some(true), "localhost:7445".parse().ok())
    });
    assert_eq!(own.with(|w| w.record().server = w.facts.state.server.clone()).only_reports(), Reason::Ready);
}

#[test]
fn deleting_a_k3s_servers_node_does_not_stop_its_cluster() {
    let deleted = World::healthy().with(|w| {
        (w.facts.distribution, w.facts.datastore) =
            (Distribution::K3s, Datastore::Possible("state.db".into()));
        w.seen().deleted = w.seen().node.take().map(|node| Node { cordoned: true, ..node });
    });
    assert_eq!(deleted.decide().steps, [Step::RestartKubelet]);
}
