use std::fs;

use serde_json::Value;

use crate::fixture::*;

fn kinds_after(spoil: impl FnOnce(&Fixture)) -> Vec<String> {
    let test = Fixture::new();
    test.install(KUBERNETES);
    spoil(&test);
    let report: Value = serde_json::from_str(&test.run(1, "check root --output json")).unwrap();
    assert_eq!(report["version"], 1);
    report["faults"].as_array().unwrap().iter().map(|fault| fault["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn each_baked_file_is_named() {
    for (path, content, kind) in [
        ("etc/machine-id", "0123456789abcdef0123456789abcdef\n", "machine-id"),
        ("var/lib/dbus/machine-id", "0123456789abcdef0123456789abcdef\n", "machine-id"),
        ("etc/ssh/ssh_host_ed25519_key", "key", "ssh-host-key"),
        ("var/lib/kubelet/pki/kubelet-client-current.pem", "pem", "kubelet-certificate"),
        ("var/lib/rancher/k3s/agent/client-kubelet.crt", "pem", "kubelet-certificate"),
        ("var/lib/rancher/rke2/agent/rke2controller.kubeconfig", "yaml", "kubelet-certificate"),
        ("etc/rancher/k3s/muster-token", "token", "join-files"),
        ("etc/rancher/rke2/config.yaml.d/50-muster.yaml", "node-name: w1", "join-files"),
        ("etc/rancher/node/password", "password", "node-password"),
        ("var/lib/muster/record.json", "{}", "muster-record"),
        ("var/lib/cloud/instances/i-1/boot-finished", "", "cloud-init-state"),
        ("etc/kubernetes/pki/ca.key", "key", "control-plane"),
        ("var/lib/etcd/member/snap/db", "data", "control-plane"),
        ("var/lib/rancher/k3s/server/token", "token", "control-plane"),
        ("etc/muster/config.d/a.yaml", "sever: a", "config"),
        ("etc/containerd/config.toml", "disabled_plugins = [\n\"cri\"]", "runtime"),
        ("etc/systemd/system/muster-agent.service", "", "unit"),
        ("etc/systemd/system/multi-user.target.wants/k3s.service", "x", "unit"),
    ] {
        assert_eq!(kinds_after(|test| test.put(&format!("root/{path}"), content)), [kind], "{path}");
    }
}

#[test]
fn each_missing_part_is_named() {
    for (path, kind) in [
        ("root/usr/bin/muster-agent", "agent"),
        (&format!("{UNITS}/muster-agent.service"), "unit"),
        (&format!("{WANTS}/muster-agent.service"), "unit"),
        ("root/usr/bin/kubelet", "kubelet"),
        (&format!("{UNITS}/kubelet.service"), "kubelet"),
        ("root/usr/local/bin/containerd", "runtime"),
        (&format!("{WANTS}/containerd.service"), "runtime"),
    ] {
        assert_eq!(kinds_after(|test| fs::remove_file(test.path(path)).unwrap()), [kind], "{path}");
    }
}

#[test]
fn what_a_clean_image_has_is_no_fault() {
    let test = Fixture::new();
    test.install(KUBERNETES);
    test.put("root/etc/machine-id", "uninitialized\n");
    test.put("root/var/lib/rancher/k3s/server/manifests/cni.yaml", "");
    test.put("root/var/lib/cloud/seed/nocloud/user-data", "");
    fs::create_dir_all(test.path("root/var/lib/cloud/instances")).unwrap();
    test.run(0, "check root");
    assert!(test.run(2, "check binaries").contains("not the top of a Linux system"));
}

#[test]
fn a_disabled_cloud_init_is_a_fault_unless_the_image_has_a_config() {
    let disable = |test: &Fixture| {
        test.put_program("root/usr/bin/cloud-init", "");
        test.put("root/etc/cloud/cloud-init.disabled", "");
    };
    assert_eq!(kinds_after(disable), ["cloud-init"]);

    let test = Fixture::new();
    test.install(KUBERNETES);
    disable(&test);
    test.put("root/etc/muster/config.yaml", "labels: {pool: a}");
    test.run(0, "check root");
}

#[test]
fn either_unit_of_k3s_will_do() {
    let test = Fixture::new();
    test.put_program("binaries/k3s", "k3s");
    test.install("--k3s 1.34.1 --binaries binaries");
    fs::remove_file(test.path(&format!("{UNITS}/k3s-agent.service"))).unwrap();
    test.run(0, "check root");
    fs::remove_file(test.path(&format!("{UNITS}/k3s.service"))).unwrap();
    assert!(test.run(1, "check root").contains("k3s has no unit"));
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let test = Fixture::new();
    let mut check = std::process::Command::new(env!("CARGO_BIN_EXE_muster-image"));
    check.arg("check").arg(test.path("root")).stdout(fs::File::create("/dev/full").unwrap());
    assert_eq!(check.output().unwrap().status.code(), Some(2));
}
