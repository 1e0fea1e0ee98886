//! The keys that depend on the distribution and the type of node.

use serde_json::{Value, json};

use super::*;
use crate::config::import::{Source, import};
use crate::config::{place, validate};
use crate::model::{Distribution, NodeType, Trust};

fn k10() -> String {
    format!("K10{}::server:hunter2", "ab".repeat(32))
}

fn k3s_host() -> TestHost {
    let test = machine();
    test.put("/etc/systemd/system/k3s-agent.service", "");
    test
}

#[test]
fn a_password_is_a_token_only_for_k3s_and_rke2() {
    let message = problem(of_file("token: hunter2"), Reason::InvalidConfig);
    assert!(message.contains("set distribution") && !message.contains("hunter2"), "{message}");
    assert_eq!(token(&complete(of_file("token: hunter2\ndistribution: rke2"))), Some("hunter2"));

    let detected = complete(loader(&k3s_host(), &["-t", "hunter2"]).local());
    assert_eq!((token(&detected), detected.distribution), (Some("hunter2"), None));
    problem(loader(&k3s_host(), &["-t", "hunter2", "--distribution=kubeadm"]).local(), Reason::InvalidConfig);

    let long = complete(of_file(format!("token: {}", k10())));
    assert_eq!((token(&long), &long.trust), (Some(&*k10()), &Trust::Unset));
    assert_eq!(long.distribution, Some(Distribution::K3s));
}

#[test]
fn misfits_are_refused_with_the_fix_on_a_node_and_by_validate() {
    let k3s = |rest: &str| format!("distribution: k3s\n{rest}");
    for (document, fix) in [
        (format!("distribution: kubeadm\ntoken: {}", k10()), "token of k3s or RKE2"),
        (k3s(&format!("type: control-plane\ntoken: {TOKEN}")), "agents only"),
        (k3s(&format!("role: a\nroles: {{a: {{type: server}}}}\ntoken: K10::{TOKEN}")), "agents only"),
        ("distribution: talos\ntype: control-plane".into(), "Talos OS"),
        ("type: control-plane\nlocal-balancer: true".into(), "for workers"),
        (k3s("local-balancer: true"), "have their own"),
        (k3s("cluster-dns: 10.43.0.10"), "in k3s-config"),
        (k3s("replace-etcd-member: true"), "for kubeadm"),
        ("distribution: talos\nk3s-config: {docker: true}".into(), "not talos"),
        (k3s("k3s-config: {cluster-init: false}"), "founds a cluster"),
        (k3s("k3s-config: {cluster-init+: true}"), "founds a cluster"),
        (k3s("k3s-config: {cluster-init=true: x}"), "no key of k3s"),
        (k3s("k3s-config: {cluster-reset-restore-path: /a}"), "resets the cluster"),
        (k3s("k3s-config: {datastore-endpoint: 'mysql://a:hunter2@b'}"), "would found"),
        (k3s("k3s-config: {t: hunter2}"), "use token"),
        (k3s("k3s-config: {node-label+: [a=b]}"), "use labels"),
        (k3s("k3s-config: {with-node-id: true}"), "use node-name"),
        (k3s("k3s-config: {data-dir: /srv}"), "mount or link"),
        (k3s("k3s-config: {tls-san: {a: b}}"), "list of values"),
        (k3s("snapshotter: native"), "under k3s-config"),
        (k3s("node-password-seed: hunter2"), "16 to 4096"),
        ("status-listen: localhost".into(), "a port"),
        ("status-listen: 0".into(), "a port"),
    ] {
        let message = problem(of_file(&document), Reason::InvalidConfig);
        assert!(message.contains(fix) && !message.contains("hunter2"), "{document}: {message}");
        let message = validate(document.as_bytes(), "f", false).unwrap_err().message;
        assert!(message.contains(fix), "{document}: {message}");
    }
    let key = format!("certificate-key: {}", "cd".repeat(32));
    assert!(validate(key.as_bytes(), "f", false).is_ok() && validate(key.as_bytes(), "f", true).is_err());
}

#[test]
fn the_keys_reach_the_settings() {
    let talos = complete(of_file(
        "distribution: talos\ncluster-dns: [10.96.0.10, 'fd00::a']\ncluster-domain: Corp.Local.\n\
         local-balancer: false\nstatus-listen: 9440",
    ));
    assert_eq!(texts(&talos.cluster_dns), ["10.96.0.10", "fd00::a"]);
    assert_eq!((talos.cluster_domain.as_deref(), talos.local_balancer), (Some("corp.local"), Some(false)));
    assert_eq!(talos.status_listen, "0.0.0.0:9440".parse().ok());

    let key = "cd".repeat(32);
    let line = ["--control-plane", "--certificate-key", &key, "--replace-etcd-member"];
    let server = complete(loader(&machine(), &line).local());
    assert_eq!((server.node_type, server.replace_etcd_member), (NodeType::ControlPlane, true));
    assert_eq!(server.certificate_key.unwrap().expose(), key);
}

#[test]
fn k3s_flags_join_k3s_config_and_values_keep_their_spelling() {
    let test = k3s_host();
    test.put(
        ETC,
        "k3s-config:\n  mode: 0644\n  level: 1.10\n  debug: yes\n  agent-token: 1{mac}${x}\n  docker: 0",
    );
    let line = "--protect-kernel-defaults --snapshotter native --flannel-iface={node-interface} \
                --node-external-ip 1.2.3.4 --node-external-ip fd00::1 --kube-proxy-arg --v=2";
    let settings = loader(&test, &line.split_whitespace().collect::<Vec<_>>()).local();
    assert_eq!(
        Value::from(complete(place(settings, Some(&address()))).k3s_config),
        json!({
            "mode": "0644", "level": "1.10", "debug": true, "agent-token": "1{mac}${x}", "docker": false,
            "protect-kernel-defaults": true, "snapshotter": "native", "flannel-iface": "eth0",
            "node-external-ip": ["1.2.3.4", "fd00::1"], "kube-proxy-arg": ["--v=2"],
        })
    );
    let message = problem(loader(&test, &["--cluster-init"]).local(), Reason::InvalidConfig);
    assert!(message.starts_with("--cluster-init") && message.contains("founds"), "{message}");
}

#[test]
fn a_servers_key_is_refused_only_where_it_would_stop_the_agent() {
    let with = |rest: &str| of_file(format!("server: vip\nk3s-config: {{tls-san: vip}}\n{rest}"));
    assert!(problem(with("distribution: k3s"), Reason::InvalidConfig).contains("tls-san would stop"));
    complete(with("distribution: k3s\ntype: control-plane"));
    complete(with("distribution: rke2"));
}

#[test]
fn secrets_inside_k3s_config_are_neither_shown_nor_saved() {
    let test = k3s_host();
    let roles = "--roles={a: {k3s-config: {etcd-s3-secret-key: hunter2}}}";
    let seed = "--node-password-seed=hunter2-hunter2-hunter2";
    let loader = loader(&test, &["--agent-token=hunter2", "--snapshotter=native", roles, "--role=a", seed]);
    let loaded = loader.local_with_sources();
    assert_eq!(loaded.settings.k3s_config["etcd-s3-secret-key"], "hunter2");
    assert!(loader.save_flags().unwrap().join("\n").contains("agent-token in k3s-config was not saved"));
    let saved = test.host.read_value("/var/lib/muster/flags.json").unwrap();
    for text in [loaded.to_text(), loaded.to_json().to_string(), saved] {
        assert!(text.contains("native") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn an_absent_secret_file_is_awaited_by_the_nodes_that_need_it() {
    complete(of_file("certificate-key-file: /key"));
    problem(of_file("certificate-key-file: /key\ntype: control-plane"), Reason::WaitingForConfig);
    let (test, line) = (k3s_host(), ["--node-password-seed-file=/seed"]);
    assert!(problem(loader(&test, &line).local(), Reason::WaitingForConfig).contains("/seed is absent"));
    test.put("/seed", "\u{feff}0123456789abcdef\r\n");
    assert_eq!(
        complete(loader(&test, &line).local()).node_password_seed.unwrap().expose(),
        "0123456789abcdef"
    );
}

/// The config, and the notes or the problem.
fn imported(file: &str) -> (String, String) {
    match import(file.as_bytes(), "config.yaml") {
        Ok(Source::Config(imported)) => (imported.to_yaml(), imported.notes.join("\n")),
        Ok(Source::Kubeconfig) => panic!("taken for a kubeconfig"),
        Err(problem) => (String::new(), problem.message),
    }
}

#[test]
fn an_agents_file_is_imported() {
    let (config, notes) = imported(
        "server: https://10.0.0.100:6443\ntoken: 0012\nnode-ip: 10.0.0.5\nnode-label: pool=a\nnode-label+: [v=1.10]\n\
         node-taint: ['gpu=true:NoSchedule']\nkubelet-arg: ['--max-pods=64', 'node-labels=x=y']\n\
         protect-kernel-defaults: true\nsnapshotter: native\nwith-node-id: false\ndata-dir: /var/lib/rancher/k3s/",
    );
    let settings = complete(of_file(config));
    assert_eq!((settings.distribution, settings.node_type), (Some(Distribution::K3s), NodeType::Worker));
    assert_eq!((token(&settings), &settings.trust), (Some("0012"), &Trust::Unset));
    assert_eq!(labels(&settings), ["pool=a", "v=1.10", "x=y"]);
    assert_eq!(texts(&settings.taints), ["gpu=true:NoSchedule"]);
    assert_eq!(settings.kubelet_args, ["max-pods=64"]);
    assert_eq!(
        Value::from(settings.k3s_config),
        json!({"protect-kernel-defaults": true, "snapshotter": "native"})
    );
    assert!(notes.contains("trust-on-first-use") && notes.contains("node-ip fits one"), "{notes}");
}

#[test]
fn a_servers_file_is_imported_without_what_founds_a_cluster() {
    let (config, notes) =
        imported("cluster-init: true\ntoken: hunter2\ntls-san: [vip]\nwrite-kubeconfig-mode: 0644");
    let settings = complete(of_file(config));
    assert_eq!(settings.node_type, NodeType::ControlPlane);
    assert_eq!(
        Value::from(settings.k3s_config),
        json!({"tls-san": ["vip"], "write-kubeconfig-mode": "0644"})
    );
    assert!(notes.contains("Left out cluster-init") && notes.contains("names no server"), "{notes}");

    let (config, notes) = imported(&format!("server: https://vip:9345\ntoken: {}\ntls-san: vip", k10()));
    let settings = complete(of_file(config));
    assert_eq!((settings.distribution, settings.node_type), (Some(Distribution::Rke2), NodeType::Worker));
    assert!(notes.contains("add `type: control-plane`") && !notes.contains("does not pin"), "{notes}");
}

#[test]
fn what_cannot_be_imported_is_named_with_its_line() {
    for (file, part) in [
        (
            "token: hunter2\ndatastore-endpoint: mysql://a:hunter2@b",
            "config.yaml:2: k3s-config: datastore-endpoint",
        ),
        ("token: hunter2\nwith-node-id: true", "use node-name"),
        ("token: ${hunter2}", "config.yaml:1: token: a template's variable"),
        ("node-ip: [10.0.0.5, 10.0.0.6]", "one IPv4 and one IPv6"),
        ("cloud-provider-name: aws", "set node-name"),
        ("node-name-from-cloud-provider-metadata: true", "set node-name"),
        ("node-label: [node-role.kubernetes.io/worker=true]", "kubelet refuses"),
        ("server: a\nlabels: {a: b}", "nothing here can be imported"),
    ] {
        let (config, message) = imported(file);
        assert!(
            config.is_empty() && message.contains(part) && !message.contains("hunter2"),
            "{file}: {message}"
        );
    }
}

#[test]
fn a_cloud_name_holds_up_a_join_and_leaves_the_settings_of_a_working_node_whole() {
    let settings = complete(of_file("distribution: rke2\nserver: a\nk3s-config: {cloud-provider-name: aws}"));
    let refusal = crate::model::Finding::fatal(&settings.kubelet_findings, None).unwrap();
    assert!(refusal.message.contains("set node-name"), "{refusal}");
}
