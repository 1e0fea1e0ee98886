use serde_json::{Value, json};

use super::*;
use crate::config::validate;

const SITE: &str = "enrolment-key-file: key\ninventory: nodes.csv\nnode:
  roles:
    web: {match: {hostname: '*'}, labels: {release: 1.10}}
    gpu: {node-name: '{serial}', kubelet-config: {maxPods: 64}}";
const TABLE: &str = "name,serial,role\nw1,AB1,gpu\n";

#[tokio::test]
async fn the_document_is_one_that_an_agent_takes() {
    let running = Running::start(SITE, TABLE).unwrap();
    let text = running.ask("10.0.0.1", KEY, "/v1/config?serial=AB1", "").await.into_body();
    validate(text.as_bytes(), "served", true).unwrap();
    assert!(text.find("web") < text.find("gpu"), "the order of roles decides between them");
    let document: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        ["node-name", "role", "token", "server", "report-url"].map(|key| document[key].as_str().unwrap()),
        ["w1", "gpu", TOKEN, "https://boot.test:6443", "https://boot.test:9443/v1/report"]
    );
    assert_eq!(document["roles"]["gpu"], json!({"kubelet-config": {"maxPods": 64}}));
    assert_eq!(document["roles"]["web"]["labels"]["release"], "1.10");
}

#[test]
fn the_shipped_example_is_valid() {
    let config = include_str!("../../../../docs/examples/serve/serve.yaml");
    let running = Running::start(config, include_str!("../../../../docs/examples/serve/nodes.csv")).unwrap();
    assert_eq!(running.shared.lock().site.inventory.entries.len(), 4);
}

#[test]
fn a_config_that_is_open_or_holds_a_secret_is_refused() {
    for (config, expected) in [
        ("", "no admission rule"),
        ("enrolment-key-file: key\nallow-from: []", "serve.yaml:2: allow-from"),
        ("enrolment-key-file:\nallow-from: 10.0.0.0/8", "serve.yaml:1: enrolment-key-file"),
        ("enrolment-key-file: nodes.csv", "16 characters or more"),
        ("node: {token: hunter.2222222222222222}", "the service makes the tokens"),
        ("node: {certificate-key: hunter}", "no certificate-key"),
        ("node: {roles: {a: {k3s-config: {agent-token: hunter}}}}", "never served"),
        ("node: {lables: {}}", "did you mean labels?"),
    ] {
        let error = Running::start(config, "hunter").err().unwrap();
        assert!(error.contains(expected) && !error.contains("hunter"), "{config}: {error}");
    }
}

#[tokio::test]
async fn each_file_keeps_its_last_good_contents_by_itself() {
    let running = Running::start(SITE, TABLE).unwrap();
    let (pin, new_key) = (running.shared.lock().site.identity.pin.clone(), "fedcba9876543210fedc");
    assert!(running.edit(CONFIG, &SITE.replace("gpu", "cpu"))[0].contains("nodes.csv:2"));
    assert_eq!(running.edit("/etc/muster/serve.pem", "damaged").len(), 2);
    running.edit("/etc/muster/key", &format!("{new_key}\nanother-key-that-is-long\n"));
    assert_eq!(running.ask("10.0.0.1", KEY, "/v1/config", "").await.status(), 403);
    let text = running.ask("10.0.0.1", new_key, "/v1/config?serial=AB1", "").await.into_body();
    validate(text.as_bytes(), "served", true).unwrap();
    assert!(text.contains("\"w1\"") && !text.contains("cpu"));
    assert_eq!(running.shared.lock().site.identity.pin, pin);
}

#[tokio::test]
async fn a_report_needs_admission_and_stays_text() {
    let running = Running::start(SITE, TABLE).unwrap();
    let report = status("New\"}\nReason", &format!("<b id=x>\x1b[2J\u{202e}{TOKEN} {}", "é".repeat(2000)));
    let code = async |key, body: &str| {
        running.ask("10.0.0.1", key, "/v1/report?hostname=%3Cb+id", body).await.status()
    };
    assert_eq!(code("wrong", &report).await, 403);
    assert_eq!(code(KEY, &report.replace("\"version\":1", "\"version\":2")).await, 400);
    assert_eq!(code(KEY, &" ".repeat(65_537)).await, 413);
    assert_eq!(code(KEY, &report).await, 200);
    let page = running.view("/?q=%3Cb+id");
    assert!(page.contains("\">&lt;b id=x&gt;") && page.len() < 10_000);
    assert!(!["<b id", "\x1b", "\u{202e}", TOKEN].iter().any(|text| page.contains(text)), "{page}");
    let metrics = running.view("/metrics");
    assert!(metrics.contains("muster_machines{state=\"failed\"} 1\n") && !metrics.contains("New"));
}

#[test]
fn the_filter_cannot_leave_its_attribute() {
    let page = Running::start(SITE, TABLE).unwrap().view("/?state=ready&q=%22%3E%26+x");
    assert!(page.contains(r#"name="state" value="ready""#) && page.contains(r#"value="&quot;&gt;&amp; x""#));
    let tile =
        r#"<a class="never-seen" aria-current="false" href="?state=never-seen&amp;q=%22%3E%26+x"><b>1<"#;
    assert!(page.contains(tile), "{page}");
}

#[tokio::test]
async fn the_metrics_keep_their_names_types_labels_and_order() {
    let running = Running::start(SITE, TABLE).unwrap();
    running.ask("10.0.0.1", KEY, "/v1/report", &status("ClockSkew", "w2")).await;
    running.ask("10.0.0.2", KEY, "/v1/config", "").await;
    running.ask("10.0.0.3", KEY, "/v1/config", "").await;
    let metrics = running.view("/metrics");
    let mut lines = metrics.lines();
    for line in [
        "# HELP muster_machines Machines by state.",
        "# TYPE muster_machines gauge",
        r#"muster_machines{state="never-seen"} 1"#,
        r#"muster_failed_machines{reason="ClockSkew"} 1"#,
        r#"muster_warning_machines{reason="ClockSkew"} 0"#,
        "# TYPE muster_requests_total counter",
        r#"muster_requests_total{outcome="granted"} 2"#,
        r#"muster_requests_total{outcome="refused"} 0"#,
        r#"muster_requests_total{outcome="unavailable"} 0"#,
        r#"muster_requests_total{outcome="reported"} 1"#,
        "muster_token_available 1",
        "muster_files_valid 1",
    ] {
        assert!(lines.any(|found| found == line), "{line} is missing or out of place in {metrics}");
    }
}

#[tokio::test]
async fn a_comment_in_the_key_file_is_no_key() {
    let running = Running::start(SITE, TABLE).unwrap();
    let (ruler, revoked, new_key) = ("#".repeat(20), format!("#{KEY}"), "fedcba9876543210fedc");
    assert_eq!(running.edit("/etc/muster/key", &format!("{ruler}\n#\n{revoked}\n{new_key}\n")), [""; 0]);
    for (key, code) in [(&*ruler, 403), (&revoked, 403), (KEY, 403), (new_key, 200)] {
        assert_eq!(running.ask("10.0.0.1", key, "/v1/config", "").await.status(), code, "{key}");
    }
}

#[tokio::test]
async fn a_character_that_yaml_refuses_is_served_escaped() {
    let running = Running::start(&SITE.replace("maxPods: 64", r#"providerID: "a\x7f""#), TABLE).unwrap();
    let text = running.ask("10.0.0.1", KEY, "/v1/config", "").await.into_body();
    validate(text.as_bytes(), "served", true).unwrap();
}
