use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::fixture::*;

const FLAGS: &str = "root/usr/lib/systemd/system/kubelet.service.d/05-muster-flags.conf";
const TOKEN: &str = "abcdef.0123456789abcdef";

#[test]
fn each_family_becomes_a_node_and_a_second_run_changes_nothing() {
    for release in ["ID=debian", "ID=ubuntu\nID_LIKE=debian", "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\""]
    {
        let test = Fixture::of(release);
        test.put("config.yaml", "labels: {pool: a}\n");
        test.put("extra/motd", "hello");
        let options = format!("{KUBERNETES} --config config.yaml --copy extra:/etc --copy extra/motd:/srv/");
        test.install(&options);
        assert_eq!(test.run(0, "check root"), "no faults\n");
        assert_eq!(test.text("root/usr/lib/muster/config.yaml"), "labels: {pool: a}\n");
        assert_eq!([test.text("root/etc/motd"), test.text("root/srv/motd")], ["hello", "hello"]);
        assert!(test.text("root/etc/containerd/config.toml").contains("SystemdCgroup = true"));
        assert!(test.text("root/usr/lib/modules-load.d/muster.conf").contains("br_netfilter"));
        assert!(test.text("root/usr/lib/sysctl.d/90-muster.conf").contains("ip_forward = 1"));
        assert!(test.has("root/opt/cni/bin/bridge") && test.has(FLAGS) && !test.has("root/usr/bin/kubeadm"));
        let mut enabled: Vec<_> =
            fs::read_dir(test.path(WANTS)).unwrap().map(|e| e.unwrap().file_name()).collect();
        enabled.sort();
        assert_eq!(enabled, ["containerd.service", "muster-agent.service"]);

        let before = test.listing("root");
        test.install(&options);
        assert_eq!(test.listing("root"), before);
    }
}

#[test]
fn every_unit_of_the_checkout_is_installed() {
    let test = Fixture::new();
    test.install("--agent-only");
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../systemd")).unwrap() {
        let name = entry.unwrap().file_name();
        assert!(test.has(&format!("{UNITS}/{}", name.display())), "{name:?}");
    }
    assert!(!test.has("root/usr/bin/kubelet") && !test.has("root/etc/containerd") && !test.has(FLAGS));
}

#[test]
fn an_existing_runtime_and_a_wired_kubelet_are_kept() {
    let test = Fixture::new();
    test.put_program("root/usr/bin/containerd", "theirs");
    test.put("root/etc/containerd/config.toml", "version = 3\n");
    test.put(&format!("{UNITS}/kubelet.service"), "[Service]\nExecStart=/usr/bin/kubelet \\\n --config=/a\n");
    assert!(test.install(KUBERNETES).contains("does not set SystemdCgroup"));
    assert_eq!(test.text("root/etc/containerd/config.toml"), "version = 3\n");
    assert!(!test.has("root/usr/local/bin/containerd") && !test.has(FLAGS));
    assert!(test.run(1, "check root").contains("does not pass $KUBELET_KUBEADM_ARGS"));

    let test = Fixture::new();
    test.put_program("root/usr/bin/crio", "");
    test.put(&format!("{UNITS}/crio.service"), "[Service]\n");
    test.install(KUBERNETES);
    assert!(!test.has("root/usr/local/bin/containerd") && test.has(&format!("{WANTS}/crio.service")));
}

#[test]
fn an_unfit_agent_kubelet_or_root_is_refused() {
    let test = Fixture::new();
    test.refuses("--kubernetes 1.33.0 --binaries binaries", "is not version v1.33.0");
    test.put_program("binaries/kubelet", "v1.34.30");
    test.refuses(KUBERNETES, "is not version v1.34.3");
    test.refuses("--k3s 1.34.1 --binaries binaries", "lacks k3s");
    test.refuses("--agent-only --copy absent:/a", "cannot read absent");
    test.refuses("--agent-only --run absent", "--run takes a file");
    test.refuses("", "--kubernetes");
    test.put("binaries/kubelet", program(ARM64, false, "v1.34.3"));
    test.refuses(KUBERNETES, "kubelet is for arm64");
    for (agent, cause) in [
        (program(AMD64, true, ""), "is not static"),
        (program(ARM64, false, ""), "is for arm64, but the image is for amd64"),
        (b"#!/bin/sh\n".to_vec(), "not a Linux executable"),
    ] {
        test.put("agent", agent);
        test.refuses("--agent-only", cause);
    }
    Fixture::of("ID=alpine").refuses("--agent-only", "alpine");
}

#[test]
fn a_bad_config_is_refused_and_so_is_a_secret_unless_allowed() {
    let test = Fixture::new();
    test.put("typo.yaml", "sever: a\n");
    test.refuses("--agent-only --config typo.yaml", "server");
    test.refuses("--agent-only --copy typo.yaml:/etc/muster/config.yaml", "server");

    test.put("token.yaml", format!("token: {TOKEN}\n"));
    test.put("key.yaml", "config-key: 0123456789abcdef0123\n");
    test.put("file.yaml", "token-file: /srv/token\n");
    test.put("token", TOKEN);
    test.put("list.yaml", format!("k3s-config: {{agent-token: [{TOKEN}]}}\n"));
    test.put("plus.yaml", format!("k3s-config: {{agent-token+: {TOKEN}}}\n"));
    test.put("discovery.yaml", "discovery-file: /srv/discovery.conf\n");
    test.put("public.conf", "clusters: [cluster: {server: a}]\n");
    test.put("user.conf", format!("clusters: [cluster: {{server: a}}]\nusers: [user: {{token: {TOKEN}}}]"));
    let public = Fixture::new();
    let (config, file) = (test.path("discovery.yaml"), test.path("public.conf"));
    public.install(&format!(
        "--agent-only --config {} --copy {}:/srv/discovery.conf",
        config.display(),
        file.display()
    ));
    for options in [
        "--config discovery.yaml --copy user.conf:/srv/discovery.conf",
        "--config token.yaml",
        "--config key.yaml",
        "--config list.yaml",
        "--config plus.yaml",
        "--copy token.yaml:/etc/muster/config.d/",
        "--copy token.yaml:/etc/muster/config.d",
        "--copy token.yaml:/etc/muster/config.d/A.YAML",
        "--copy token:/etc/muster/token",
        "--copy token:/etc/muster/serve.pem",
        "--copy token:/etc/credstore/muster.token",
        "--config file.yaml --copy token:/srv/token",
    ] {
        assert!(!test.refuses(&format!("--agent-only {options}"), "--allow-secrets").contains(TOKEN));
    }
    test.install("--agent-only --config file.yaml --copy typo.yaml:/etc/muster/config.d/.unread.yaml");
    test.install("--agent-only --config token.yaml --allow-secrets");
    assert_eq!(test.path("root/usr/lib/muster/config.yaml").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn symlinks_never_lead_to_the_build_host() {
    let test = Fixture::new();
    test.put("host/file", "the host's");
    test.put("config.yaml", "role: a\n");
    for link in ["opt", "etc/systemd", "usr/local", "usr/lib/muster"] {
        test.link(&format!("root/{link}"), test.path("host"));
    }
    test.link("root/etc/containerd", "../../host");
    test.link("root/usr/bin/muster-agent", test.path("host/file"));
    test.link("root/etc/machine-id", test.path("host/file"));
    let before = test.listing("host");
    test.install(&format!("{KUBERNETES} --config config.yaml --copy config.yaml:/../host/file2"));
    test.run(0, "check root");
    assert_eq!(test.listing("host"), before);
    assert!(
        test.has("root/host/config.toml") && test.has(&format!("root{}/cni", test.path("host").display()))
    );
}

#[test]
fn k3s_and_rke2_get_their_units_but_not_enabled() {
    let test = Fixture::new();
    test.put_program("binaries/k3s", "k3s");
    test.put("binaries/k3s-airgap-images-amd64.tar.zst", "images");
    test.install("--k3s v1.34.1+k3s1 --binaries binaries");
    assert!(
        test.text(&format!("{UNITS}/k3s-agent.service")).contains("ExecStart=/usr/local/bin/k3s agent\n")
    );
    assert!(test.text(&format!("{UNITS}/k3s.service")).contains("ExecStart=/usr/local/bin/k3s server\n"));
    assert!(test.has("root/var/lib/rancher/k3s/agent/images/k3s-airgap-images-amd64.tar.zst"));
    assert_eq!(fs::read_dir(test.path(WANTS)).unwrap().count(), 1);
    test.run(0, "check root");

    let test = Fixture::new();
    test.put_archive(
        "binaries/rke2.linux-amd64.tar.gz",
        &["bin/rke2", "lib/systemd/system/rke2-agent.service"],
    );
    test.link(&format!("{WANTS}/rke2-agent.service"), "/usr/local/lib/systemd/system/rke2-agent.service");
    test.install("--rke2 1.34.1 --binaries binaries");
    assert!(test.has("root/usr/local/bin/rke2") && !test.has(&format!("{WANTS}/rke2-agent.service")));
    test.run(0, "check root");
}

#[test]
fn a_build_never_writes_over_its_source_or_a_strangers_files() {
    let test = Fixture::new();
    test.put("mine/notes", "");
    let pxe = "--format pxe --base-url http://a/";
    for (arguments, cause) in [
        ("--from root --format raw -o root/disk", "would change the source"),
        (&format!("--from root {pxe} -o ."), "would change the source"),
        (&format!("--from root {pxe} -o mine"), "remove it"),
        ("--from root --format raw -o mine/notes", "remove it"),
        ("--from agent --format raw -o new", "no qcow2 or raw disk"),
        ("--from debian:12 --format raw -o new", "debian:13"),
        ("--from root --format raw -o new --size 8", "M, G or T"),
        ("--from root --format raw -o new --config /dev/stdin", "save it to a file"),
        ("--from root --format raw -o new --run /dev/stdin", "save it to a file"),
    ] {
        let before = test.listing(".");
        let text = test.run(2, &format!("build --agent agent --agent-only {arguments}"));
        assert!(text.contains(cause), "{arguments}: {text}");
        assert_eq!(test.listing("."), before);
    }
}

#[test]
fn a_folder_that_holds_the_image_is_not_copied_into_it() {
    let test = Fixture::new();
    let text = test.run(2, "install --root root --agent agent --agent-only --copy .:/opt/site");
    assert!(text.contains("into itself") && !test.has("root/opt/site"), "{text}");
}
