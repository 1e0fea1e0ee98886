//! Each mistake is named with its file, line and cause, and no secret is quoted.

use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::*;
use crate::config::{ROWS, validate};

fn refusal(content: impl AsRef<[u8]>) -> String {
    problem(of_file(content), Reason::InvalidConfig)
}

#[test]
fn each_mistake_has_its_line_and_cause() {
    for (line, cause) in [
        ("server: 10.0.0.0.200", "IPv4"),
        ("server: a:65536", "port"),
        ("server: http://a", "only https://"),
        ("server: https://me:hunter2@a", "no user or password"),
        ("server: [[a]]", "expected text"),
        ("sever: a", "did you mean server?"),
        ("caCertHash: a", "did you mean ca-cert-hash?"),
        ("cri-socket: a", "did you mean container-runtime-endpoint?"),
        ("kind: JoinConfiguration", "config import"),
        ("token: hunter2", "6 lower-case letters"),
        ("token: [hunter2]", "expected one value"),
        ("token: K10abc::server:hunter2", "64 hex digits"),
        ("token: !vault hunter2", "tags"),
        ("token: {{ hunter2 }}", "template"),
        ("token: \"hunter2", "not valid YAML"),
        ("token-file: ~/token", "must start with /"),
        ("config-key: hunter2 hunter2", "one word"),
        ("config-url: http://a/?hunter2", "https://"),
        ("config-url: https://me:hunter2@a/", "password"),
        ("config-url: https://10.0.1/x", "IPv4"),
        ("config-url: https://a/{node-ip}", "no placeholder here"),
        ("config-url: https://a/${mac}", "left unfilled"),
        ("ca-cert-hash: sha256:abc", "64 hex digits"),
        ("ca: hunter2", "BEGIN CERTIFICATE"),
        ("ca: -----BEGIN PRIVATE KEY----- hunter2", "private key"),
        ("ca-file: absent.crt", "/etc/muster/absent.crt: the file is absent"),
        ("trust-on-first-use: maybe", "true or false"),
        ("version: 2", "version 1 only"),
        ("distribution: k0s", "write kubeadm, talos, k3s or rke2"),
        ("type: master", "write worker or control-plane"),
        ("labels: {node-role.kubernetes.io/worker: ''}", "kubectl label"),
        ("labels: {k8s.io/x: y}", "kubectl label"),
        ("labels: {a: b c}", "no valid value"),
        ("labels: {a: 'b,c=d'}", "no valid value"),
        ("labels: {a=b: ''}", "no valid value"),
        ("labels: {Example.com/a: b}", "lower-case domain"),
        ("labels: {token: abcdef.hunter2012345678}", "move it to the top level"),
        ("labels: {config-key: hunter2}", "move it to the top level"),
        ("kubelet-args: {token: hunter2}", "move it to the top level"),
        ("kubelet-config: {token: hunter2}", "move it to the top level"),
        ("k3s-config: {node-password-seed: hunter2}", "move it to the top level"),
        ("labels: {a: [b]}", "expected one value"),
        ("labels: {a: '{sreial}'}", "no placeholder here"),
        ("taints: a=b", ":NoSchedule"),
        ("taints: [a=1:NoSchedule, a=2:NoSchedule]", "twice"),
        ("kubelet-args: [--node_ip=10.0.0.1]", "use node-ip"),
        ("kubelet-args: [node-labels=a=b]", "use labels"),
        ("kubelet-args: [max-pods 64]", "name=value"),
        ("kubelet-args: ['a=$hunter2']", "kubeadm-flags.env"),
        ("kubelet-args: [\"a=b\\nhunter2\"]", "kubeadm-flags.env"),
        ("kubelet-config: /etc/kubelet.yaml", "expected a map"),
        ("kubelet-config: {max-pods: 64}", "spelt like maxPods"),
        ("kubelet-config: {registerWithTaints: []}", "use taints"),
        ("node-name: w_1", "no node name"),
        ("node-name: {serial}-w", "put quotes"),
        ("node-ip: 10.0.0", "write an address"),
        ("node-ip: 127.0.0.1", "cannot reach"),
        ("container-runtime-endpoint: tcp://a:1", "socket's path"),
        ("reset: yes", "auto, always or never"),
        ("take-name-after: 300", "unit"),
        ("take-name-after: 1s", "from 30s"),
        ("roles: [a]", "expected a map"),
        ("roles: {a: {token: hunter2}}", "cannot differ by role"),
        ("roles: {a: {hostname: w}}", "under match"),
        ("roles: {a: {match: {}}}", "any of hostname"),
        ("roles: {a: {match: {mac: }}}", "expected a value"),
        ("roles: {a: {match: {mac: '52:54'}}}", "not a MAC"),
        ("roles: {a: {match: {rack: 1}}}", "unknown key rack"),
        ("roles: {never-chosen: {labels: {a: '-'}}}", "no valid value"),
        ("token:hunter2", "blank after each colon"),
        ("{token:hunter2}", "blank after the colon"),
    ] {
        let message = refusal(format!("# first\n{line}"));
        assert!(message.starts_with("/etc/muster/config.yaml:2: "), "{line}: {message}");
        assert!(message.contains(cause) && !message.contains("hunter2"), "{line}: {message}");
    }
}

#[test]
fn what_is_ambiguous_is_refused() {
    for (text, expected) in [
        ("server: a\nserver: b", ":2: this key is given twice, first at /etc/muster/config.yaml:1"),
        ("server: a\n---\nserver: b", ":3: a second document"),
        ("token-file: a\ntoken: b", ":2: token: token-file is another form"),
        ("labels:\n\ta: b", "indent with spaces"),
        ("```yaml\nserver: a\n```", "backticks"),
        ("{\n  // the VIP\n  \"server\": \"a\"\n}", "a comment starts with #"),
        ("version:\u{a0}1\nserver: a", "no-break space"),
    ] {
        let message = refusal(text);
        assert!(message.contains(expected), "{text}: {message}");
    }
    assert!(refusal(b"token-file: /caf\xe9").contains("not UTF-8"));
}

#[test]
fn a_token_file_with_something_else_is_not_quoted() {
    let test = machine();
    for content in [&format!("{TOKEN}\nhunter2"), "hunter2"] {
        test.put("/token", content);
        let message = problem(loader(&test, &["--token-file=/token"]).local(), Reason::InvalidConfig);
        assert!(
            message.starts_with("--token-file: /token: a token is") && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn input_past_a_limit_is_refused_quickly() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let nest = |n: usize| format!("a{n}: &a{n} [[[[*a{}]]]]\n", n - 1);
    let unknown_keys: String = (0..5000).map(|n| format!("key{n}: 1\n")).collect();
    for (text, expected) in [
        ("#".repeat((1 << 20) + 1), "1 MiB"),
        ("[".repeat(500_000), "deeper than 32"),
        ("- ".repeat(500_000), "deeper than 32"),
        ("a0: &a0 x\n".to_owned() + &(1..12).map(level).collect::<String>(), "what aliases repeat"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(20_000)), "what aliases repeat"),
        ("a0: &a0 x\n".to_owned() + &(1..50).map(nest).collect::<String>(), "deeper than 32"),
        ("&a [".repeat(30) + &"x,".repeat(40_000) + &"]".repeat(30), "anchors within anchors"),
        ("a: &a [*a]".to_owned(), "holds it"),
        (format!("taints: {}", "a:NoSchedule,".repeat(70_000)), "limit of 1000"),
        (unknown_keys, "and 4960 more"),
    ] {
        let started = Instant::now();
        let message = refusal(text);
        assert!(message.contains(expected), "{message}");
        assert!(started.elapsed() < Duration::from_secs(20), "{expected}: {:?}", started.elapsed());
    }
}

#[test]
fn the_work_does_not_grow_with_the_square_of_the_input() {
    let started = Instant::now();
    let roles: String = (0..8000).map(|n| format!("\n  r{n}: {{match: {{serial: s{n}}}}}")).collect();
    validate(format!("roles:{roles}").as_bytes(), "doc", false).unwrap();
    let line = format!("kubeadm join --v 2 {}", "a ".repeat(100_000));
    let refusal = crate::config::import::import(line.as_bytes(), "line").err().unwrap();
    assert!(refusal.message.contains("limit of 1000"), "{refusal}");
    assert!(started.elapsed() < Duration::from_secs(60), "{:?}", started.elapsed());
}

#[test]
fn a_token_given_for_another_key_is_not_quoted() {
    for token in [format!("K10{}::node:hunter2-and-more", "ab".repeat(32)), "abcdef.hunter2012345678".into()]
    {
        let forms = ["KEY: TOKEN", "KEY: {TOKEN: TOKEN}", "roles: {a: {match: {KEY: TOKEN}}}"];
        let keys = ROWS.iter().map(|row| row.key.name).chain(["hostname", "mac", "uuid", "subnet"]);
        for text in keys.flat_map(|key| forms.map(|form| form.replace("KEY", key).replace("TOKEN", &token))) {
            let message = validate(text.as_bytes(), "doc", false).err().map(|problem| problem.message);
            assert!(!message.as_ref().is_some_and(|it| it.contains("hun")), "{text}: {message:?}");
        }
    }
}

#[test]
fn a_fetched_document_sets_no_trust_for_itself_and_names_no_file() {
    for key in ["token-file", "ca-file", "config-url", "config-key", "config-key-file", "config-ca-cert-hash"]
    {
        let error = validate(format!("{key}: /etc/shadow").as_bytes(), "doc", true).unwrap_err();
        assert!(error.message.contains("a fetched document may set no"), "{key}: {error}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn any_value_is_taken_or_refused_with_its_place(
        key in 0..ROWS.len(),
        value in r#"([a-cé0-9 ,:=/.*&!{}\[\]"'\n-]|\{mac\}|https://|NoSchedule|match: |<<: ){0,12}"#,
    ) {
        if let Err(error) = validate(format!("{}: {value}", ROWS[key].key.name).as_bytes(), "doc", false) {
            let has_place = |line: &str| line.split(':').nth(1).is_some_and(|n| n.parse::<u8>().is_ok());
            prop_assert!(error.message.lines().all(|line| line.starts_with("doc:") && has_place(line)), "{error}");
        }
    }
}
