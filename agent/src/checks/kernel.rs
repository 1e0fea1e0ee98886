//! Checks of the kernel's state. They only read: these settings are the site's to make.

use super::{Check, Context, Verdict};
use crate::distro::PROTECTED_SYSCTLS;
use crate::host::Host;
use crate::model::{Kubelet, NodeType};

const FOR_POD_NETWORKS: &[(&str, &str)] =
    &[("net.bridge.bridge-nf-call-iptables", "1"), ("net.ipv4.ip_forward", "1")];

pub fn swap(context: &Context<'_>) -> Check {
    let table = context.host.read_value("/proc/swaps").unwrap_or_default();
    let Some(device) = table.lines().nth(1).and_then(|line| line.split_whitespace().next()) else {
        return Check::pass("swap", "swap is off");
    };
    let allowed = |who: &str| Check::pass("swap", format!("swap is on, and {who} allows it"));
    let verdict = match context.kubelet_setting("fail-swap-on", "failSwapOn") {
        Some(value) if value == "false" => return allowed("the kubelet"),
        None if context.quirks().manages_host => return allowed(&context.backend.distribution().to_string()),
        // The cluster's config may yet allow it.
        None if context.kubelet_config.is_none() => Verdict::Warn,
        _ => Verdict::Fail,
    };
    let next = "run `swapoff -a` and remove it from /etc/fstab, or set `kubelet-config: {failSwapOn: false}`";
    Check::new("swap", verdict, format!("swap is on ({device}), so the kubelet would not start"), next)
}

pub fn modules(host: &Host) -> Check {
    let file_systems = host.read_value("/proc/filesystems").unwrap_or_default();
    let present = [
        ("overlay", file_systems.split_whitespace().any(|name| name == "overlay")),
        ("br_netfilter", host.path("/proc/sys/net/bridge/bridge-nf-call-iptables").exists()),
    ];
    let missing: Vec<_> = present.iter().filter(|(_, present)| !present).map(|(name, _)| *name).collect();
    if missing.is_empty() {
        return Check::pass("modules", "overlay and br_netfilter are loaded");
    }
    let message =
        format!("not loaded: {}; most runtimes and bridged pod networks need them", missing.join(", "));
    let next = format!("run `modprobe -a {}`, and list them in /etc/modules-load.d", missing.join(" "));
    Check::new("modules", Verdict::Warn, message, next)
}

pub fn sysctls(context: &Context<'_>) -> Check {
    let wrong = |wanted: &[(&str, &str)]| -> Vec<String> {
        let differs =
            |(name, value): &&(&str, &str)| context.host.sysctl(name).is_some_and(|now| now != *value);
        wanted.iter().filter(differs).map(|(name, value)| format!("{name}={value}")).collect()
    };
    let protects =
        context.kubelet_setting("protect-kernel-defaults", "protectKernelDefaults") == Some("true".into());
    // Where the distribution manages the host, the join sets them.
    let fatal =
        if protects && !context.quirks().manages_host { wrong(PROTECTED_SYSCTLS) } else { Vec::new() };
    let all = [fatal.clone(), wrong(FOR_POD_NETWORKS)].concat().join(" ");
    let (verdict, who) = match (fatal.is_empty(), all.is_empty()) {
        (_, true) => return Check::pass("sysctls", "the kernel's settings suit a node"),
        (true, _) => (Verdict::Warn, "most pod networks need"),
        (false, _) => (Verdict::Fail, "with protectKernelDefaults the node needs"),
    };
    let next = "set them in /etc/sysctl.d, and run `sysctl --system`";
    Check::new("sysctls", verdict, format!("{who} {all}"), next)
}

pub fn ports(context: &Context<'_>) -> Check {
    if context.unit.is_ok_and(|unit| unit.activity() != Kubelet::Stopped) {
        return Check::skip("ports", "the kubelet is running");
    }
    let number = |flag, key| context.kubelet_setting(flag, key).and_then(|port| port.parse().ok());
    let port = number("port", "port").unwrap_or(10250);
    let health = number("healthz-port", "healthzPort").unwrap_or(10248);
    let taken = |port: u16, verdict| {
        let next = format!("stop what `ss -ltnp sport = {port}` shows");
        let message = format!("port {port}, which the node needs, is in use");
        context.host.system.is_port_taken(port).then(|| Check::new("ports", verdict, message, next))
    };
    // Not the API's own port: a load balancer on this host may hold it on the VIP alone.
    let etcd: &[u16] =
        if context.backend.node_type() == NodeType::ControlPlane { &[2379, 2380] } else { &[] };
    // A kubelet runs on without its health port.
    let failure = [port].iter().chain(etcd).find_map(|port| taken(*port, Verdict::Fail));
    let fault = failure.or_else(|| taken(health, Verdict::Warn));
    fault.unwrap_or_else(|| Check::pass("ports", format!("{port} and {health} are free")))
}
