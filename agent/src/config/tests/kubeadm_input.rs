//! kubeadm's flags, files and patches, given as they are.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::model::{CaBundle, PatchKind, Trust};
use crate::testing::TestCa;

pub fn kubeconfig(ca: &CaBundle, user: &str) -> String {
    let data = BASE64_STANDARD.encode(ca.to_pem());
    format!(
        "clusters: [cluster: {{server: 'https://api:8443', certificate-authority-data: {data}}}]\nusers: [user: {{{user}}}]"
    )
}

#[test]
fn a_discovery_file_gives_the_server_the_ca_and_a_credential_unless_one_is_given() {
    let (test, signer) = (machine(), TestCa::new());
    let (ca, identity) = (signer.bundle(), signer.issue(&rcgen::CertificateParams::default()));
    test.put("/srv/user.pem", &identity);
    assert!(
        problem(loader(&test, &["--discovery-file=/srv/d"]).local(), Reason::WaitingForConfig)
            .contains("/srv/d")
    );
    for (user, flags, expected) in [
        ("", &[][..], None),
        ("token: any", &[], Some("any")),
        ("token: any", &["--tls-bootstrap-token", TOKEN], Some(TOKEN)),
        ("exec: {command: a}", &["--token", TOKEN], Some(TOKEN)),
        ("client-certificate: user.pem, client-key: user.pem", &[], Some(&identity)),
    ] {
        test.put("/srv/d", kubeconfig(&ca, user));
        let settings =
            complete(loader(&test, &[&["--discovery-file=/srv/d", "--server=b"], flags].concat()).local());
        assert_eq!(texts(&settings.servers), ["https://api:8443", "https://b:6443"]);
        assert_eq!(
            (token(&settings), &settings.trust, settings.keeps_server),
            (expected, &Trust::Ca(ca.clone()), true)
        );
    }
}

#[test]
fn a_discovery_file_that_cannot_serve_is_named() {
    let test = machine();
    for (content, place, cause) in [
        (kubeconfig(&TestCa::new().bundle(), "exec: {command: a}"), "/d", "no credential plugin"),
        ("clusters: [cluster: {server: a}]".into(), "/d", "names no CA"),
        ("hunter2".into(), "/d", "give a kubeconfig"),
        (String::new(), "http://a/d", "https://"),
        (String::new(), "https://u:hunter2@a/d", "no user"),
    ] {
        test.put("/d", content);
        let message = problem(loader(&test, &["--discovery-file", place]).local(), Reason::InvalidConfig);
        assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn the_token_for_the_tls_bootstrap_wins_in_any_order() {
    let other = TOKEN.replace("abc", "xyz");
    let flags =
        ["--server=a", "--tls-bootstrap-token", TOKEN, "--token", &other, "--discovery-token", &other];
    assert_eq!(token(&loader(&machine(), &flags).local()), Some(TOKEN));
}

#[test]
fn a_join_configuration_that_will_not_last_leaves_all_but_its_secrets() {
    let (test, ca) = (machine(), TestCa::new().bundle());
    test.put("/run/kubeadm/discovery.conf", kubeconfig(&ca, ""));
    test.put(
        "/run/kubeadm/join.yaml",
        format!(
            "kind: JoinConfiguration\ndiscovery: {{file: {{kubeConfigPath: discovery.conf}}, tlsBootstrapToken: {TOKEN}}}\n\
             skipPhases: [preflight, kubelet-start]\ntimeouts: {{discovery: 1m}}\nnodeRegistration:\n  kubeletExtraArgs:\n    \
             {{cloud-provider: external, root-dir: /var/lib/kubelet/}}"
        ),
    );
    let joining = loader(&test, &["--config=/run/kubeadm/join.yaml"]);
    let settings = complete(joining.local());
    assert_eq!(token(&settings), Some(TOKEN));
    for named in ["kubelet-start", "timeouts", "root-dir"] {
        assert!(
            settings.warnings.iter().any(|line| line.contains(named)),
            "{named}: {:?}",
            settings.warnings
        );
    }

    joining.save_flags().unwrap();
    std::fs::remove_dir_all(test.host.path("/run")).unwrap();
    let later = complete(loader(&test, &[]).local());
    assert_eq!((token(&later), &later.trust, &later.servers), (None, &Trust::Ca(ca), &settings.servers));
    assert_eq!(
        (later.node_ip.unwrap().to_string(), later.ignore_checks),
        ("none".into(), vec!["all".into()])
    );
    assert_eq!(later.kubelet_args, ["cloud-provider=external"]);
}

#[test]
fn patches_are_taken_in_the_order_of_their_names_and_others_are_passed_over() {
    let test = machine();
    let settings = || loader(&test, &["--server=a", "--patches=/p"]).local();
    assert!(problem(settings(), Reason::WaitingForConfig).contains("/p is absent"));
    for (name, content) in [
        ("kubeletconfiguration1+json.json", "[]"),
        ("kubeletconfiguration0.yaml", "maxPods: 1\n---\nmaxPods: 2"),
        ("kubeletconfiguration2+merge.yaml", ""),
        ("kubeletconfiguration.yaml.bak", "["),
        ("etcd.yaml", "a: b"),
    ] {
        test.put(format!("/p/{name}"), content);
    }
    let kinds: Vec<_> = complete(settings()).kubelet_patches.iter().map(|patch| patch.kind).collect();
    assert_eq!(kinds, [PatchKind::Strategic, PatchKind::Strategic, PatchKind::Json]);

    for (name, content, cause) in
        [("+marge.yaml", "", "strategic, merge or json"), (".json", "[]", "+json"), (".yaml", "a: [", "YAML")]
    {
        let path = format!("/p/kubeletconfiguration{name}");
        test.put(&path, content);
        let message = problem(settings(), Reason::InvalidConfig);
        assert!(message.contains(&path) && message.contains(cause), "{message}");
        test.host.remove(&path).unwrap();
    }
}

#[test]
fn node_ip_is_one_of_each_family_or_left_to_the_kubelet() {
    let read = |value: &str| of_file(format!("server: a\nnode-ip: {value}"));
    for (value, expected) in [
        ("10.0.0.5,fd00::5", "10.0.0.5,fd00::5"),
        ("['fd00::/64', 10.0.0.9/24]", "fd00::/64,10.0.0.0/24"),
        ("None", "none"),
        ("'::'", "::"),
        ("0.0.0.0", "0.0.0.0"),
    ] {
        assert_eq!(complete(read(value)).node_ip.unwrap().to_string(), expected);
    }
    for value in ["10.0.0.5,10.0.0.6", "eth0,fd00::5", "0.0.0.0,fd00::5", "10.0.0.5,fd00::5,fd00::6"] {
        assert!(problem(read(value), Reason::InvalidConfig).contains("one IPv4 and one IPv6"), "{value}");
    }
}

#[test]
fn a_dry_run_in_a_file_never_becomes_a_join() {
    let test = machine();
    test.put("/join.yaml", "kind: JoinConfiguration\ndryRun: true");
    assert!(
        problem(loader(&test, &["--config=/join.yaml"]).local(), Reason::InvalidConfig).contains("--dry-run")
    );
}
