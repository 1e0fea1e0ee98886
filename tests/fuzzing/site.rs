//! What a site has set up by other means: its units, runtime, pod network, cluster and kubeadm's files.

use std::path::Path;

use muster_agent::config::{Flags, Loader};
use muster_agent::fuzzing;
use muster_agent::model::{NodeAddress, Settings};
use serde_json::json;

use crate::sandbox::*;

const CONTAINERD: &str = "/etc/containerd/config.toml";
const HOSTS: &str = "/etc/containerd/certs.d/docker.io/hosts.toml";

/// As what `systemctl show` prints, and as the environment file that it names.
pub fn unit(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let sandbox = Sandbox::new();
    sandbox.put("/etc/default/kubelet", input);
    let flags = fuzzing::unit_flags(&sandbox.host, &String::from_utf8_lossy(input)).unwrap_or_default();
    assert!(flags.iter().all(|name| !name.contains(['=', '_'])), "{flags:?}");
    !flags.is_empty()
}

pub fn cni(input: &[u8]) -> bool {
    let sandbox = Sandbox::new();
    sandbox.put("/net.d/10.conflist", input);
    sandbox.put("/run/flannel/subnet.env", input);
    let bridge = NodeAddress { interface: "cni0".into(), ..address() };
    fuzzing::pod_network(&sandbox.host, Path::new("/net.d"), &[bridge])
}

pub fn cluster(input: &[u8]) -> bool {
    fuzzing::cluster_config(&String::from_utf8_lossy(input))
}

fn settings(sandbox: &Sandbox, config: &str) -> Settings {
    sandbox.put("/etc/muster/config.yaml", config);
    Loader::with_environment(sandbox.host.clone(), Flags::default(), []).local()
}

/// As each kind of patch. One that applies does so to a kubelet's config.
pub fn patches(input: &[u8]) -> bool {
    let config =
        json!({"kind": "KubeletConfiguration", "clusterDNS": ["10.96.0.10"], "logging": {"verbosity": 0}});
    let applies = |kind: &str| {
        let sandbox = Sandbox::new();
        sandbox.put(&format!("/patches/kubeletconfiguration+{kind}.yaml"), input);
        let settings = settings(&sandbox, "patches: /patches");
        settings.incomplete.iter().for_each(|problem| assert_no_escape(&problem.to_string()));
        fuzzing::patched(&settings, config.clone()).is_some_and(|patched| patched != config)
    };
    ["strategic", "merge", "json"].map(applies).contains(&true)
}

pub fn discovery_file(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let sandbox = Sandbox::new();
    sandbox.put("/discovery.conf", input);
    let settings = settings(&sandbox, "discovery-file: /discovery.conf");
    settings.incomplete.iter().for_each(|problem| assert_no_escape(&problem.to_string()));
    !settings.servers.is_empty()
}

fn with_mirror() -> Settings {
    let registry_mirrors = [("docker.io".into(), vec!["https://mirror.example.net".into()])].into();
    Settings { registry_mirrors, ..Settings::default() }
}

/// containerd's config is changed once at most, and no secret in it shows in an error.
pub fn containerd(input: &[u8]) -> bool {
    let sandbox = Sandbox::new();
    sandbox.put(CONTAINERD, input);
    let add = || fuzzing::change_mirrors(&sandbox.host, &Settings::default(), &with_mirror());
    if let Err(error) = add() {
        assert_no_secret(&error.to_string());
        return false;
    }
    let once = sandbox.host.read(CONTAINERD).unwrap();
    add().expect("it has spoilt the config");
    assert_eq!(sandbox.host.read(CONTAINERD).unwrap(), once);
    true
}

/// The input is what the site adds after Muster's block, which must outlast that however the file is saved.
pub fn mirrors(input: &[u8]) -> bool {
    let Some(own) = str::from_utf8(input).ok().filter(|text| !text.contains("muster-agent")) else {
        return false;
    };
    for line_end in ["\n", "\r\n"] {
        let (sandbox, none) = (Sandbox::new(), Settings::default());
        fuzzing::change_mirrors(&sandbox.host, &none, &with_mirror()).unwrap();
        let block = String::from_utf8(sandbox.host.read(HOSTS).unwrap().unwrap()).unwrap();
        sandbox.put(HOSTS, block.replace('\n', line_end) + own);
        fuzzing::change_mirrors(&sandbox.host, &with_mirror(), &none).unwrap();
        let left = sandbox.host.read(HOSTS).unwrap().unwrap_or_default();
        assert_eq!(String::from_utf8_lossy(&left).trim(), own.trim());
    }
    true
}
