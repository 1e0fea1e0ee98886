//! The real parts keep the contract that the unit tests' fakes keep.

#[path = "../contract.rs"]
mod shared;

use std::time::Duration;

use anyhow::Result;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, scenario};
use serde_json::Value;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[scenario!(the_real_parts_keep_it).long()];

struct Real(Cluster, Host);

impl shared::World for Real {
    fn request(&self, method: &str, target: &str, body: Value) -> (u16, Value) {
        self.0.api.exchange(method, target, Some(&body).filter(|body| !body.is_null())).unwrap()
    }

    fn event(&self, target: &str, kind: &str) -> Value {
        let mut events = self.0.api.events(target).unwrap().map(Result::unwrap);
        events.find(|event| event["type"] == kind).unwrap()["object"].take()
    }

    fn systemctl(&self, arguments: &[&str]) -> String {
        self.1.sh(&format!("systemctl {}", arguments.join(" "))).unwrap()
    }

    fn kill_kubelet(&self) {
        self.systemctl(&["kill", "--kill-whom=main", "--signal=KILL", "kubelet"]);
    }

    fn edit(&self, path: &str, from: &str, to: &str) {
        self.1.write(path, self.1.read(path).unwrap().replace(from, to)).unwrap();
    }

    fn sleep(&self, span: Duration) {
        std::thread::sleep(span);
    }
}

fn the_real_parts_keep_it(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined_by_hand(lab, &cluster)?;
    shared::check(&Real(cluster, host.clone()), host.name());
    Ok(())
}
