//! What the service does for a changing fleet: mixed versions, the effect of an edit, and the history.

use serde_json::{Value, json};

use super::*;
use crate::serve::history::{History, MOST_EVENTS};
use crate::serve::impact;
use crate::serve::report::Report;

const SITE: &str = "enrolment-key-file: key\ninventory: nodes.csv\nnode:
  apply-changes: restart
  roles:
    web: {kubelet-config: {maxPods: 50}}
    gpu: {kubelet-config: {maxPods: 40}, ready-when: {files: [/dev/nvidia0]}}";
const TABLE: &str = "name,serial,role\nw1,AB1,web\nw2,AB2,web\ng1,AB3,gpu\n";

#[tokio::test]
async fn an_agent_gets_only_the_keys_of_its_version() {
    let running = Running::start(SITE, TABLE).unwrap();
    for (agent, is_new) in
        [("muster-agent/0.1.0", false), ("muster-agent/0.2.0", true), ("muster-agent/1.0.0", true)]
    {
        let request =
            Request::get("/v1/config?serial=AB3").header("user-agent", agent).header("host", "boot.test");
        let request =
            request.header("authorization", format!("Bearer {KEY}")).body(Full::<bytes::Bytes>::default());
        let text =
            machines::respond(&running.shared, [10, 0, 0, 1].into(), request.unwrap()).await.into_body();
        assert_eq!(
            ["apply-changes", "ready-when", "rollout-url"].map(|key| text.contains(key)),
            [is_new; 3],
            "{text}"
        );
        let fleet: Value = serde_json::from_str(&running.view("/v1/fleet?q=g1")).unwrap();
        let withheld = if is_new { json!([]) } else { json!(["apply-changes", "ready-when"]) };
        assert_eq!(fleet["machines"][0]["withheld"], withheld);
    }
}

#[test]
fn an_edit_is_told_by_the_machines_that_it_touches() {
    let describe = |config: &str, table: &str| {
        let (before, after) = (Running::start(SITE, TABLE).unwrap(), Running::start(config, table).unwrap());
        let (before, after) = (&before.shared.lock().site, &after.shared.lock().site);
        impact::describe((&before.settings, &before.inventory), (&after.settings, &after.inventory))
    };
    assert_eq!(describe(SITE, TABLE), "no machine would change");
    assert_eq!(
        describe(&SITE.replace("50", "60"), TABLE),
        "machines with the role web: w1, w2, any without a row\n  \
         kubelet-config.maxPods: 50 -> 60 (needs a restart)\n  so workers take it by a restart, in turn"
    );
    let matched = describe(&SITE.replace("gpu: {", "gpu: {match: {hostname: '*'}, "), TABLE);
    assert!(
        matched.contains("may move to or from the role gpu") && matched.contains("unset -> 40"),
        "{matched}"
    );
    assert!(describe(&format!("{SITE}\n  reset: always"), TABLE).contains("reset changes"));
    assert_eq!(
        describe(
            &format!("unlisted: refuse\n{SITE}"),
            "name,serial,role,state,label:rack\nw1,AB1,web,retired\nw2,AB2,web,,a"
        ),
        "unlisted: \"serve\" -> \"refuse\" (for all machines)\nw1 is retired: it gets no token\nw2: labels.rack: unset -> \"a\"\n\
         g1 loses its row, and keeps its settings; it is not admitted any more"
    );
    let moved = describe(SITE, &TABLE.replace("AB2,web", "AB2,gpu"));
    assert!(moved.contains("web to the role gpu: w2\n") && moved.contains("apply --drain"), "{moved}");
}

#[tokio::test]
async fn a_value_that_the_kubelet_would_refuse_is_not_served() {
    let running = Running::start(SITE, TABLE).unwrap();
    assert!(running.edit(CONFIG, &SITE.replace("50", "lots"))[0].contains("serve.yaml:6"));
    assert!(!running.ask("10.0.0.1", KEY, "/v1/config?serial=AB1", "").await.into_body().contains("lots"));
}

#[test]
fn the_history_is_bounded_and_outlasts_a_restart_and_half_a_line() {
    let (test, folder) = (TestHost::new(), std::path::Path::new("/state"));
    let mut history = History::open(&test.host, folder);
    for second in 0..3000 {
        let report = Report::note(["Ready", "KubeletFailed"][second % 2], &second.to_string(), "");
        assert!(history.add("w1", &report, second as u64).is_some());
        assert!(history.add("w1", &report, second as u64).is_none());
    }
    let stored = test.host.read_value("/state/history.jsonl").unwrap();
    assert!(stored.lines().count() < 1100);
    test.put("/state/history.jsonl", stored + "\n{\"version\": 1, \"na");
    let events = History::open(&test.host, folder).of("w1");
    assert_eq!((events.len(), &*events[0].message), (MOST_EVENTS, "2999"));
}
