use std::time::{Duration, Instant};

use super::status;
use crate::model::Introduction;
use crate::serve::Caller;
use crate::serve::fleet::{Fleet, MAX_MACHINES, MAX_REFUSED, Report};
use crate::serve::inventory::Inventory;
use crate::serve::site::Refusal;
use crate::serve::{Filter, Overview, State};

fn caller(name: &str) -> Caller {
    Caller::new(
        [10, 0, 0, 1].into(),
        Introduction { serial: Some(name.to_owned()), ..Introduction::default() },
    )
}

fn report(fleet: &mut Fleet, name: &str, reason: &str, at: Instant) {
    fleet.reported(caller(name), Report::parse(status(reason, name).as_bytes()).unwrap(), at);
}

#[test]
fn those_that_need_a_person_come_first() {
    let inventory = Inventory::parse(b"name,serial\nw9,w9\nunseen,x", "", &[]).unwrap();
    let (mut fleet, start) = (Fleet::default(), Instant::now());
    let later = start + Duration::from_secs(301);
    report(&mut fleet, "quiet", "Ready", start);
    report(&mut fleet, "gone", "Left", start);
    for (name, reason) in [("w10", "Ready"), ("w9", "Ready"), ("new", "WaitingForCni"), ("z", "ClockSkew")] {
        report(&mut fleet, name, reason, later);
    }
    fleet.fetched(caller("z"), Ok(()), later);
    let listed = |now| {
        let overview = Overview::new(fleet.rows(&inventory, now), Vec::new(), &Filter::default());
        overview
            .machines
            .iter()
            .map(|row| format!("{} {}", row.name, row.state))
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        listed(later),
        "z failed, quiet silent, unseen never-seen, new joining, gone left, w9 ready, w10 ready"
    );
    assert_eq!(listed(later + Duration::from_secs(8 * 86_400)), "w9 silent, unseen never-seen");
}

#[test]
fn memory_is_bounded_and_strangers_push_nobody_out() {
    let (mut fleet, start) = (Fleet::default(), Instant::now());
    let now = start + Duration::from_secs(1);
    report(&mut fleet, "oldest", "Ready", start);
    (0..MAX_MACHINES).for_each(|n| fleet.fetched(caller(&format!("w{n}")), Ok(()), now));
    let refusal = Refusal { reason: "KeyRejected", message: String::new(), next: "" };
    (0..2 * MAX_REFUSED).for_each(|n| fleet.refused(caller(&format!("w{n}")), &refusal, now));
    let counts = Overview::new(fleet.rows(&Inventory::default(), now), Vec::new(), &Filter::default()).counts;
    let counted = [State::Ready, State::Joining, State::Refused].map(|state| counts[&state]);
    assert_eq!(counted, [0, MAX_MACHINES, MAX_REFUSED]);
}
