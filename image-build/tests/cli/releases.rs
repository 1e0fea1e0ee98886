use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::fixture::*;

const KUBELET: &str = "www/dl.k8s.io/release/v1.34.3/bin/linux/amd64/kubelet";

/// Serves `www` until the tests end, and gives the option that names it.
fn serve(test: &Fixture) -> String {
    let (listener, www) = (TcpListener::bind("127.0.0.1:0").unwrap(), test.path("www"));
    let option = format!("--mirror http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap()[1..].replace("%2B", "+");
            let (code, body) = fs::read(www.join(path)).map_or((404, Vec::new()), |body| (200, body));
            write!(stream, "HTTP/1.0 {code} -\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    option
}

/// Writes what sha256sum prints for a file, after a line for another, into `sums` beside it.
fn publish(test: &Fixture, file: &str, sums: &str) {
    let (folder, name) = file.rsplit_once('/').unwrap();
    let line = Command::new("sha256sum").arg(name).current_dir(test.path(folder)).output().unwrap().stdout;
    let other = format!("{}  other-{name}\n", "0".repeat(64));
    test.put(&format!("{folder}/{sums}"), [other.as_bytes(), &line].concat());
}

#[test]
fn downloads_are_verified_and_cached() {
    let test = Fixture::new();
    let options = format!("--kubernetes 1.34.3 {}", serve(&test));
    test.refuses(&options, "check the version");

    test.put_program(KUBELET, "v1.34.3");
    publish(&test, KUBELET, "kubelet.sha256");
    let bare = test.text(&format!("{KUBELET}.sha256")).lines().last().unwrap()[..64].to_owned();
    test.put(&format!("{KUBELET}.sha256"), bare);
    test.put_program(KUBELET, "v1.34.3 altered");
    test.refuses(&options, "is published");

    test.put_program(KUBELET, "v1.34.3");
    let place = |project: &str, file: &str| format!("www/github.com/{project}/releases/download/{file}");
    let plugins = place("containernetworking/plugins", "v1.9.1/cni-plugins-linux-amd64-v1.9.1.tgz");
    test.put_archive(&plugins, &["loopback"]);
    publish(&test, &plugins, "cni-plugins-linux-amd64-v1.9.1.tgz.sha256");
    let containerd = place("containerd/containerd", "v2.3.4/containerd-static-2.3.4-linux-amd64.tar.gz");
    test.put_archive(&containerd, &["bin/containerd"]);
    publish(&test, &containerd, "containerd-static-2.3.4-linux-amd64.tar.gz.sha256sum");
    let runc = place("opencontainers/runc", "v1.4.3/runc.amd64");
    test.put_program(&runc, "");
    publish(&test, &runc, "runc.sha256sum");
    let sums = runc.replace("amd64", "sha256sum");
    test.put(&sums, format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA512\n\n{}", test.text(&sums)));
    test.install(&options);
    test.run(0, "check root");
    assert!(test.has("root/usr/local/bin/containerd"), "Debian did not get upstream's containerd");

    // A damaged cache is filled again, and a sound one needs no server.
    let cached = test.listing("cache").into_iter().find(|line| line.contains("/kubelet ")).unwrap();
    test.put_program(cached.split(' ').next().unwrap(), "v1.34.3 damaged");
    assert!(test.install(&options).contains("downloading kubelet"));
    fs::remove_dir_all(test.path("www")).unwrap();
    fs::remove_file(test.path("root/usr/bin/kubelet")).unwrap();
    test.install(&options);
    assert!(test.text("root/usr/bin/kubelet").ends_with("v1.34.3"));
}

#[test]
fn without_containerd_among_the_binaries_the_distributions_is_taken_with_a_warning() {
    let test = Fixture::new();
    fs::remove_file(test.path("binaries/containerd-2.0.0-linux-amd64.tar.gz")).unwrap();
    // So that apt has nothing to do.
    let installed = |name| format!("Package: {name}\nStatus: install ok installed\nVersion: 1\n\n");
    test.put("root/var/lib/dpkg/status", installed("containerd") + &installed("runc"));
    assert!(test.install(KUBERNETES).contains("which may be 1.x"));
}

#[test]
fn k3s_and_rke2_are_downloaded() {
    let test = Fixture::new();
    let mirror = serve(&test);
    let k3s = "www/github.com/k3s-io/k3s/releases/download/v1.34.1+k3s1/k3s";
    test.put_program(k3s, "k3s");
    let rke2 = "www/github.com/rancher/rke2/releases/download/v1.34.1+rke2r1/rke2.linux-amd64.tar.gz";
    test.put_archive(rke2, &["bin/rke2"]);
    for (product, file) in [("k3s", k3s), ("rke2", rke2)] {
        publish(&test, file, "sha256sum-amd64.txt");
        test.install(&format!("--{product} 1.34.1 {mirror}"));
        assert!(test.text(&format!("root/usr/local/bin/{product}")).ends_with(product));
    }
}

#[test]
fn flannels_plugin_gets_the_name_that_its_config_calls() {
    let test = Fixture::new();
    test.put_archive("binaries/cni-plugin-flannel-linux-amd64-v1.7.1.tgz", &["flannel-amd64"]);
    test.refuses("--agent-only --flannel", "--flannel");
    test.install(KUBERNETES);
    assert!(!test.has("root/opt/cni/bin/flannel"));
    test.install(&format!("{KUBERNETES} --flannel"));
    assert!(test.text("root/opt/cni/bin/flannel").ends_with("flannel-amd64"));
}

#[test]
fn air_gap_images_leave_the_agents_folder_closed() {
    let test = Fixture::new();
    test.put_program("binaries/k3s", "");
    test.put("binaries/k3s-airgap-images-amd64.tar", "");
    test.install("--k3s 1.34.1 --binaries binaries");
    assert_eq!(test.path("root/var/lib/rancher/k3s/agent").metadata().unwrap().mode() & 0o777, 0o700);
}
