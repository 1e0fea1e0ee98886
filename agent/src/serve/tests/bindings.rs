//! How approvals and the inventory together bind names.

use std::path::Path;

use super::*;
use crate::model::{Fingerprint, KeyKind};
use crate::serve::admission::approvals::Approvals;
use crate::serve::inventory::Columns;
use crate::serve::{Inventory, Proved};

const APPROVALS: &str = "/etc/muster/approvals.json";

fn machine(number: u8, kind: KeyKind) -> Proved {
    Proved { fingerprint: Fingerprint::of(&[number]), kind }
}

fn tpm(number: u8) -> Proved {
    machine(number, KeyKind::Tpm)
}

/// w1 has this TPM, and w2 none.
fn rows(number: u8) -> Inventory {
    let mut columns = Columns::default();
    columns.reads_identity = true;
    let sheet = format!("name,identity,role\nw1,{},gpu\nw2,,", tpm(number).fingerprint);
    Inventory::parse_with(sheet.as_bytes(), "", &["gpu", "web"], &columns).unwrap()
}

fn names(rows: &Inventory, approvals: &Approvals) -> [String; 3] {
    let bound = rows.with(approvals);
    [1, 2, 3]
        .map(|number| bound.bound_to(&tpm(number).fingerprint).map(|it| it.name.clone()).unwrap_or_default())
}

#[test]
fn a_name_has_one_machine_and_a_machine_one_name() {
    let mut approvals = Approvals::default();
    approvals.bind(&rows(1), "w1", &tpm(2), None).unwrap();
    assert_eq!(names(&rows(1), &approvals), ["", "w1", ""]);
    assert_eq!(names(&rows(3), &approvals), ["", "", "w1"], "a later edit of the row wins");
    approvals.bind(&rows(1), "w2", &tpm(2), None).unwrap();
    assert_eq!(names(&rows(1), &approvals), ["", "w2", ""], "the replaced board stays out");
    assert_eq!(Approvals::parse(approvals.to_json().unwrap().as_bytes(), Path::new("")), Ok(approvals));
}

#[test]
fn what_must_not_be_bound_is_refused_with_the_fix() {
    let (rows, mut approvals) = (rows(1), Approvals::default());
    approvals.bind(&rows, "w2", &tpm(2), None).unwrap();
    approvals.bind(&rows, "w3", &machine(3, KeyKind::Disk), Some("web")).unwrap();
    approvals.retire(&rows, "w4");
    let before = approvals.clone();
    for (name, proved, role, expected) in [
        ("w1", machine(9, KeyKind::Disk), None, "never takes the place"),
        ("w2", machine(9, KeyKind::Disk), None, "never takes the place"),
        ("w4", tpm(9), None, "--undo w4"),
        ("w5", tpm(1), None, "line 2 of the inventory binds"),
        ("w1", tpm(9), Some("web"), "the role gpu"),
        ("kubernetes.default.svc", tpm(9), None, "API server"),
        ("a b", tpm(9), None, "name"),
    ] {
        let refusal = approvals.bind(&rows, name, &proved, role).unwrap_err();
        assert!(refusal.contains(expected) && approvals == before, "{name}: {refusal}");
    }
    approvals.bind(&rows, "w3", &machine(9, KeyKind::Disk), None).unwrap();
    assert_eq!(approvals.0["w3"].role.as_deref(), Some("web"));
}

#[test]
fn a_retired_machine_stays_so_without_its_row_or_the_file() {
    let (rows, mut approvals) = (rows(1), Approvals::default());
    approvals.retire(&rows, "w1");
    assert!(Inventory::default().with(&approvals).bound_to(&tpm(1).fingerprint).unwrap().retired.is_some());

    let running = Running::start("admit: identity", "").unwrap();
    running.edit(APPROVALS, &approvals.to_json().unwrap());
    for (damaged, expected) in [("", "EOF"), (r#"{"version": 2, "machines": []}"#, "newer")] {
        assert!(running.edit(APPROVALS, damaged)[0].contains(expected));
    }
    running.test.host.remove(APPROVALS).unwrap();
    assert!(running.edit("/other", "")[0].contains("there is no file"));
    assert!(running.view("/v1/fleet?state=retired").contains("w1"));

    let (host, options) = (&running.test.host, Options::default());
    running.edit(APPROVALS, "{\"version\": 1, \"machines\": {}}");
    crate::serve::Bindings::open(host, &options).unwrap().save().unwrap();
    host.remove(APPROVALS).unwrap();
    assert!(crate::serve::Bindings::open(host, &options).err().unwrap().contains("restore it"));
    assert!(Site::first(host, &Files::new(host), &options).err().unwrap().contains("restore it"));

    approvals.bring_back(&rows, "w1").unwrap();
    assert_eq!(approvals, Approvals::default());
}

#[test]
fn an_approval_for_a_row_lapses_with_that_row() {
    let mut approvals = Approvals::default();
    approvals.bind(&rows(1), "w2", &tpm(2), None).unwrap();
    approvals.bind(&rows(1), "w3", &tpm(3), None).unwrap();
    let without_rows = Inventory::default().with(&approvals);
    assert_eq!(["w2", "w3"].map(|name| without_rows.named(name).unwrap().has_lost_row), [true, false]);
}
