//! Thousands of simulated machines at one config service, on that service's own loopback.

use anyhow::Result;

use crate::{Host, eventually};

const CONFIG: &str = "admit: identity\ninventory: nodes.csv\nnode: {roles: {gpu: {labels: {pool: gpu}}}}\n";

pub struct SimulatedFleet<'a> {
    host: &'a Host,
    pin: String,
}

impl<'a> SimulatedFleet<'a> {
    /// Starts the service on `host` anew, with a row for each of `count` machines and no history. It keeps its kubeconfig.
    pub fn start(host: &'a Host, count: usize) -> Result<Self> {
        host.write("/root/fleet.py", include_str!("fleet.py"))?;
        let fleet = Self { host, pin: host.agent("serve --print-pin")?.text()? };
        host.sh("systemctl stop muster-serve; rm -f /var/lib/muster-serve/history.jsonl")?;
        host.write("/etc/muster/nodes.csv", fleet.run(count, "inventory")?)?;
        let kubeconfig = host.sh("grep -s ^kubeconfig: /etc/muster/serve.yaml || true")?;
        host.write("/etc/muster/serve.yaml", format!("{kubeconfig}\n{CONFIG}"))?;
        host.sh("systemctl reset-failed; systemctl start muster-serve")?;
        eventually("the service", || host.sh("curl -sf 127.0.0.1:9444/healthz"))?;
        Ok(fleet)
    }

    /// Takes the first `count` machines through these steps of `fleet.py`. Fails if any of them does.
    pub fn run(&self, count: usize, steps: &str) -> Result<String> {
        self.host.sh(&format!("python3 /root/fleet.py {count} {} {steps}", self.pin))
    }
}
