//! The fault campaigns: seeded sequences of faults, after each of which every node must settle by itself.

mod fleet;
mod lane;
mod machine;
mod network;
mod plan;
mod site;
mod speakers;

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_lab::runner::{Scenario, setting};
use muster_lab::{ClusterSpec, Lab, Network, scenario};

use self::fleet::Fleet;
use self::lane::{Lane, Settled};
use self::plan::Sequence;
use self::site::Admission;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(every_node_settles_by_itself).long().full_only(),
    scenario!(no_container_stops_by_an_operators_mistake).long().full_only(),
];

const MOST_LANES: usize = 10;
/// Each has a control plane of its own.
const MOST_FLEETS: usize = 6;

fn every_node_settles_by_itself(lab: &Lab) -> Result<()> {
    let plan = draw(lab, &lane::Fault::ALL, MOST_LANES)?;
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    network::prepare(&cluster)?;
    let outcomes = side_by_side(&plan, |_, sequences| Lane::run(lab, &cluster, sequences))?;
    let settled: Vec<&Settled> = outcomes.iter().flatten().collect();
    show_times(lab, settled.iter().map(|settled| settled.after).collect());
    let mut reasons = BTreeMap::new();
    for reason in settled.iter().flat_map(|settled| &settled.reasons) {
        *reasons.entry(reason).or_insert(0) += 1;
    }
    lab.figure("sequences in which each reason was reported", format_args!("{reasons:?}"));
    let handovers: Vec<_> = settled.iter().flat_map(|settled| &settled.handovers).collect();
    let overlaps: Vec<_> = handovers.iter().filter_map(|times| speakers::span(times)).collect();
    lab.figure("names that changed hands", handovers.len());
    lab.figure("for how long a former holder still wrote, where it did", format_args!("{overlaps:.1?}"));
    ensure!(settled.len() == outcomes.len(), "{} sequences failed", outcomes.len() - settled.len());
    Ok(())
}

fn no_container_stops_by_an_operators_mistake(lab: &Lab) -> Result<()> {
    let plan = draw(lab, &fleet::Fault::ALL, MOST_FLEETS)?;
    let other = lab.own_cluster(ClusterSpec::default())?;
    let times = side_by_side(&plan, |place, sequences| {
        let admission = if place % 2 == 0 { Admission::Identity } else { Admission::Token };
        Fleet::boot(lab, &other, Network::VIP.octets()[3] + 1 + place, admission)?.run(sequences)
    })?;
    show_times(lab, times);
    Ok(())
}

/// By default each kind of fault comes once.
fn draw<F: Copy + Ord + Debug>(lab: &Lab, kinds: &[F], most_lanes: usize) -> Result<Vec<Vec<Sequence<F>>>> {
    let seed = setting("MUSTER_LAB_SEED", 1)?;
    let count: usize = setting("MUSTER_LAB_FAULTS", kinds.len().try_into()?)?.try_into()?;
    ensure!(count > 0, "MUSTER_LAB_FAULTS must be at least 1");
    let plan = plan::draw(kinds, seed, count, count.div_ceil(5).min(most_lanes));
    let mut drawn = BTreeMap::new();
    for blow in plan.iter().flatten().flat_map(|sequence| &sequence.blows) {
        *drawn.entry(blow.fault).or_insert(0) += 1;
    }
    let sequences = plan.iter().flatten().count();
    lab.figure(&format!("seed {seed}, {count} faults in {sequences} sequences"), format_args!("{drawn:?}"));
    Ok(plan)
}

fn side_by_side<L: Sync, T: Send>(
    lanes: &[L],
    run: impl Fn(u8, &L) -> Result<Vec<T>> + Sync,
) -> Result<Vec<T>> {
    let run = &run;
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..).zip(lanes).map(|(place, lane)| scope.spawn(move || run(place, lane))).collect();
        let mut outcomes = Vec::new();
        for thread in threads {
            outcomes.extend(thread.join().ok().context("a lane panicked")??);
        }
        Ok(outcomes)
    })
}

fn show_times(lab: &Lab, mut times: Vec<Duration>) {
    times.sort();
    if let (Some(median), Some(longest)) = (times.get(times.len() / 2), times.last()) {
        lab.figure("time to settle", format_args!("median {median:.0?}, longest {longest:.0?}"));
    }
}
