//! Starts and stops the local balancer's unit.

use std::io;

use super::act::save;
use super::converge;
use super::observe::Pass;
use crate::host::Host;
use crate::model::balancer::{ADDRESS, UNIT, endpoint};
use crate::model::{Endpoint, Problem, Reason, Record};

pub async fn start(host: &Host) -> Result<(), Problem> {
    let failed = |cause: String| {
        let next = format!("read `journalctl -u {UNIT}`, and see that {ADDRESS} is free");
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
    save(pass, Record { balancer: endpoints.to_vec(), detour: false, ..before.clone() })?;
    let started = start(&pass.host).await;
    if started.is_ok() {
        converge::change_server(pass, &endpoint()?, pass.record()).await?;
    } else if before.balancer.is_empty() {
        save(pass, before)?;
        retire(&pass.host).await?;
    }
    Ok(started)
}
