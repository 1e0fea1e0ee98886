//! Configs made from Talos's machine configs, in the layouts up to 1.13 and from 1.14.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::config::import::{Source, import};
use crate::model::{CaBundle, Distribution, Trust};
use crate::testing::TestCa;

const LOOK_ALIKE: &str = "trustd.0123456789abcdef";

fn encoded(ca: &CaBundle) -> String {
    BASE64_STANDARD.encode(ca.to_pem())
}

/// The main document as both layouts have it.
fn main_document() -> Value {
    let own_ca = json!({"crt": encoded(&TestCa::new().bundle()), "key": ""});
    json!({"version": "v1alpha1", "machine": {"type": "worker", "token": LOOK_ALIKE, "ca": own_ca},
        "cluster": {"token": TOKEN}})
}

fn old_layout(ca: &CaBundle) -> Vec<Value> {
    let mut main = main_document();
    main["cluster"]["controlPlane"] = json!({"endpoint": "https://10.0.0.100:6443"});
    main["cluster"]["ca"] = json!({"crt": encoded(ca), "key": ""});
    main["cluster"]["network"] = json!({"dnsDomain": "k8s.example", "serviceSubnets": ["10.112.0.0/12"]});
    vec![main, json!({"kind": "HostnameConfig", "auto": "stable"})]
}

fn new_layout(ca: &CaBundle) -> Vec<Value> {
    vec![
        main_document(),
        json!({"kind": "DiscoveryServiceConfig", "endpoint": "https://discovery.example/"}),
        json!({"kind": "KubeClusterConfig", "endpoint": "https://10.0.0.100:6443"}),
        json!({"kind": "KubeNodeConfig", "nodeIP": {}}),
        json!({"kind": "KubeletConfig", "config": {}}),
        json!({"kind": "KubeNetworkConfig", "dnsDomain": "k8s.example", "serviceSubnets": ["10.112.0.0/12"]}),
        json!({"kind": "KubeAPIServerCAConfig", "acceptedCAs": [ca.to_pem()]}),
        json!({"kind": "KubePrismConfig", "port": 7445}),
    ]
}

/// Sets `Kind.a.b`, or `a.b` in the main document. A missing document is added.
fn with(mut documents: Vec<Value>, place: &str, value: Value) -> Vec<Value> {
    let mut path = place.split('.').peekable();
    let kind = json!(path.next_if(|first| first.ends_with("Config")));
    if !documents.iter().any(|document| document["kind"] == kind) {
        documents.push(json!({"kind": kind}));
    }
    let document = documents.iter_mut().find(|document| document["kind"] == kind).unwrap();
    *path.fold(document, |node, name| &mut node[name]) = value;
    documents
}

fn stream(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{document:#}\n")).collect()
}

/// The config's text, and the notes.
fn converted(documents: &[Value]) -> (String, String) {
    match import(stream(documents).as_bytes(), "in").unwrap() {
        Source::Config(imported) => (imported.to_yaml(), imported.notes.join("\n")),
        Source::Kubeconfig => panic!("no config"),
    }
}

fn settings(documents: &[Value]) -> Settings {
    complete(of_file(converted(documents).0))
}

#[track_caller]
fn assert_refused(documents: &[Value], cause: &str) {
    let Err(error) = import(stream(documents).as_bytes(), "in") else { panic!("imported despite {cause}") };
    assert_eq!(error.reason, Reason::InvalidConfig);
    assert!(error.message.contains(cause) && !error.to_string().contains("hunter2"), "{cause}: {error}");
}

#[test]
fn both_layouts_give_all_that_a_worker_needs() {
    let ca = TestCa::new().bundle();
    for documents in [old_layout(&ca), new_layout(&ca)] {
        let settings = settings(&documents);
        assert_eq!(settings.distribution, Some(Distribution::Talos));
        assert_eq!(texts(&settings.servers), ["https://10.0.0.100:6443"]);
        assert_eq!(token(&settings), Some(TOKEN));
        assert_eq!(settings.trust, Trust::Ca(ca.clone()));
        assert_eq!(texts(&settings.cluster_dns), ["10.112.0.10"]);
        assert_eq!(settings.cluster_domain.as_deref(), Some("k8s.example"));
        assert_eq!(converted(&documents).1, "");
    }
}

#[test]
fn what_belongs_to_another_node_changes_nothing_but_the_notes() {
    let ca = TestCa::new().bundle();
    let clean = converted(&old_layout(&ca)).0;
    for (layout, place, value, note) in [
        (old_layout(&ca), "machine.type", json!("controlplane"), "as a worker"),
        (new_layout(&ca), "machine.type", json!("init"), "as a worker"),
        (old_layout(&ca), "machine.network.hostname", json!("talos-1"), "node-name"),
        (new_layout(&ca), "HostnameConfig.hostname", json!("talos-1"), "node-name"),
        (old_layout(&ca), "machine.network.interfaces", json!([{"addresses": ["10.0.0.7/24"]}]), ""),
        (new_layout(&ca), "KubeNodeConfig.nodeIP.validSubnets", json!(["10.0.0.7/32"]), "node-ip"),
        (old_layout(&ca), "machine.nodeLabels.rack", json!("r1"), "labels"),
    ] {
        let (config, notes) = converted(&with(layout, place, value));
        assert_eq!(config, clean, "{place}");
        assert!(notes.contains(note), "{place}: {notes}");
    }
    let (config, _) = converted(&with(new_layout(&ca), "KubePrismConfig.port", json!(7446)));
    assert!(
        config.to_string().contains("local-balancer-port") && config.to_string().contains("7446"),
        "{config}"
    );
}

#[test]
fn any_secret_of_the_control_plane_is_refused_whatever_the_type_says() {
    for place in [
        "machine.ca.key",
        "cluster.ca.key",
        "cluster.etcd.ca.key",
        "cluster.aggregatorCA.key",
        "cluster.serviceAccount.key",
        "cluster.secretboxEncryptionSecret",
        "cluster.aescbcEncryptionSecret",
        "KubeAPIServerCAConfig.issuingCA.key",
        "KubeAggregatorCAConfig.issuingCA.key",
        "KubeServiceAccountConfig.issuer.privateKey",
        "KubeEtcdEncryptionConfig.config",
    ] {
        let documents = with(new_layout(&TestCa::new().bundle()), place, json!("hunter2"));
        assert_refused(&documents, &format!("{place}: this is a secret of the control plane"));
    }
}

#[test]
fn mistakes_are_named() {
    let ca = TestCa::new().bundle();
    for (place, value, cause) in [
        ("cluster.controlPlane.endpoint", json!("https://10.0.0.0.200:6443"), "IPv4"),
        ("cluster.controlPlane.endpoint", json!("http://10.0.0.100:6443"), "https"),
        ("cluster.controlPlane.endpoint", json!("10.0.0.100"), "needs a URL"),
        ("cluster.controlPlane.endpoint", json!({"vip": null}), "template"),
        ("cluster.controlPlane", json!(null), "endpoint for Kubernetes is missing"),
        ("KubeClusterConfig.endpoint", json!("https://10.0.0.101:6443"), "another value"),
        ("cluster.token", json!(""), "token for Kubernetes is missing"),
        ("cluster.token", json!("hunter2"), "token"),
        ("cluster.ca", json!({}), "CA for Kubernetes is missing"),
        ("cluster.ca.crt", json!("hunter2"), "cluster.ca.crt: no -----BEGIN"),
        ("cluster.network.serviceSubnets", json!(["10.96.0.0/30"]), "16 addresses"),
    ] {
        assert_refused(&with(old_layout(&ca), place, value), cause);
    }
    assert_refused(&[old_layout(&ca), old_layout(&ca)].concat(), "a second machine config");
    assert_refused(&[json!({"context": "a", "contexts": {"a": {"key": "hunter2"}}})], "a talosconfig");
    assert_refused(&[json!({"certs": {"k8s": {"key": "hunter2"}}})], "secret of the control plane");
}

#[test]
fn dns_servers_are_those_named_or_one_for_each_service_subnet() {
    let ca = TestCa::new().bundle();
    let dns = |layout, place, value| texts(&settings(&with(layout, place, value)).cluster_dns);
    assert_eq!(dns(old_layout(&ca), "machine.kubelet.clusterDNS", json!(["169.254.2.53"])), ["169.254.2.53"]);
    assert_eq!(dns(new_layout(&ca), "KubeletConfig.clusterDNS", json!(["169.254.2.53"])), ["169.254.2.53"]);
    let both = json!(["10.96.0.0/12", "fd00:96::/112"]);
    assert_eq!(dns(new_layout(&ca), "KubeNetworkConfig.serviceSubnets", both), ["10.96.0.10", "fd00:96::a"]);
}

#[test]
fn both_cas_of_a_rotation_are_trusted() {
    let (old, new) = (TestCa::new().bundle(), TestCa::new().bundle());
    for documents in [
        with(
            old_layout(&old),
            "cluster.acceptedCAs",
            json!([{"crt": encoded(&new)}, {"crt": encoded(&old)}]),
        ),
        with(new_layout(&old), "KubeAPIServerCAConfig.acceptedCAs", json!([old.to_pem(), new.to_pem()])),
    ] {
        assert_eq!(settings(&documents).trust.pins(), [old.pins(), new.pins()].concat());
    }
}

#[test]
fn a_config_read_from_a_running_node_is_unwrapped() {
    let resource = |id: &str, spec: Value| json!({"metadata": {"type": "MachineConfigs.config.talos.dev", "id": id}, "spec": spec});
    let documents = old_layout(&TestCa::new().bundle());
    let as_text = ["persistent", "v1alpha1"].map(|id| resource(id, json!(stream(&documents))));
    assert_eq!(converted(&as_text), converted(&documents));
    assert_eq!(converted(&[resource("v1alpha1", documents[0].clone())]), converted(&documents));
    let with_key = stream(&with(documents, "cluster.ca.key", json!("hunter2")));
    assert_refused(&[resource("v1alpha1", json!(with_key))], "secret of the control plane");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]
    #[test]
    fn the_order_of_documents_does_not_matter(order in Just((0..8).collect::<Vec<usize>>()).prop_shuffle()) {
        let documents = new_layout(&TestCa::new().bundle());
        let shuffled: Vec<_> = order.iter().map(|index| documents[*index].clone()).collect();
        prop_assert_eq!(converted(&shuffled), converted(&documents));
    }
}
