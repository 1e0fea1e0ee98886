//! What the first release stored on real nodes is carried on.

use std::collections::BTreeMap;

use rcgen::{CertificateParams, DnType};

use super::*;
use crate::distro::backend;
use crate::model::{Distribution, NodeType, Record};
use crate::testing::TestCa;
use crate::testing::kubelet::{self, Loaded, Program};

const K3S: Program = Program {
    unit: "k3s-agent.service",
    load: |host| {
        let credentials = backend(Distribution::K3s, NodeType::Worker).inspect(host).unwrap();
        credentials.identity.as_ref().ok_or("the credentials do not load")?;
        Ok(Loaded { credentials, flags: BTreeMap::new() })
    },
};

/// A machine with the fixture's files, and new keys in them, and a cluster with its CA.
fn restore(fixture: &str, program: Program) -> (Machine, BTreeMap<String, String>) {
    let path = format!("{}/tests/formats/released-1/{fixture}.json", env!("CARGO_MANIFEST_DIR"));
    let mut files: BTreeMap<String, String> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let record: Record = serde_json::from_str(&files["/var/lib/muster/record.json"]).unwrap();
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, format!("system:node:{}", files["/proc/sys/kernel/hostname"].trim()));
    let identity = TestCa::new().issue(&params);
    let (certificate, key) = identity.split_at(identity.rfind("-----BEGIN").unwrap());
    let machine = Machine::new(&Network::default(), 1, program);
    for (path, text) in &mut files {
        let line_end = if path.ends_with(".json") { "\\n" } else { "\n" };
        for (mark, pem) in [("<certificate>", certificate), ("<key>", key)] {
            *text = text.replace(mark, &pem.trim().replace('\n', line_end));
        }
        machine.put(path, text);
    }
    machine.state().addresses = Vec::from_iter(record.address);
    let server =
        files.values().flat_map(|text| text.split("https://").skip(1)).next().unwrap_or("10.0.0.100:6443");
    let url = format!(
        "https://{}",
        server.split(|c: char| !c.is_ascii_digit() && !".:".contains(c)).next().unwrap()
    );
    let mut api = Api::new(&url);
    api.ca = record.ca.unwrap_or(api.ca);
    api.accept(&identity);
    machine.put(CONFIG, &(api.config() + "kubelet-args: [max-pods=7]\n"));
    machine.network.add(api);
    files.retain(|path, _| !path.starts_with("/var/lib/muster"));
    (machine, files)
}

#[tokio::test(start_paused = true)]
async fn a_working_node_is_left_as_it_is() {
    for (fixture, program) in [("kubeadm-joined", KUBELET), ("k3s-joined", K3S)] {
        let (machine, files) = restore(fixture, program);
        kubelet::start(&machine);
        machine.start_agent();
        sleep(seconds(600)).await;
        wait_for(&machine, Reason::Ready, 1).await;
        assert!(!was_kubelet_ended(&machine), "{fixture}");
        for (path, text) in files {
            assert_eq!(machine.disk.read(&path).unwrap().unwrap(), text.as_bytes(), "{path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_is_finished_with_the_files_that_were_staged() {
    for (fixture, program, flags) in [
        ("kubeadm-mid-join", KUBELET, kubelet::FLAGS),
        ("k3s-mid-join", K3S, "/etc/rancher/k3s/config.yaml.d/50-muster.yaml"),
    ] {
        let (machine, _) = restore(fixture, program);
        machine.start_agent();
        wait_for(&machine, Reason::Ready, 10).await;
        assert!(machine.disk.read_value(flags).unwrap().contains("max-pods=64"), "{fixture}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_is_finished() {
    for (fixture, program) in [("kubeadm-mid-reset", KUBELET), ("k3s-mid-reset", K3S)] {
        let (machine, _) = restore(fixture, program);
        assert!((program.load)(&machine.disk).is_ok(), "{fixture}");
        machine.start_agent();
        wait_for(&machine, Reason::Left, 10).await;
        assert!((program.load)(&machine.disk).is_err(), "{fixture}");
    }
}
