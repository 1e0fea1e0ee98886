//! The fault campaign: seeded sequences of faults, after each of which every node must settle by itself.

mod lane;
mod machine;
mod network;
mod plan;
mod speakers;

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::{Scenario, setting};
use muster_lab::{ClusterSpec, Lab, scenario};

use self::lane::{Lane, Settled};
use self::plan::Fault;

pub const SCENARIOS: &[Scenario] = &[scenario!(every_node_settles_by_itself).long()];

const MOST_LANES: usize = 10;

fn every_node_settles_by_itself(lab: &Lab) -> Result<()> {
    let seed = setting("MUSTER_LAB_SEED", 1)?;
    let count: usize = setting("MUSTER_LAB_FAULTS", Fault::ALL.len().try_into()?)?.try_into()?;
    ensure!(count > 0, "MUSTER_LAB_FAULTS must be at least 1");
    let plan = plan::draw(seed, count, count.div_ceil(5).min(MOST_LANES));
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    network::prepare(&cluster)?;

    let outcomes = std::thread::scope(|scope| -> Result<Vec<_>> {
        let threads: Vec<_> =
            plan.iter().map(|sequences| scope.spawn(|| Lane::run(lab, &cluster, sequences))).collect();
        threads.into_iter().map(|thread| thread.join().ok().context("a lane panicked")?).collect()
    })?;
    let outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
    let mut settled: Vec<&Settled> = outcomes.iter().flatten().collect();
    settled.sort_by_key(|settled| settled.after);

    let mut kinds = BTreeMap::new();
    for blow in plan.iter().flatten().flat_map(|sequence| &sequence.blows) {
        *kinds.entry(blow.fault).or_insert(0) += 1;
    }
    lab.figure(
        &format!("seed {seed}, {count} faults in {} sequences", outcomes.len()),
        format_args!("{kinds:?}"),
    );
    if let (Some(median), Some(longest)) = (settled.get(settled.len() / 2), settled.last()) {
        lab.figure(
            "time to settle",
            format_args!("median {:.0?}, longest {:.0?}", median.after, longest.after),
        );
    }
    let mut reasons = BTreeMap::new();
    for reason in settled.iter().flat_map(|settled| &settled.reasons) {
        *reasons.entry(reason).or_insert(0) += 1;
    }
    lab.figure("sequences in which each reason was reported", format_args!("{reasons:?}"));
    let handovers: Vec<_> = settled.iter().flat_map(|settled| &settled.handovers).collect();
    let span = |times: &&Vec<SystemTime>| times.last()?.duration_since(*times.first()?).ok();
    let overlaps: Vec<_> = handovers.iter().filter_map(span).collect();
    lab.figure("names that changed hands", handovers.len());
    lab.figure("for how long a former holder still wrote, where it did", format_args!("{overlaps:.1?}"));
    ensure!(settled.len() == outcomes.len(), "{} sequences failed", outcomes.len() - settled.len());
    Ok(())
}
