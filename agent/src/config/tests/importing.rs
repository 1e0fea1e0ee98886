//! Configs made from kubeadm's lines and files.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::config::import::{Imported, Source, import};
use crate::config::validate;
use crate::model::yaml;

fn imported(text: &str) -> Imported {
    let Source::Config(imported) = import(text.as_bytes(), "in").unwrap() else { panic!("no config") };
    validate(imported.to_yaml().as_bytes(), "out", false).unwrap();
    imported
}

fn document(text: &str) -> Value {
    yaml::parse(imported(text).to_yaml().as_bytes()).unwrap()
}

fn line() -> String {
    format!("kubeadm join 10.0.0.100:6443 --token {TOKEN} --discovery-token-ca-cert-hash {} ", pin())
}

fn least() -> Value {
    json!({"version": 1, "server": "10.0.0.100:6443", "ca-cert-hash": pin(), "token": TOKEN})
}

#[test]
fn a_join_line_is_found_wherever_it_was_pasted() {
    let wrapped = line().replace(" --disc", " \\\n\t--disc");
    let of_init = format!(
        "You can now join any number of control-plane nodes:\n\n  {wrapped}\\\n\t--control-plane \n\n\
         Then run kubeadm join as root:\n\n{wrapped}\n"
    );
    for text in [
        of_init,
        format!("#!/bin/sh\nsudo /usr/bin/{} --v=5 >log 2>&1; echo done", line()),
        format!("join_command = {}", json!(wrapped + "\n")),
        format!("Here's how: `{}` # it's valid for a day", line().replace(' ', "\u{a0}")),
        format!("ssh w1 \"{}\" && echo \"done\"", line().trim_end()),
        format!("ssh w1 '{}' # it's valid for a day", line().trim_end()),
        line().replace("kubeadm", "\"$BIN/kubeadm\" "),
        line().replace(" --token ", "\r\n  --token='").replace(" --disc", "' --disc"),
    ] {
        assert_eq!(document(&text), least(), "{text}");
    }
}

#[test]
fn both_versions_of_a_join_configuration_give_the_same() {
    let mut expected = least();
    expected["labels"] = json!({"pool": "gpu", "rack": "1"});
    expected["taints"] = json!(["gpu:NoSchedule"]);
    expected["kubelet-args"] = json!(["max-pods=64"]);
    expected["container-runtime-endpoint"] = json!("unix:///run/crio/crio.sock");
    for arguments in [
        "{node-labels: 'pool=gpu,rack=1', max-pods: 64}",
        "[{name: node-labels, value: 'pool=gpu,rack=1'}, {name: max-pods, value: '64'}]",
    ] {
        let text = format!(
            "kind: KubeletConfiguration\n---\nkind: JoinConfiguration\ndiscovery:\n  timeout: 5m0s\n  \
             tlsBootstrapToken: {TOKEN}\n  bootstrapToken: {{apiServerEndpoint: '10.0.0.100:6443', \
             token: {TOKEN}, caCertHashes: [{}]}}\nnodeRegistration:\n  criSocket: unix:///run/crio/crio.sock\n  \
             taints: [{{key: gpu, effect: NoSchedule}}]\n  kubeletExtraArgs: {arguments}",
            pin()
        );
        assert_eq!(document(&text), expected);
        let notes = imported(&text).notes.join("\n");
        assert!(notes.contains("discovery.timeout (in:5)") && notes.contains("other documents"), "{notes}");
    }
}

#[test]
fn what_cannot_be_carried_over_is_refused() {
    for (text, cause) in [
        (line() + "--control-plane --certificate-key hunter2", "64 hex digits"),
        (line() + "--config hunter2", "import the file that it names"),
        (line() + "--tokn hunter2", "no such flag"),
        (format!("{}\n{}", line(), line().replace(".100", ".101")), "another join command"),
        (line().replace(TOKEN, "<value withheld>"), "a token is"),
        (line().replace(".100", ".0.200"), "IPv4"),
        ("kind: JoinConfiguration\ncontrolPlane: {certificateKey: hunter2}".into(), "64 hex digits"),
        (
            "kind: JoinConfiguration\nnodeRegistration: {kubeletExtraArgs: {a: b c}}".into(),
            "kubeadm-flags.env",
        ),
        ("# kubeadm join --config x\nkind: JoinConfiguration\n\ta: b".into(), "not valid YAML"),
        ("hunter2".into(), "nothing here"),
        (
            "#!/bin/sh\ncat >join.yaml <<END\napiVersion: v\nkind: JoinConfiguration\nEND".into(),
            "here-document",
        ),
        (
            "kind: JoinConfiguration\nnodeRegistration: {kubeletExtraArgs: {config: /a}}".into(),
            "use kubelet-config",
        ),
    ] {
        let Err(error) = import(text.as_bytes(), "in") else { panic!("{text} was imported") };
        assert!(error.message.contains(cause) && !error.message.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn a_control_planes_address_port_and_lack_of_taints_are_kept() {
    let of_line =
        line() + "--control-plane --apiserver-advertise-address 10.0.0.5 --apiserver-bind-port=6444";
    let of_file = "kind: JoinConfiguration\nnodeRegistration: {taints: []}\n\
                   controlPlane: {localAPIEndpoint: {advertiseAddress: 10.0.0.5, bindPort: 6444}}";
    for text in [&of_line, of_file] {
        let test = machine();
        test.put(ETC, imported(text).to_yaml());
        let settings = loader(&test, &[]).local();
        assert_eq!(
            (settings.node_ip.unwrap().to_string(), settings.api_port),
            ("10.0.0.5".into(), Some(6444))
        );
        assert_eq!(settings.control_plane_taint, (text == of_file).then_some(false));
        assert_eq!(
            imported(text).notes,
            ["node-ip fits one machine only; a subnet or an interface fits many."]
        );
    }
}

#[test]
fn a_pair_of_addresses_is_kept_and_the_api_server_may_have_another() {
    let text = |advertised| {
        format!(
            "kind: JoinConfiguration\ncontrolPlane: {{localAPIEndpoint: {{advertiseAddress: {advertised}, bindPort: 0}}}}\n\
             nodeRegistration: {{kubeletExtraArgs: [{{name: node-ip, value: '10.0.0.5,fd00::5'}}]}}"
        )
    };
    let mut expected = json!({"version": 1, "type": "control-plane", "node-ip": "10.0.0.5,fd00::5"});
    assert_eq!(document(&text("10.0.0.5")), expected);
    expected["apiserver-address"] = json!("10.0.0.6");
    assert_eq!(document(&text("10.0.0.6")), expected);
    assert_eq!(
        imported(&text("10.0.0.6")).notes.iter().filter(|note| note.contains("one machine only")).count(),
        2
    );
}

#[test]
fn a_line_keeps_its_files_and_the_stronger_token() {
    let other = TOKEN.replace("abc", "xyz");
    let text = format!(
        "kubeadm join --tls-bootstrap-token {TOKEN} --token {other} --discovery-file /d --patches /p --skip-phases preflight"
    );
    let expected = json!({"version": 1, "token": TOKEN, "discovery-file": "/d", "patches": "/p", "ignore-checks": ["all"]});
    assert_eq!(document(&text), expected);
    assert!(imported(&text).notes.join("").contains("Left out the token for discovery"));
}

#[test]
fn kubeadms_checks_stand_for_ours_or_are_said_to_have_no_effect() {
    let (test, imported) =
        (machine(), imported(&(line() + "--ignore-preflight-errors=Swap,Port-10250,NumCPU")));
    test.put(ETC, imported.to_yaml());
    assert_eq!(loader(&test, &[]).local().ignore_checks, ["swap", "ports", "numcpu"]);
    assert_eq!(imported.notes, ["Ignoring NumCPU has no effect, as Muster makes no such check."]);
}

#[test]
fn k3s_may_name_a_config_file_for_its_kubelet() {
    let text = "server: https://10.0.0.100:6443\ntoken: hunter2\nkubelet-arg: [config=/etc/site.yaml]";
    assert_eq!(document(text)["kubelet-args"], json!(["config=/etc/site.yaml"]));
}

#[test]
fn user_data_writes_the_same_document_for_root_alone() {
    let imported = imported(&line());
    let data = imported.to_cloud_config();
    assert!(data.starts_with("#cloud-config\n"));
    let file = json!({"path": ETC, "permissions": "0600", "content": imported.to_yaml()});
    assert_eq!(yaml::parse::<Value>(data.as_bytes()).unwrap(), json!({"write_files": [file]}));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn the_order_and_wrapping_of_a_line_do_not_matter(
        order in Just(vec![0, 1, 2]).prop_shuffle(),
        gaps in prop::collection::vec(r"( {1,3}|\t| \\ ?\r?\n\t?)", 3),
        equals in "[ =]",
        quote in "[\"']?",
    ) {
        let parts = [
            "10.0.0.100:6443".to_owned(),
            format!("--token{equals}{quote}{TOKEN}{quote}"),
            format!("--discovery-token-ca-cert-hash{equals}{}", pin()),
        ];
        let arguments: String = order.iter().zip(&gaps).map(|(part, gap)| format!("{gap}{}", parts[*part])).collect();
        prop_assert_eq!(document(&format!("kubeadm join{arguments}")), least());
    }
}
