//! What a join keeps for later boots.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::model::Trust;
use crate::testing::TestCa;

const SAVED: &str = "/var/lib/muster/flags.json";

fn save(test: &TestHost, arguments: &[&str]) -> String {
    loader(test, arguments).save_flags().unwrap().join("\n")
}

fn after_reboot(test: &TestHost) -> Settings {
    complete(loader(test, &[]).local())
}

#[test]
fn flags_are_kept_without_secrets_and_add_up() {
    let test = machine();
    let told = save(&test, &["--server=a", "--token", TOKEN, "--labels=x=1.10", "MUSTER_NODE_NAME=once"]);
    assert!(told.contains(SAVED) && told.contains("token was not saved"), "{told}");
    assert_eq!(test.host.path("/var/lib/muster").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!test.host.read_value(SAVED).unwrap().contains(TOKEN));

    save(&test, &["--labels=y=2", "--token-file=token", "--kubelet-config={maxPods: 9}"]);
    let settings = after_reboot(&test);
    assert_eq!(
        (texts(&settings.servers), labels(&settings)),
        (vec!["https://a:6443".into()], vec!["x=1.10".into(), "y=2".into()])
    );
    assert_eq!((settings.node_name, &settings.kubelet_config["maxPods"]), (None, &9.into()));
    assert!(matches!(settings.token, Token::Awaited(path) if path == std::path::absolute("token").unwrap()));
    assert_eq!(save(&test, &["--server=a"]), "");
}

#[test]
fn with_nothing_to_save_nothing_is_written() {
    let test = machine();
    assert_eq!(save(&test, &[]), "");
    assert!(!save(&test, &["--token", TOKEN]).contains("Saved"));
    assert!(!test.host.exists("/var/lib/muster").unwrap());
}

#[test]
fn a_source_that_will_outrank_a_flag_is_named() {
    let test = machine();
    test.put(ETC, format!("server: old\ntoken: {TOKEN}\nlabels: {{other: x}}\nreset: never"));
    let told = save(&test, &["--server=new", "--token-file=/srv/token", "--labels=a=b", "--reset=never"]);
    let expected = [
        "At later boots, /etc/muster/config.yaml:1 outranks the saved --server.",
        "At later boots, /etc/muster/config.yaml:2 outranks the saved --token-file.",
    ];
    assert_eq!(told.lines().skip(1).collect::<Vec<_>>(), expected);
}

#[test]
fn a_config_file_is_followed_and_replaces_older_flags() {
    let test = machine();
    save(&test, &["--server=old"]);
    test.put("/srv/a.yaml", "server: first");
    save(&test, &["--config=/srv/a.yaml"]);
    test.put("/srv/a.yaml", "server: edited");
    assert_eq!(texts(&after_reboot(&test).servers), ["https://edited:6443"]);
    assert!(loader(&test, &[]).watched().contains(&"/srv/a.yaml".into()));

    test.host.remove("/srv/a.yaml").unwrap();
    assert!(problem(loader(&test, &[]).local(), Reason::InvalidConfig).contains("which is gone"));
    test.put("/srv/b.yaml", "server: second");
    save(&test, &["--config=/srv/b.yaml"]);
    assert_eq!(texts(&after_reboot(&test).servers), ["https://second:6443"]);
}

#[test]
fn files_that_will_not_last_are_copied() {
    let (test, ca) = (machine(), TestCa::new().bundle());
    let roles = "{z: {match: {hostname: '*'}}, a: {match: {hostname: '*'}}}";
    test.put("/tmp/up.yaml", format!("server: a\ntoken: {TOKEN}\nca-file: ca.crt\nroles: {roles}"));
    test.put("/tmp/ca.crt", ca.to_pem());
    save(&test, &["--config=/tmp/up.yaml"]);
    std::fs::remove_dir_all(test.host.path("/tmp")).unwrap();
    let settings = after_reboot(&test);
    assert_eq!((token(&settings), settings.role.as_deref()), (None, Some("z")));
    assert_eq!(settings.trust, Trust::Ca(ca));
}

#[test]
fn flags_saved_by_a_newer_agent_are_not_guessed_at() {
    let test = machine();
    test.put(SAVED, r#"{"version": 2}"#);
    let message = problem(loader(&test, &[]).local(), Reason::InvalidConfig);
    assert!(message.contains("version 1 only") && message.contains("delete it"), "{message}");
}

#[test]
fn flags_that_would_not_read_back_are_not_saved() {
    let test = machine();
    let deep = format!("--kubelet-config={{a: {}1{}}}", "[".repeat(31), "]".repeat(31));
    let loader = loader(&test, &["--server=a", &deep]);
    complete(loader.local());
    assert!(loader.save_flags().unwrap_err().to_string().contains("deeper than 32"));
    assert!(!test.host.exists(SAVED).unwrap());
}

#[test]
fn characters_that_yaml_does_not_take_as_they_are_read_back() {
    let (test, odd) = (machine(), "a\u{7f}\u{85}\u{feff}b");
    save(&test, &["--server=a", "--distribution=k3s", &format!("--pause-image={odd}")]);
    assert_eq!(after_reboot(&test).k3s_config["pause-image"], odd);
}
