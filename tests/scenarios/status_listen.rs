//! `status-listen`, on a kubeadm node. `rancher/terraform.rs` uses it on the others.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Host, Lab, eventually, scenario};
use serde_json::Value;

pub const SCENARIOS: &[Scenario] = &[scenario!(follows_the_node_and_is_bounded)];

/// Opens 200 connections that never finish a request, and prints how many the agent took up at
/// once, by its open files, and after how many seconds the first was closed.
const IDLE_CALLERS: &str = r#"
import os, socket, sys, time
files = lambda: len(os.listdir(f"/proc/{sys.argv[1]}/fd"))
before, started, callers = files(), time.monotonic(), []
for _ in range(200):
    callers.append(socket.socket())
    callers[-1].setblocking(False)
    callers[-1].connect_ex(("127.0.0.1", 9440))
time.sleep(2)
taken = files() - before
callers[0].settimeout(60)
callers[0].send(b"GET /status HTTP/1.1\r\n")
while callers[0].recv(4096):
    pass
print(taken, round(time.monotonic() - started))
"#;

/// The status code and body.
fn ask(caller: &Host, host: &Host, method: &str, path: &str) -> Result<(String, String)> {
    let answer = caller
        .sh(&format!("curl -sS -m 20 -X {method} -w ' %{{http_code}}' {}:9440{path}", host.address()))?;
    let (body, code) = answer.rsplit_once(' ').unwrap_or(("", &answer));
    Ok((code.to_owned(), body.to_owned()))
}

fn follows_the_node_and_is_bounded(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = lab.boot(cluster.blank()?.service())?;
    let caller = cluster.host();
    host.wait_reason("WaitingForConfig")?;
    let sockets = host.sh("ss -Hltnp")?;
    ensure!(!sockets.contains("muster"), "it listens unasked: {sockets}");

    let wait_for = |expected: [&str; 3], reason: &str| {
        eventually(&format!("{expected:?} and {reason}"), || {
            for (path, expected) in
                ["/registered", "/ready", "/schedulable"].iter().zip(expected).chain([(&"/status", "200")])
            {
                let (code, body) = ask(caller, &host, "GET", path)?;
                let status: Value = serde_json::from_str(&body)?;
                ensure!(code == expected && status["reason"] == reason, "{path} gives {code} {body}");
                ensure!(!body.contains(&cluster.token.secret), "{path} shows the token");
            }
            Ok(())
        })
    };
    let config = cluster.config() + "status-listen: 9440\n";
    host.write(CONFIG_FILE, format!("{config}wait-for-files: [/run/go]\n"))?;
    wait_for(["503", "503", "503"], "WaitingForHost")?;
    host.write("/run/go", "")?;
    wait_for(["200", "503", "503"], "WaitingForCni")?;
    host.install_cni()?;
    wait_for(["200", "200", "200"], "Ready")?;

    for (method, path) in [("POST", "/status"), ("DELETE", "/ready"), ("GET", "/etc/muster/config.yaml")] {
        let (code, body) = ask(caller, &host, method, path)?;
        ensure!(code.starts_with('4'), "{method} {path} gives {code} {body}");
    }
    host.write("/run/idle.py", IDLE_CALLERS)?;
    let printed = host.sh(&format!("python3 /run/idle.py {}", host.unit("muster-agent", "MainPID")?))?;
    let figures: Vec<u32> = printed.split(' ').map(str::parse).collect::<Result<_, _>>()?;
    lab.figure("idle connections held, and seconds until one was closed", &printed);
    ensure!(matches!(figures[..], [1..=40, ..=20]), "it held this many for this long: {printed}");
    wait_for(["200", "200", "200"], "Ready")
}
