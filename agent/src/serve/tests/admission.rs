//! Who is served under `admit: identity`, and under `unlisted: refuse`.

use std::time::Instant;

use serde_json::{Value, json};

use super::*;
use crate::attest::{MachineKey, Place};
use crate::model::{Challenge, Covered, Fingerprint, Introduction, KeyKind, Session};
use crate::serve::admission::waiting::{MOST_STRANGERS, Waiting};
use crate::serve::{Caller, Inventory, Proved};

const SITE: &str = "admit: identity\ninventory: nodes.csv\nnode:
  roles: {gpu: {labels: {rack: any, pool: gpu}}, web: {labels: {pool: web}}}";
const ROWS: &str = "/etc/muster/nodes.csv";

struct Machine {
    fingerprint: Fingerprint,
    session: Session,
}

impl Running {
    async fn new_machine(&self) -> Machine {
        let disk = TestHost::new();
        let key = MachineKey::open(&disk.host, Place::Disk).await.unwrap();
        let answer = self.ask("10.0.0.1", KEY, "/v1/challenge", &json!(key.public).to_string()).await;
        let challenge: Challenge = serde_json::from_str(answer.body()).unwrap();
        let (fingerprint, ticket) = (key.fingerprint.clone(), challenge.ticket.clone());
        let service = self.shared.lock().site.identity.pin.clone();
        Machine {
            fingerprint,
            session: Session { ticket, service, secret: key.unseal(challenge).await.unwrap().into() },
        }
    }

    /// Whatever it is bound to, it says that it is cp1.
    async fn ask_as(&self, machine: &Machine, path: &str, body: &str) -> (u16, Value) {
        let stated = "hostname=cp1";
        let proof =
            machine.session.prove(Covered { path, introduction: stated.as_bytes(), body: body.as_bytes() });
        let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
        let request = request
            .header("host", "boot.test")
            .header(Introduction::HEADER, stated)
            .header(Session::HEADER, proof);
        let request = request.body(Full::new(bytes::Bytes::from(body.to_owned()))).unwrap();
        let answer = machines::respond(&self.shared, [10, 0, 0, 1].into(), request).await;
        (answer.status().as_u16(), serde_json::from_str(answer.body()).unwrap_or_default())
    }

    fn machines(&self, query: &str) -> Value {
        serde_json::from_str::<Value>(&self.view(&format!("/v1/fleet?{query}"))).unwrap()["machines"].take()
    }
}

#[tokio::test]
async fn a_bound_machine_gets_its_own_settings_and_speaks_only_for_itself() {
    let running = Running::start(SITE, "name,identity\ncp1,").unwrap();
    let machine = running.new_machine().await;
    assert_eq!(running.ask_as(&machine, "/v1/config", "").await, (403, json!({"state": "waiting"})));
    assert_eq!(running.ask_as(&machine, "/v1/report", &status("Ready", "cp1")).await.0, 403);
    running.edit(
        ROWS,
        &format!("name,fingerprint,role,label:rack\ncp1,,,\nw1,{} disk,gpu,r7", machine.fingerprint),
    );

    let (_, document) = running.ask_as(&machine, "/v1/config", "").await;
    assert_eq!((&document["node-name"], &document["token"]), (&json!("w1"), &Value::Null));
    assert_eq!(document["roles"], json!({"gpu": {"labels": {"pool": "gpu"}}}));
    assert_eq!(document["labels"], json!({"rack": "r7"}));
    assert_eq!(running.ask_as(&machine, "/v1/report", &status("Ready", "cp1")).await.0, 200);
    let ready = running.machines("state=ready");
    assert_eq!(
        (&ready[0]["name"], &ready[0]["role"], &ready[1]),
        (&json!("w1"), &json!("gpu"), &Value::Null)
    );
    let slot = json!({"node": "cp1", "revision": "a"}).to_string();
    assert_eq!(running.ask_as(&machine, "/v1/rollout", &slot).await.1["state"], "refused");
    for (path, body) in [("/v1/config", ""), ("/v1/report", &*status("Ready", "w1")), ("/v1/rollout", &slot)]
    {
        assert_eq!(running.ask("10.0.0.1", KEY, path, body).await.status(), 401, "{path} with no proof");
    }
}

#[tokio::test]
async fn a_key_a_subnet_and_a_rows_address_hold_beside_the_identity() {
    let running = Running::start(SITE, "name,identity").unwrap();
    let machine = running.new_machine().await;
    let rows = |address: &str| format!("name,identity,address\nw1,{},{address}", machine.fingerprint);
    for (rule, address, code) in [
        ("allow-from: 10.0.0.0/24", "10.0.0.1", 200),
        ("allow-from: 10.0.1.0/24", "", 403),
        ("enrolment-key-file: key", "", 403),
        ("", "10.0.0.2", 403),
    ] {
        running.edit(ROWS, &rows(address));
        assert_eq!(running.edit(CONFIG, &format!("{rule}\n{SITE}")), [""; 0]);
        assert_eq!(running.ask_as(&machine, "/v1/config", "").await.0, code, "{rule} {address}");
    }
}

#[tokio::test]
async fn no_token_is_served_once_the_mode_has_changed() {
    let running = Running::start("enrolment-key-file: key", "").unwrap();
    assert_eq!(running.ask("10.0.0.1", KEY, "/v1/challenge", "{}").await.status(), 404);
    running.edit(CONFIG, SITE.replace("inventory: nodes.csv\n", "").as_str());
    assert!(running.shared.lock().grant.is_err());
}

#[tokio::test]
async fn with_tokens_the_unlisted_and_the_retired_can_be_refused() {
    let site = "enrolment-key-file: key\ninventory: nodes.csv\n";
    let running =
        Running::start(site, "name,serial,state,identity\nw1,AB1,active,asset 7\nw2,AB2,Retired,").unwrap();
    let ask = async |serial: &str| {
        let answer = running.ask("10.0.0.1", KEY, &format!("/v1/config?serial={serial}"), "").await;
        (answer.status().as_u16(), answer.body().contains("retired"))
    };
    // A stated serial is too little to make a node leave.
    assert_eq!(
        [ask("AB1").await, ask("AB2").await, ask("AB3").await],
        [(200, false), (403, false), (200, false)]
    );
    running.edit(CONFIG, &format!("{site}unlisted: refuse"));
    running.edit("/etc/muster/approvals.json", r#"{"version": 1, "machines": {"w2": {"retired": 1}}}"#);
    assert_eq!(
        [ask("AB1").await, ask("AB2").await, ask("AB3").await],
        [(200, false), (403, true), (403, false)]
    );
    assert_eq!(running.machines("state=refused")[0]["reason"], "Unlisted");
}

#[test]
fn strangers_push_out_neither_a_rows_machine_nor_each_other() {
    let inventory = Inventory::parse(b"name,serial\nw1,AB1", "", &[]).unwrap();
    let (mut waiting, now) = (Waiting::default(), Instant::now());
    let mut add = |number: u32, last: u8, serial: &str| {
        let stated = Introduction { serial: Some(serial.to_owned()), ..Introduction::default() };
        let proved = Proved { fingerprint: Fingerprint::of(&number.to_be_bytes()), kind: KeyKind::Disk };
        waiting.add(Caller::new([10, 0, 0, last].into(), stated), proved, &inventory, now);
    };
    add(0, 1, "AB1");
    add(1, 2, "early");
    (2..600).for_each(|number| add(number, 66, ["AB1", "flood"][number as usize % 2]));
    add(600, 3, "late");
    let rows = waiting.rows(&inventory, now);
    assert_eq!(rows.len(), MOST_STRANGERS + 4);
    assert_eq!(rows.iter().filter(|row| row.address != Some([10, 0, 0, 66].into())).count(), 3);
}

#[test]
fn protected_labels_need_manage_nodes_and_never_mark_a_control_plane() {
    let fault = |config: &str, rows: &str| {
        Running::start(&format!("admit: identity\ninventory: nodes.csv\n{config}"), rows).err()
    };
    let (label, column) = (
        "node: {labels: {node-restriction.kubernetes.io/a: b}}",
        "name,label:node-role.kubernetes.io/a\nw1,b",
    );
    for (config, rows) in [(label, "name,mac"), ("", column)] {
        assert!(fault(config, rows).unwrap().contains("manage-nodes"));
        assert_eq!(fault(&format!("manage-nodes: true\n{config}"), rows), None);
    }
    for (config, rows) in
        [("node: {roles: {master: {}}}", "name,mac"), ("", &*column.replace("io/a", "io/etcd"))]
    {
        assert!(
            fault(&format!("manage-nodes: true\n{config}"), rows).unwrap().contains("marks a control plane")
        );
    }
    assert!(fault("", "name,identity\nw1,abc").unwrap().contains("nodes.csv:2"));
    assert!(fault("", "name,state\nw1,retried").unwrap().contains("write retired"));
}

#[test]
fn the_agents_own_certificate_request_passes_for_its_name_alone() {
    let request = crate::kube::CertificateRequest::new("w1").unwrap();
    let body = json!(crate::model::SigningRequest { request: crate::model::Binary(request.der) }).to_string();
    let check =
        |name| crate::serve::admission::certificate::check(body.as_bytes(), name).map(|it| it.object_name);
    assert_eq!(check("w1"), Ok(request.object_name));
    assert!(check("w2").unwrap_err().contains("bound to the name w2"));
}

#[tokio::test]
async fn a_node_is_not_told_to_leave_against_its_settings_or_by_a_column_filled_down() {
    let running = Running::start(SITE, "name,identity").unwrap();
    let machine = running.new_machine().await;
    let rows = |second: &str| {
        format!("name,identity,state\nw1,{},retired\nw2,,{second}\nw3,,repaired", machine.fingerprint)
    };
    for (more, second, expected) in
        [("", "", "retired"), ("", "retired", "refused"), ("\n  reset: never", "", "refused")]
    {
        running.edit(ROWS, &rows(second));
        assert_eq!(running.edit(CONFIG, &format!("{SITE}{more}")), [""; 0]);
        assert_eq!(running.ask_as(&machine, "/v1/config", "").await.1["state"], expected, "{more} {second}");
    }
}

#[tokio::test]
async fn a_hostname_fits_no_row_and_an_overruled_approval_is_shown() {
    let running = Running::start(SITE, "name,identity\ncp1,").unwrap();
    let machine = running.new_machine().await;
    running.ask_as(&machine, "/v1/config", "").await;
    let row = running.machines("state=waiting")[0].take();
    assert_eq!((&row["name"], &row["fits_row"]), (&json!("cp1"), &Value::Null));

    let approvals =
        json!({"version": 1, "machines": {"cp1": {"identity": machine.fingerprint, "kind": "disk"}}});
    running.edit("/etc/muster/approvals.json", &approvals.to_string());
    assert_eq!(running.shared.lock().faults(), [""; 0]);
    running.edit(ROWS, &format!("name,identity\ncp1,{}", "1".repeat(64)));
    assert!(running.shared.lock().faults()[0].contains("overrules the approval of cp1"));
}

#[tokio::test]
async fn a_name_that_has_slipped_by_a_row_is_not_confirmed() {
    let sheet = |names: [&str; 2]| {
        format!("name,serial,State,State,Label: front\n{},AB1,a,b,c d\n{},AB2,,,", names[0], names[1])
    };
    let running =
        Running::start("enrolment-key-file: key\ninventory: nodes.csv", &sheet(["w1", "w2"])).unwrap();
    let report = status("NotReady", "w1").replace("\"registered\":false", "\"registered\":true");
    running.ask("10.0.0.1", KEY, "/v1/report?serial=AB1", &report).await;
    let confirmed = || {
        let service = running.shared.lock();
        Vec::from_iter(service.fleet.confirmed_names(&service.site.inventory, Instant::now())).concat()
    };
    assert_eq!(confirmed(), "w1");
    running.edit(ROWS, &sheet(["w2", "w1"]));
    assert_eq!(confirmed(), "");
}

#[test]
fn set_hostname_refuses_any_setting_that_follows_the_hostname() {
    for setting in [
        "node-name: '{hostname}-a'",
        "kubelet-args: ['provider-id=x://{hostname}']",
        "labels: {host: '{hostname}'}",
    ] {
        let check = |switch: bool| {
            crate::config::validate(format!("set-hostname: {switch}\n{setting}").as_bytes(), "", false)
        };
        assert!(
            check(false).is_ok() && check(true).err().unwrap().message.contains("set-hostname"),
            "{setting}"
        );
    }
}
