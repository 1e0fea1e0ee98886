//! Thousands of simulated machines at one config service, on that service's own loopback.

use anyhow::Result;

use crate::config_service::{BY_IDENTITY, INVENTORY, Service, UNIT};

const ROLES: &str = "node: {roles: {gpu: {labels: {pool: gpu}}}}\n";

pub struct SimulatedFleet<'a>(&'a Service);

impl<'a> SimulatedFleet<'a> {
    /// Starts the service anew, with a row for each of `count` machines and no history.
    pub fn start(service: &'a Service, count: usize) -> Result<Self> {
        let (fleet, host) = (Self(service), &service.host);
        host.write("/root/fleet.py", include_str!("fleet.py"))?;
        host.sh(&format!("systemctl stop {UNIT}; rm -f /var/lib/{UNIT}/history.jsonl"))?;
        host.write(INVENTORY, fleet.run(count, "inventory")?)?;
        service.configure(&format!("{BY_IDENTITY}{ROLES}"))?;
        host.sh(&format!("systemctl reset-failed; systemctl start {UNIT}"))?;
        service.wait_healthy()?;
        Ok(fleet)
    }

    /// Takes the first `count` machines through these steps of `fleet.py`. Fails if any of them does.
    pub fn run(&self, count: usize, steps: &str) -> Result<String> {
        self.0.host.sh(&format!("python3 /root/fleet.py {count} {} {steps}", self.0.pin))
    }
}
