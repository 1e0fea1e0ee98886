//! What `muster-image` reads in an image, on its command line and from a mirror.

use muster_image::fuzzing;

use crate::sandbox::*;

const FILES: [&str; 10] = [
    "/etc/os-release",
    "/etc/fstab",
    "/etc/selinux/config",
    "/etc/containerd/config.toml",
    "/etc/muster/config.yaml",
    "/etc/machine-id",
    "/usr/lib/systemd/systemd",
    "/usr/lib/systemd/system/kubelet.service",
    "/var/lib/dpkg/status",
    "/discovery.conf",
];

/// As each of an image's files. Whatever it holds, the check gives a report.
pub fn files(input: &[u8]) -> bool {
    let sandbox = Sandbox::new();
    FILES.iter().for_each(|path| sandbox.put(path, input));
    for program in ["/usr/bin/kubelet", "/usr/bin/containerd", "/usr/bin/muster-agent"] {
        sandbox.put(program, input);
        let executable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(sandbox.host.path(program), executable).unwrap();
    }
    let report = fuzzing::read_image(&sandbox.host.path("/")).unwrap();
    assert_no_escape(&report);
    true
}

/// A version goes into a URL, and a sum into a file's name.
pub fn words(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let tags = ["", "+k3s", "+rke2r"].into_iter().filter_map(|edition| fuzzing::version(&text, edition).ok());
    let words: Vec<_> = tags.chain(fuzzing::published_sum(&text, "kubelet")).collect();
    for word in &words {
        assert!(word.chars().all(|c| c.is_ascii_alphanumeric() || ".+-".contains(c)), "{word:?}");
    }
    !words.is_empty()
}
