//! What one machine costs the config service, in a fleet and in one of ten times the size.

use std::collections::BTreeMap;

use anyhow::Result;
use muster_lab::config_service::Service;
use muster_lab::runner::Scenario;
use muster_lab::{Host, Lab, SimulatedFleet, scenario};

use crate::samples::{Samples, at_most, take_turns};

pub const SCENARIOS: &[Scenario] = &[scenario!(of_a_thousand_and_ten_thousand).alone()];

const SIZES: [usize; 2] = [1000, 10_000];
const STEPS: [&str; 5] = ["prove", "fetch", "report", "wait", "change"];
/// They change one at a time, so a part of the fleet must do.
const CHANGING: usize = 300;

fn cpu_milliseconds(host: &Host) -> Result<f64> {
    let process = host.unit("muster-serve", "MainPID")?;
    Ok(host.sh(&format!("awk '{{print ($14 + $15) * 10}}' /proc/{process}/stat"))?.parse()?)
}

fn of_a_thousand_and_ten_thousand(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", "")?;
    let (host, mut costs) = (&service.host, BTreeMap::<_, Samples>::new());
    let peaks = take_turns(SIZES, |size| {
        cluster
            .kubectl(r#"patch -n kube-system configmap muster-rollout --type merge -p '{"data": null}'"#)?;
        let fleet = SimulatedFleet::start(&service, size)?;
        for step in STEPS {
            let (count, before) = (if step == "change" { CHANGING } else { size }, cpu_milliseconds(host)?);
            fleet.run(count, step)?;
            costs.entry((step, size)).or_default().0.push((cpu_milliseconds(host)? - before) / count as f64);
        }
        host.sh("curl -sf -o /dev/null 127.0.0.1:9444/ 127.0.0.1:9444/v1/fleet >/dev/null")?;
        host.memory("muster-serve", "VmHWM")
    })?;
    for step in STEPS {
        let [small, large] = SIZES.map(|size| &costs[&(step, size)]);
        lab.figure(&format!("{step}, ms of CPU a machine, of {}", SIZES[0]), small);
        lab.figure(&format!("{step}, of {}", SIZES[1]), large);
        lab.figure(&format!("{step}, the larger's share"), at_most(large.median() / small.median(), 1.2));
    }
    lab.figure("the peak of the smaller, MB", &peaks[0]);
    lab.figure("the peak of the larger, MB", at_most(peaks[1].most(), 100.0));
    Ok(())
}
