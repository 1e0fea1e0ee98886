//! From a machine's first DHCP packet to Ready, under QEMU: today's image beside the first release's.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{ClusterSpec, Lab, VM_PATIENCE, eventually, manual_image, scenario, within};
use serde_json::Value;

use crate::samples::{Samples, at_most, take_turns};

pub const SCENARIOS: &[Scenario] = &[scenario!(from_the_first_packet_to_ready).alone().full_only()];

const STAGES: [&str; 5] = ["loader", "kernel", "root", "agent", "ready"];
/// Both get the same arguments. They spare what only an emulator finds slow, and what only the lab needs.
const CONFIG: &str = "allow-from: 10.77.0.0/24
inventory: nodes.csv
node: {kubelet-config: {cgroupDriver: systemd}, roles: {today: {}, released: {}}}
boot:
  arguments: mitigations=off cryptomgr.notests systemd.default_timeout_start_sec=600 systemd.mask=lab-images.service
  roles: {today: {image: /opt/today}, released: {image: /opt/released}}
";

fn from_the_first_packet_to_ready(lab: &Lab) -> Result<()> {
    let images = [("today", manual_image(lab)?), ("released", lab.bakery().released_image()?)];
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let (server, _dhcp) = (cluster.host(), lab.site_dhcp(cluster.network())?);
    for (name, folder) in &images {
        server.receive(folder, name)?;
        lab.figure(
            &format!("{name}, bytes"),
            server.sh(&format!("cd /opt/{name}; stat -c '%n %s' *.img *.squashfs | paste -s"))?,
        );
    }
    server.write("/etc/muster/serve.yaml", CONFIG)?;

    let mut stages = BTreeMap::<_, Samples>::new();
    let [today, released] = take_turns(["today", "released"], |image| {
        let spec = cluster.blank()?;
        server.write(
            "/etc/muster/nodes.csv",
            format!("name,mac,role\n{},{},{image}\n", spec.hostname, spec.hardware.mac),
        )?;
        server.sh("systemctl restart muster-serve")?;
        let view = |path: &str| server.sh(&format!("curl -sf 127.0.0.1:9444/{path}"));
        eventually("a token", || view("healthz"))?;
        let seconds = lab.vm(&spec)?.watched(|vm| {
            vm.power_on()?;
            within(VM_PATIENCE, "the machine to be ready", || {
                let row = serde_json::from_str::<Value>(&view("v1/fleet")?)?["machines"][0].take();
                ensure!(row["boot"]["stage"] == "ready", "the view has {row}");
                Ok(row["boot"]["seconds"].clone())
            })
        })?;
        ensure!(cluster.node(&spec.hostname)?.is_ready(), "the cluster does not agree");
        for (place, stage) in STAGES.iter().enumerate() {
            stages.entry((image, place)).or_default().0.extend(seconds[stage].as_f64());
        }
        seconds["ready"].as_f64().context("there is no time")
    })?;
    for ((image, place), samples) in stages {
        lab.figure(&format!("{image}, seconds to {}", STAGES[place]), samples);
    }
    lab.figure("today's share of the time", at_most(today.median() / released.median(), 0.7));
    Ok(())
}
