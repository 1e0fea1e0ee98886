//! `doctor` names each fault that is planted. Faults of the kernel are files mounted over the
//! host's own /proc, and the wrong clock is a server's: the real machine stays as it is.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Host, Lab, Token, eventually, runtime, scenario, seconds};
use serde_json::Value;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(names_each_fault_of_the_settings_and_the_network),
    scenario!(names_each_fault_of_the_host),
    scenario!(join_tells_in_seconds_of_a_host_that_cannot_work),
];

/// Serves HTTPS on port 7443 with a date in 2020, and plain HTTP on port 7080.
const ODD_SERVERS: &str = "
import http.server as h, ssl, threading
h.SimpleHTTPRequestHandler.date_time_string = lambda *_: 'Wed, 01 Jan 2020 00:00:00 GMT'
plain, late = (h.ThreadingHTTPServer(('', port), h.SimpleHTTPRequestHandler) for port in (7080, 7443))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain('/run/odd.crt', '/run/odd.key')
late.socket = tls.wrap_socket(late.socket, server_side=True)
threading.Thread(target=plain.serve_forever).start()
late.serve_forever()
";

/// The checks that warn or fail, after a look at the exit code.
fn findings(host: &Host, flags: &str) -> Result<Vec<Value>> {
    let output = host.agent(&format!("doctor --output json {flags}"))?;
    let report: Value = serde_json::from_str(&output.stdout).with_context(|| output.to_string())?;
    let checks = report["checks"].as_array().context("it lists no checks")?;
    output.exits(checks.iter().any(|check| check["result"] == "fail").into())?;
    Ok(checks
        .iter()
        .filter(|check| check["result"] == "warn" || check["result"] == "fail")
        .cloned()
        .collect())
}

/// Knows what the host had before any fault was planted, which depends on the real kernel.
struct Examiner<'a> {
    host: &'a Host,
    before: Vec<Value>,
}

impl<'a> Examiner<'a> {
    fn new(host: &'a Host) -> Result<Self> {
        let before = findings(host, "")?;
        ensure!(before.iter().all(|check| check["result"] == "warn"), "a sound host fails: {before:#?}");
        Ok(Self { host, before })
    }

    /// The check must newly give `verdict`, say `part` and have a fix, and no other may fail.
    fn finds(&self, flags: &str, name: &str, verdict: &str, part: &str) -> Result<()> {
        let found = findings(self.host, flags)?;
        let fits = |check: &Value| {
            let says = check["message"].as_str().is_some_and(|message| message.contains(part));
            check["name"] == name && check["result"] == verdict && says && check["next"] != ""
        };
        ensure!(!self.before.iter().any(fits), "{name} said this before the fault was planted");
        ensure!(found.iter().any(fits), "expected {name} to {verdict} about {part:?}: {found:#?}");
        let follows = |check: &Value| check["name"] == name || check["result"] == "warn";
        ensure!(found.iter().all(follows), "more than {name} fails: {found:#?}");
        Ok(())
    }
}

fn names_each_fault_of_the_settings_and_the_network(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let doctor = Examiner::new(&host)?;
    host.write("/run/odd.py", ODD_SERVERS)?;
    host.sh(&format!(
        "echo {} vip.lab.invalid >>/etc/hosts
         openssl req -x509 -newkey ed25519 -noenc -subj /CN=odd -keyout /run/odd.key -out /run/odd.crt
         systemd-run --quiet python3 /run/odd.py",
        cluster.vip
    ))?;
    eventually("the odd servers", || host.sh("curl -sk https://127.0.0.1:7443/ -o /dev/null"))?;
    let disk = listing(&host, "/etc/kubernetes /var/lib/kubelet /var/lib/muster")?;

    let vip = cluster.vip;
    for (flags, name, part) in [
        ("--wait-for-files /run/absent".to_owned(), "config", "/run/absent"),
        ("--taints a=b".into(), "config", "NoSchedule"),
        ("--node-ip 10.99.0.0/16".into(), "address", "10.99.0.0/16"),
        ("--server absent.lab.invalid".into(), "dns", "absent.lab.invalid"),
        (format!("--server {vip}:1"), "connect", "refused"),
        ("--server 127.0.0.1:7080".into(), "tls", "TLS"),
        ("--server 127.0.0.1:7443".into(), "clock", "ahead of"),
        (format!("--ca-cert-hash {WRONG_PIN}"), "pin", &cluster.pin),
        ("--server vip.lab.invalid".into(), "certificate-names", "vip.lab.invalid"),
        (format!("--token {}", Token::random()?), "token", "token"),
    ] {
        doctor.finds(&flags, name, "fail", part).with_context(|| format!("with {flags}"))?;
    }
    let loopback = findings(&host, "--server 127.0.0.1")?;
    ensure!(loopback.iter().any(|check| check["name"] == "endpoint"), "loopback passes: {loopback:#?}");
    for hostname in ["localhost", "under_score"] {
        host.sh(&format!("python3 -c 'import socket; socket.sethostname(\"{hostname}\")'"))?;
        doctor.finds("", "name", "fail", hostname)?;
    }

    let text = host.agent(&format!("doctor --server {vip}:1"))?.exits(1)?;
    ensure!(text.mentions("FAIL  connect") && text.mentions("next: "), "the text lacks the fix: {text}");
    ensure!(certificates_requested(&cluster, &host)? == 0, "doctor asked for a certificate");
    ensure_same("the disk", &disk, &listing(&host, "/etc/kubernetes /var/lib/kubelet /var/lib/muster")?)
}

fn names_each_fault_of_the_host(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    let doctor = Examiner::new(&host)?;
    let cover = |path: &str, maker: &str| {
        (
            format!("{maker} >/run/cover; chmod +x /run/cover; mount --bind /run/cover {path}"),
            format!("umount {path}"),
        )
    };
    let pair = |plant: &str, mend: &str| (plant.to_owned(), mend.to_owned());
    let listen = "systemd-run --quiet --unit=squatter python3 -m http.server 10250
                  until ss -Hltn sport 10250 | grep -q .; do sleep 0.1; done";
    // The host's root is an overlay.
    let on_overlay =
        "mkdir -p /srv/containerd/crio/overlay-images; mount --bind /srv/containerd /var/lib/containerd";
    let to_runtime = |verb| format!("systemctl {verb} {}", runtime::name());
    let protect = "--kubelet-args protect-kernel-defaults=true";
    for ((plant, mend), flags, name, verdict, part) in [
        (pair(SWAP_ON, "umount /proc/swaps"), "", "swap", "fail", "/swapfile"),
        (cover("/proc/filesystems", "grep -v overlay /proc/filesystems"), "", "modules", "warn", "overlay"),
        (cover("/proc/sys/net/ipv4/ip_forward", "echo 0"), "", "sysctls", "warn", "net.ipv4.ip_forward=1"),
        (cover("/proc/sys/kernel/panic", "echo 0"), protect, "sysctls", "fail", "kernel.panic=10"),
        (
            cover("/usr/bin/kubelet", "printf '#!/bin/sh\\necho Kubernetes v1.20.0'"),
            "",
            "version-skew",
            "fail",
            "v1.20.0",
        ),
        (pair("systemctl mask kubelet", "systemctl unmask kubelet"), "", "kubelet", "fail", "masked"),
        (pair(listen, "systemctl stop squatter"), "", "ports", "fail", "10250"),
        (pair(on_overlay, "umount /var/lib/containerd"), "", "runtime-directory", "fail", "overlay"),
        (pair(&to_runtime("stop"), &to_runtime("start")), "", "runtime", "fail", "runtime"),
    ] {
        host.sh(&plant)?;
        doctor.finds(flags, name, verdict, part).with_context(|| format!("after {plant}"))?;
        host.sh(&mend)?;
    }

    runtime::require_containerd()?;
    // The runtime uses systemd, and the kubelet is told otherwise.
    host.sh("sed -i 's/SystemdCgroup = false/SystemdCgroup = true/' /etc/containerd/config.toml
             systemctl restart containerd")?;
    let flags = "--kubelet-config '{cgroupDriver: cgroupfs}'";
    if host.sh("containerd --version | cut -d' ' -f3 | tr -d v")?.starts_with("1.") {
        return eventually("the drivers to differ", || {
            doctor.finds(flags, "cgroup-driver", "fail", "cgroupfs")
        });
    }
    // From version 2 containerd tells the kubelet its driver, and that wins.
    eventually("the runtime's driver to win", || {
        ensure_mentions(&host.agent(&format!("doctor {flags}"))?.stdout, "takes systemd from the runtime")
    })
}

fn join_tells_in_seconds_of_a_host_that_cannot_work(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_configured(lab, &cluster)?;
    host.sh(SWAP_ON)?;
    let refused = host.agent("join --timeout 5m")?.fails_with(1, "HostNotReady")?;
    lab.figure("told after", format_args!("{:.1?}", refused.elapsed));
    ensure!(
        refused.mentions("swapoff") && refused.elapsed < seconds(30),
        "expected the fix at once: {refused}"
    );
    ensure_not_joined(&host)?;

    // The service says the same, and goes on once the host is mended.
    host.sh("rm -f /run/muster/status.json; systemctl start muster-agent")?;
    host.wait_reason("HostNotReady")?;
    host.sh("umount /proc/swaps")?;
    wait_joined(&cluster, &host).map(drop)
}
