//! What the agent costs: on disk, in memory and in requests.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{HostSpec, Lab, Request, Token, scenario, seconds, throughout};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_binary_is_small_and_needs_nothing),
    scenario!(the_service_at_rest_costs_next_to_nothing).long(),
];

const MB: f64 = 1e6;

fn the_binary_is_small_and_needs_nothing(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?)?;
    host.sh("mkdir /empty; cp /usr/bin/muster-agent /empty/")?;
    let version = host.sh("chroot /empty /muster-agent --version")?;
    ensure!(version.starts_with("muster-agent "), "it printed {version}");
    // It cannot join from there, but must get as far as saying why.
    let flags = format!("--token {} --ca-cert-hash {WRONG_PIN} --timeout 2s", Token::random()?);
    host.try_sh(&format!("chroot /empty /muster-agent join 127.0.0.1:6443 {flags}"))?.exits(1)?;

    let size = host.sh("stat -c %s /empty/muster-agent")?.parse::<f64>()? / MB;
    lab.figure("binary", format_args!("{size:.2} MB"));
    ensure!(size <= 16.0, "the binary has {size:.2} MB");
    Ok(())
}

fn the_service_at_rest_costs_next_to_nothing(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    host.agent("wait --for schedulable --timeout 2m")?.exits(0)?;
    let stays_ready = |span| throughout(span, "the node stays Ready", || host.has_reason("Ready").map(drop));
    let requests = || -> Result<Vec<Request>> {
        Ok(cluster.requests_from(&host)?.into_iter().filter(Request::is_from_agent).collect())
    };
    stays_ready(seconds(10))?;

    let earlier = requests()?;
    ensure!(earlier.iter().any(|request| request.verb == "watch"), "it has no watch: {earlier:#?}");
    let started = std::time::Instant::now();
    stays_ready(seconds(115))?;
    let (watches, others): (Vec<_>, Vec<_>) =
        requests()?.split_off(earlier.len()).into_iter().partition(|request| request.verb == "watch");
    let span = started.elapsed().as_secs();
    let resident = host.memory("muster-agent", "VmRSS")?;

    lab.figure("resident", format_args!("{resident:.1} MB"));
    lab.figure(
        &format!("requests in {span} s"),
        format_args!("{}, and {} new watches", others.len(), watches.len()),
    );
    let allowed = usize::try_from(span / 60 + 1)?;
    ensure!(resident <= 10.0, "{resident:.1} MB are resident");
    ensure!(others.len() <= allowed, "it made these requests: {others:#?}");
    ensure!(watches.len() <= allowed, "it polls with watches: {watches:#?}");
    Ok(())
}
