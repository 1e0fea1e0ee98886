//! Which source wins, and how each is spelt.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::*;
use crate::model::Trust;
use crate::testing::TestCa;

#[test]
fn each_source_outranks_those_before_it() {
    let test = machine();
    let name = |arguments: &[&str]| complete(loader(&test, arguments).local()).node_name.unwrap();
    for (path, content, expected) in [
        (BAKED, "node-name: baked", "baked"),
        ("/var/lib/muster/flags.json", r#"{"version": 1, "node-name": "saved"}"#, "saved"),
        (ETC, "node-name: etc", "etc"),
        ("/etc/muster/config.d/10.yml", "node-name: ten", "ten"),
        ("/etc/muster/config.d/20.json", r#"{"node-name": "twenty"}"#, "twenty"),
        ("/etc/muster/config.d/30.yaml.dpkg-old", "node-name: stale", "twenty"),
        ("/etc/muster/config.d/.#40.yaml", "node-name: unsaved", "twenty"),
        ("/proc/cmdline", "ro muster.node-name=first muster.node_name=kernel\n", "kernel"),
        ("/run/credentials/@system/muster.config", "node-name: document", "document"),
        ("/run/credentials/@system/muster.node-name", "system\n", "system"),
        ("/run/credentials/muster-agent.service/muster.node-name", "service", "service"),
    ] {
        test.put(path, content);
        assert_eq!(name(&[]), expected);
    }
    test.put("/run/credentials/unit/muster.node-name", "unit");
    test.put("/srv/given.yaml", "node-name: given");
    let mut arguments = Vec::new();
    for (argument, expected) in [
        ("CREDENTIALS_DIRECTORY=/run/credentials/unit", "unit"),
        ("MUSTER_NODE_NAME=variable", "variable"),
        ("--config=/srv/given.yaml", "given"),
        ("--node-name=flag", "flag"),
    ] {
        arguments.push(argument);
        assert_eq!(name(&arguments), expected);
    }
}

#[test]
fn maps_merge_and_lists_replace() {
    let test = machine();
    test.put(BAKED, "server: [a, b]\nlabels: {x: 1, y: 1}\nkubelet-config: {evictionHard: {a: 1Gi, b: 1Gi}}");
    test.put(ETC, "server: c\nlabels: [y=2]\nkubelet-config: {evictionHard: {b: 2Gi}, maxPods: 64}");
    let settings = complete(loader(&test, &["--labels", "z=3,w", "--node-label", "v=4"]).local());
    assert_eq!(texts(&settings.servers), ["https://c:6443"]);
    assert_eq!(labels(&settings), ["v=4", "w=", "x=1", "y=2", "z=3"]);
    assert_eq!(
        json!(settings.kubelet_config),
        json!({"evictionHard": {"a": "1Gi", "b": "2Gi"}, "maxPods": 64})
    );
}

#[test]
fn the_forms_of_a_setting_replace_each_other() {
    let (test, ca) = (machine(), TestCa::new().bundle());
    test.put(BAKED, format!("token: {TOKEN}\nca-cert-hash: {}\ntrust-on-first-use: true", pin()));
    assert_eq!(loader(&test, &[]).local().trust, Trust::Pins(vec![pin().parse().unwrap()]));
    test.put(ETC, "token-file: token\nca-file: ./ca.crt");
    test.put("/etc/muster/ca.crt", ca.to_pem());
    let settings = complete(loader(&test, &[]).local());
    assert!(matches!(settings.token, Token::Awaited(path) if path == Path::new("/etc/muster/token")));
    assert_eq!(settings.trust, Trust::Ca(ca));
}

#[test]
fn an_empty_text_withdraws_a_setting_and_a_blank_says_nothing() {
    let test = machine();
    test.put(BAKED, "node-name: baked\nconfig-url: https://boot/x\ntaints: a:NoSchedule");
    test.put(ETC, "node-name:\nconfig-url: ''");
    test.put("/proc/cmdline", "muster.node-name= muster.trust-on-first-use");
    let settings = complete(loader(&test, &["MUSTER_NODE_NAME=", "--taints="]).local());
    assert_eq!(settings.node_name.unwrap(), "baked");
    assert_eq!((settings.taints, settings.trust), (Vec::new(), Trust::FirstUse));
}

#[test]
fn kubeadms_flags_are_understood() {
    let line = format!(
        "--token {TOKEN} --discovery-token-ca-cert-hash {} --cri-socket unix:///run/crio/crio.sock \
         --ignore-preflight-errors=Swap,Ports --kubelet-args --system-reserved=cpu=1,memory=1Gi",
        pin()
    );
    let settings = complete(loader(&machine(), &line.split(' ').collect::<Vec<_>>()).local());
    assert_eq!(token(&settings), Some(TOKEN));
    assert_eq!(texts(&settings.trust.pins()), [pin()]);
    assert_eq!(settings.runtime_socket.unwrap(), Path::new("/run/crio/crio.sock"));
    assert_eq!(settings.ignore_checks, ["swap", "ports"]);
    assert_eq!(settings.kubelet_args, ["system-reserved=cpu=1,memory=1Gi"]);

    let line = ["--control-plane", "--certificate-key", "0123"];
    assert!(problem(loader(&machine(), &line).local(), Reason::InvalidConfig).contains("64 hex digits"));
}

#[test]
fn kernel_arguments_may_be_quoted_and_repeated() {
    let test = machine();
    test.put(
        "/proc/cmdline",
        "muster.server=a,b x=\"muster.role=no\" muster.server=fd00::1 \"muster.labels=a=1 b=2\" \
         muster.kubelet-config=\"{maxPods: 9}\" -- muster.kubelet_args=v=2\n",
    );
    let settings = complete(loader(&test, &[]).local());
    assert_eq!(texts(&settings.servers), ["https://a:6443", "https://b:6443", "https://[fd00::1]:6443"]);
    assert_eq!(labels(&settings), ["a=1", "b=2"]);
    assert_eq!(json!([settings.kubelet_config, settings.kubelet_args]), json!([{"maxPods": 9}, ["v=2"]]));
}

#[test]
fn a_broken_source_is_an_error_even_if_it_is_outranked() {
    let test = machine();
    test.put(BAKED, "\nserver: 10.0.0.0.200");
    test.put("/etc/muster/config.yml", "");
    test.put("/proc/cmdline", "muster.tokn=hunter2 muster.role");
    let arguments = ["--server=good", "MUSTER_SEVER=x", "MUSTER_LAB_AGENT=x", "--token=", "--config=/absent"];
    let message = problem(loader(&test, &arguments).local(), Reason::InvalidConfig);
    let expected = [
        "/usr/lib/muster/config.yaml:2: server: \"10.0.0.0.200\"",
        "/etc/muster/config.yml: this file is not read",
        "kernel argument muster.tokn: unknown key; did you mean muster.token?",
        "kernel argument muster.role: it needs =",
        "MUSTER_SEVER: unknown variable; did you mean MUSTER_SERVER?",
        "--config: there is no file /absent",
        "--token: the value is empty",
    ];
    assert_eq!(message.lines().count(), expected.len(), "{message}");
    assert!(message.lines().zip(expected).all(|(line, start)| line.starts_with(start)), "{message}");
}

#[test]
fn a_pipe_among_the_files_is_refused_unread() {
    let test = machine();
    test.put(ETC, "token-file: pipe");
    nix::unistd::mkfifo(&test.host.path("/etc/muster/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert!(problem(loader(&test, &[]).local(), Reason::InvalidConfig).contains("not a regular file"));
}

#[test]
fn what_is_awaited_is_watched() {
    let test = machine();
    test.put(ETC, "token-file: /srv/token\nwait-for-files: [/run/a b]");
    let has = |paths: &[PathBuf], path: &str| paths.contains(&path.into());
    let paths = loader(&test, &[]).watched();
    for path in [ETC, "/etc/muster/config.d", "/srv/token", "/run/a b", "/run/systemd/netif/leases"] {
        assert!(has(&paths, path), "{path} is not in {paths:?}");
    }
    assert!(!has(&loader(&test, &["--server=a"]).watched(), "/run/systemd/netif/leases"));
}

#[test]
fn showing_hides_the_query_of_every_url() {
    let flags = ["--config-url=https://a/?sig=hunter2", "--report-url=https://a/hook?key=hunter2"];
    let loaded = loader(&machine(), &flags).local_with_sources();
    let shown = loaded.to_text() + &loaded.to_json().to_string();
    assert!(shown.contains("https://a/hook?[hidden]") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn showing_names_each_source_and_hides_secrets() {
    let test = machine();
    test.put(ETC, format!("token: {TOKEN}\nconfig-url: https://b/{{mac}}?sig=hunter2\nlabels:\n  a: 1.10"));
    let loaded = loader(&test, &["MUSTER_CONFIG_KEY=hunter2", "--labels=b=x"]).local_with_sources();
    let text = loaded.to_text();
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(
        lines,
        [
            "token: \"[hidden]\" # /etc/muster/config.yaml:1",
            "config-url: \"https://b/52-54-00-0a-bc-01?[hidden]\" # /etc/muster/config.yaml:2",
            "config-key: \"[hidden]\" # MUSTER_CONFIG_KEY",
            "labels:",
            "a: \"1.10\" # /etc/muster/config.yaml:4",
            "b: x # --labels",
        ]
    );
    let json = loaded.to_json();
    assert_eq!(json["sources"]["labels"]["b"], "--labels");
    assert!(!json.to_string().contains("hunter2") && !json.to_string().contains(TOKEN));
}

#[test]
fn no_settings_at_all_are_complete() {
    let settings = complete(of_file("# nothing yet\n"));
    assert!(settings.servers.is_empty() && matches!(settings.token, Token::Unset));
}
