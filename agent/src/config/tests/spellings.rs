//! However a file was saved or a value spelt, it reads like a clean one.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::config::show::outline;
use crate::config::tree::{self, Origin};
use crate::model::Trust;
use crate::testing::TestCa;

fn summary(content: impl AsRef<[u8]>) -> String {
    let settings = complete(of_file(content));
    format!("{:?} {:?}", Settings { origins: Default::default(), ..settings.clone() }, token(&settings))
}

#[test]
fn the_way_a_file_was_saved_does_not_matter() {
    let clean = format!("server: a\ntoken: {TOKEN}\nlabels:\n  pool: gpu\n");
    let crlf = clean.replace('\n', " \r\n");
    for saved in [
        format!("\u{feff}{crlf}").into_bytes(),
        format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [crlf.encode_utf16().flat_map(u16::to_be_bytes).collect(), b"\n".to_vec()].concat(),
        clean.replace("server: a", &format!("server:\n{}- a", "# - retired\n".repeat(100))).into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        [b"# caf\xe9\n", clean.as_bytes(), b"\x1a"].concat(),
        format!("---\n# note\n{clean}---\n").into_bytes(),
        format!("{{\n\t\"server\":\"a\",\n\t\"token\":\"{TOKEN}\",\"labels\":{{\"pool\":\"gpu\"}},\n}}")
            .into_bytes(),
    ] {
        assert_eq!(summary(saved), summary(&clean));
    }
}

#[test]
fn the_usual_forms_of_a_value_are_the_same() {
    let pins = format!("ca-cert-hash: [{0}, {0}]", pin());
    for (clean, other) in [
        ("server: ['https://a:6443', 'https://b:6443']", "server: A, b:6443 a"),
        (&pins, &format!("ca-cert-hash: {} {}", pin().to_uppercase(), ["AB"; 32].join(":"))),
        ("labels: {a: '1.10', b: 'true', c: '007', d: ''}", "labels: {a: 1.10, b: true, c: 007, d: }"),
        ("labels: {a: b, c: d}", "labels: [a=b, c: d]"),
        (
            "taints: [a=b:NoSchedule, c:NoExecute]",
            "taints: [{key: a, value: b, effect: NoSchedule}, c:noexecute]",
        ),
        ("kubelet-args: [max-pods=64, v=2]", "kubelet-args: --max-pods=64 --v=2"),
        ("kubelet-args: [max-pods=64, v=2]", "kubelet-args: {max-pods: 64, v: 2}"),
        ("kubelet-args: [max-pods=64]", "kubelet-args: [{name: max-pods, value: 64}]"),
        ("kubelet-config: {kubeReserved: {cpu: '1'}}", "kubelet-config: {kubeReserved: {cpu: 1}}"),
        ("kubelet-config: {failSwapOn: false}", "kubelet-config: {failSwapOn: No}"),
        ("node-name: '{mac}'", "node-name: {MAC}"),
        ("node-ip: 10.0.1.0/24", "node-ip: 10.0.1.5/24"),
        ("node-ip: 'fd00::5'", "node-ip: '[FD00::5]'"),
        ("take-name-after: 300s\nreset: never", "take-name-after: 5M\nreset: Never"),
        ("labels: {a: b, c: e}", "roles: {x: {labels: &l {a: b, c: d}}}\nlabels: {<<: *l, c: e}"),
    ] {
        assert_eq!(summary(other), summary(clean), "{other}");
    }
}

#[test]
fn what_looks_like_a_number_keeps_its_spelling_as_key_value_and_alias() {
    let long = "9".repeat(30);
    for word in ["1.10", "007", "0x1F", "1_000", "12e3456", "1e3", "-0", ".inf", "No", "y", &long] {
        let text = format!("é: &a {word}\n{word}: [*a]\n1.1: {{<<: {{b: *a}}}}");
        let root = tree::parse(text.as_bytes(), &Origin::new("doc")).unwrap();
        let merged = root.get("1.1").unwrap().get("b").unwrap();
        for node in [root.get("é").unwrap(), &root.get(word).unwrap().items()[0], merged] {
            assert_eq!(node.text(), Some(word));
        }
    }
}

#[test]
fn thousands_of_roles_may_share_one_anchor() {
    let roles: String = (0..3000).map(|n| format!("\n  r{n}: {{<<: *all}}")).collect();
    let settings = complete(of_file(format!("role: r2999\nroles:\n  all: &all {{labels: a=b}}{roles}")));
    assert_eq!(labels(&settings), ["a=b"]);
}

#[test]
fn a_ca_may_be_folded_or_in_base64() {
    let ca = TestCa::new().bundle();
    let pem = ca.to_pem();
    for text in [pem.replace('\n', "\n  "), BASE64_STANDARD.encode(&pem), json!(pem).to_string()] {
        assert_eq!(complete(of_file(format!("ca: {text}"))).trust, Trust::Ca(ca.clone()));
    }
}

#[test]
fn a_token_file_is_read_however_it_was_saved_and_awaited_while_blank() {
    let test = machine();
    let settings = || complete(loader(&test, &["--token-file=/token"]).local());
    let utf16 = format!("\u{feff}{TOKEN}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [utf16, format!("# made today\n \"{TOKEN}\" \n\n").into_bytes()] {
        test.put("/token", saved);
        assert_eq!(token(&settings()), Some(TOKEN));
    }
    test.put("/token", "\r\n");
    assert!(matches!(settings().token, Token::Awaited(_)));
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = r#"(true|No|null|~|1\.10|0x1|[a-z/][a-z:=-]{0,4}|[ -~é\n\t]{0,8})"#;
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(text, inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_document_survives_reading_and_printing(value in any_json()) {
        let read = |text: String| tree::parse(text.as_bytes(), &Origin::new("doc")).unwrap();
        let node = read(value.to_string());
        prop_assert_eq!(&node.to_json(), &value);
        let mut lines = Vec::new();
        outline("top:", &node, "", &mut lines);
        let printed = lines.into_iter().map(|(line, _)| line + "\n").collect();
        prop_assert_eq!(read(printed).to_json(), json!({"top": value}));
    }
}

#[test]
fn a_secret_loses_one_pair_of_quotes_and_nothing_else() {
    for (saved, secret) in [
        ("\"a-password-of-k3s\"\n", "a-password-of-k3s"),
        ("# made by hand\n'a-password-of-k3s'", "a-password-of-k3s"),
        ("a-password-of-k3s'", "a-password-of-k3s'"),
        ("\"a\"password'of-k3s", "\"a\"password'of-k3s"),
        ("\"'a-password-of-k3s'\"", "'a-password-of-k3s'"),
        ("\"a-password-of-k3s'", "\"a-password-of-k3s'"),
    ] {
        let test = machine();
        test.put(ETC, "distribution: k3s\ntoken-file: secret\nnode-password-seed-file: secret");
        test.put("/etc/muster/secret", saved);
        let settings = loader(&test, &[]).local();
        assert!(matches!(&settings.token, Token::Given(token) if token.expose() == secret), "{saved}");
        assert_eq!(settings.node_password_seed.unwrap().expose(), secret);
    }
    let test = machine();
    test.put("/token", format!("{TOKEN}\""));
    let settings = loader(&test, &["--token-file", "/token"]).local();
    assert!(matches!(settings.token, Token::Given(token) if token.expose() == TOKEN));
}

#[test]
fn a_mistyped_check_fails_validation_and_only_warns_a_node() {
    let document = "ignore-checks: [swpa, Swap, Port-10250]";
    let fault = crate::config::validate(document.as_bytes(), "a.yaml", false).unwrap_err().message;
    assert_eq!(fault, "a.yaml:1: ignore-checks: there is no check swpa; did you mean swap?");
    let test = machine();
    test.put(ETC, document);
    let settings = loader(&test, &[]).local();
    assert_eq!((settings.incomplete, settings.warnings.len()), (None, 1));
}
