use super::world::*;
use crate::model::*;

const DAY: u64 = 24 * 3600;

fn with_days_left(days: u64) -> World {
    World::healthy().with(|w| {
        (w.facts.distribution, w.facts.state.renewal_due_by) = (Distribution::K3s, Some(NOW + days * DAY));
        w.settings.renew_certificates = true;
        w.run_kubelet(seconds(200 * DAY));
    })
}

/// The minutes of one day in which it would be restarted.
fn restarts(world: &World) -> Vec<u64> {
    let at = |minute: &u64| world.clone().with(|w| w.facts.now += minute * 60).decide().steps;
    (0..24 * 60).filter(|minute| at(minute).contains(&Step::RenewCertificates)).collect()
}

#[test]
fn a_unit_is_restarted_only_on_request_near_the_end_and_at_its_own_time() {
    let due = with_days_left(80);
    let other =
        due.clone().with(|w| (w.record().name, w.facts.state.name) = (Some("w2".into()), Some("w2".into())));
    assert_eq!(restarts(&due).len(), 10);
    assert_ne!(restarts(&due), restarts(&other));

    let unasked = due.clone().with(|w| w.settings.renew_certificates = false);
    let just_started = due.with(|w| w.run_kubelet(seconds(3600)));
    for world in [&unasked, &just_started, &with_days_left(100)] {
        assert_eq!(restarts(world), [0; 0]);
    }
    assert!(unasked.decide().outcome.unwrap().why.next.contains("renew-certificates"));
}

#[test]
fn two_servers_are_never_restarted_within_half_an_hour() {
    let server = |others: [&str; 2]| {
        restarts(&with_days_left(80).with(|w| {
            (w.settings.node_type, w.facts.node_type) = (NodeType::ControlPlane, NodeType::ControlPlane);
            w.record().control_planes =
                others.iter().chain(&["10.0.0.5"]).map(|it| it.parse().unwrap()).collect();
        }))
    };
    let (first, last) = (server(["10.0.0.6", "10.0.0.7"]), server(["10.0.0.3", "10.0.0.4"]));
    assert!(!first.is_empty() && !last.is_empty());
    assert!(first.iter().all(|ours| last.iter().all(|theirs| ours.abs_diff(*theirs) > 30)));
}

#[test]
fn the_look_for_a_rotated_ca_changes_neither_a_hash_that_works_nor_the_cluster() {
    let token = |digits: &str| format!("K10{}::node:x", digits.repeat(32));
    let due = World::healthy().with(|w| {
        (w.facts.distribution, w.record().control_planes_at) = (Distribution::K3s, 1);
        w.record().distribution = Distribution::K3s;
        w.facts.state.token_hash = K3sToken::parse(&token("ab")).unwrap().hash;
        w.cluster().lasting_token = Some(Secret::new(token("cd")));
    });
    let both = CaBundle::from_pem((OTHER_CA.to_pem() + &CA.to_pem()).as_bytes()).unwrap();
    let rotated = due.clone().with(|w| w.cluster().ca = both.clone());
    assert_eq!(rotated.decide().steps, [Step::RepinToken]);
    let elsewhere = due
        .clone()
        .with_new_cluster()
        .with(|w| (w.settings.trust, w.settings.reset) = (Trust::Pins(both.pins()), ResetPolicy::Always));
    for world in [due, elsewhere] {
        assert_eq!(world.decide().steps, [Step::RememberControlPlanes]);
    }
}
