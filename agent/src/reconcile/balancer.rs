//! Starts and stops the local balancer's unit.

use std::io;

use super::converge;
use super::observe::Pass;
use crate::host::Host;
use crate::model::balancer::{UNIT, is_wanted};
use crate::model::{BALANCER_PORT, Endpoint, Problem, Reason, Record, Repair};

/// The port that a node whose files are written anew is to have one on. One that runs stays on its own.
pub fn port_for_join(
    Pass { host, settings, facts, layout, .. }: &Pass,
    in_use: Option<u16>,
    repair: Repair,
) -> Option<u16> {
    let expected =
        layout.balancer_port.filter(|port| in_use == Some(*port) || !host.system.is_port_taken(*port));
    let wanted =
        is_wanted(settings, facts.distribution, facts.node_type).unwrap_or(in_use.or(expected).is_some());
    let running = in_use.filter(|_| repair != Repair::Reset);
    wanted.then(|| running.or(settings.local_balancer_port).or(expected).unwrap_or(BALANCER_PORT))
}

pub async fn start(pass @ Pass { host, .. }: &Pass) -> Result<(), Problem> {
    let failed = |cause: String| {
        let next =
            format!("read `journalctl -u {UNIT}`, and see that {} is free", pass.record().balancer_address());
        Problem::new(Reason::BalancerFailed, format!("the local balancer does not start: {cause}"), next)
    };
    let unit = host.unit(UNIT).await.map_err(|error| failed(error.to_string()))?;
    let Err(error) = unit.start().await else { return Ok(()) };
    Err(failed(unit.last_log_line().await.unwrap_or_else(|| error.to_string())))
}

pub async fn retire(host: &Host) -> io::Result<()> {
    host.unit(UNIT).await?.retire().await
}

/// The balancer first, so that one which cannot start leaves the kubelet as it is. That is the inner error.
pub async fn switch_to(pass: &mut Pass, endpoints: &[Endpoint]) -> io::Result<Result<(), Problem>> {
    let before = pass.record();
    let balancer_port =
        pass.settings.local_balancer_port.filter(|_| before.balancer.is_empty()).or(before.balancer_port);
    pass.save(Record { balancer: endpoints.to_vec(), balancer_port, detour: false, ..before.clone() })?;
    let started = start(pass).await;
    if started.is_ok() {
        converge::change_server(pass, &pass.record().balancer_endpoint()?, pass.record()).await?;
    } else if before.balancer.is_empty() {
        pass.save(before)?;
        retire(&pass.host).await?;
    }
    Ok(started)
}
