//! The names that `ignore-checks` takes.

use super::key::{nearest, quotable};

/// The host checks of `doctor`.
const OURS: &[&str] = &[
    "all",
    "balancer",
    "cgroup-driver",
    "cgroups",
    "cni-plugins",
    "kubeadm",
    "kubelet",
    "kubelet-flags",
    "modules",
    "patches",
    "ports",
    "resolv-conf",
    "runtime",
    "runtime-directory",
    "runtime-settings",
    "runtime-version",
    "state-disk",
    "swap",
    "sysctls",
    "version-skew",
];
/// How the names of kubeadm's own checks begin. They come with its command lines and files.
const KUBEADMS: &[&str] = &[
    "containerruntimeversion",
    "cri",
    "diravailable-",
    "externaletcd",
    "fileavailable-",
    "filecontent-",
    "fileexisting-",
    "firewalld",
    "hostname",
    "httpproxy",
    "imagepull",
    "isprivilegeduser",
    "kubeletversion",
    "kubernetesversion",
    "mem",
    "numcpu",
    "port-",
    "service-",
    "systemverification",
];

/// Our check that does the job of this one of kubeadm's; or else the name as it is, in lower case.
pub fn ours(name: &str) -> String {
    let name = name.to_lowercase();
    let ours = match name.as_str() {
        "port-10250" | "port-2379" | "port-2380" => "ports",
        "kubeletversion" => "version-skew",
        "kubernetesversion" => "kubeadm",
        "systemverification" => "cgroups",
        _ => &name,
    };
    ours.to_owned()
}

/// A note on each that is a check of kubeadm's which Muster does not make.
pub fn without_effect<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let idle = names.filter(|name| !OURS.contains(&ours(name).as_str()) && fault(name).is_none());
    idle.map(|name| format!("Ignoring {} has no effect, as Muster makes no such check.", quotable(name)))
        .collect()
}

/// What is wrong with the name, if it is no check at all.
pub fn fault(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    if OURS.contains(&name.as_str()) || KUBEADMS.iter().any(|start| name.starts_with(start)) {
        return None;
    }
    let guess = nearest(&name, OURS.iter().copied()).map(|near| format!("did you mean {near}?"));
    let hint = guess.unwrap_or_else(|| format!("the checks are {}", OURS.join(", ")));
    Some(format!("there is no check {}; {hint}", quotable(&name)))
}
