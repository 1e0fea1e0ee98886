//! Starts and stops the unit that runs the kubelet.

use std::io;
use std::time::Duration;

use super::cordon;
use super::locate::token;
use super::observe::Pass;
use super::report::warn;
use crate::decide::{STEADY, own_record};
use crate::distro::runtime;
use crate::model::{Datastore, FileChange, Kubelet, Record, Secret};

pub async fn stop(pass: &mut Pass) -> io::Result<()> {
    // Read anew: systemd may have restarted it since the pass began.
    let unit = pass.host.unit(pass.backend.unit()).await?;
    unit.stop().await?;
    (pass.unit, pass.facts.kubelet) = (Ok(unit), Kubelet::Stopped);
    Ok(())
}

/// Changes are made while the kubelet is stopped, so that after a kill the next pass starts it. One
/// that may run etcd is only ever restarted. `record` is saved if they were all made.
pub async fn restart(pass: &mut Pass, changes: &[FileChange], record: Record) -> io::Result<()> {
    if !changes.is_empty() && pass.facts.datastore == Datastore::Absent {
        stop(pass).await?;
        // A Node's times are in whole seconds, and one this young may have no Lease to tell it from the next.
        if pass.facts.kubelet_process.is_some_and(|age| age < STEADY) {
            let into_second = Duration::from_nanos(pass.host.system.now().subsec_nanos().into());
            tokio::time::sleep(Duration::from_millis(1020) - into_second).await;
        }
    }
    let changed = pass.host.apply(changes);
    runtime::reload(&pass.host, changes).await.unwrap_or_else(warn);
    let record = if changed.is_ok() { record } else { pass.record() };
    let kubelet_restarts = record.kubelet_restarts.after_one_more(pass.facts.now);
    // A full disk must not keep it down: it is what frees space.
    pass.save(Record { kubelet_restarts, ..record }).unwrap_or_else(warn);
    pass.unit = pass.host.unit(pass.backend.unit()).await;
    start(pass, own_clusters_token(pass)).await.and(changed)
}

/// The only place where the unit is started.
pub async fn start(Pass { host, backend, facts, unit, .. }: &Pass, token: Option<&Secret>) -> io::Result<()> {
    if (facts.datastore == Datastore::Absent || facts.is_removed_server) && backend.would_found_cluster(host)
    {
        let unit = backend.unit();
        return Err(io::Error::other(format!("{unit} has no server to join, and would found a cluster")));
    }
    backend.before_start(host, token).and_then(|changes| host.apply(&changes)).unwrap_or_else(warn);
    if let Some(record) = own_record(facts) {
        cordon::before_start(host, &**backend, record).await.unwrap_or_else(warn);
    }
    unit.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?.restart().await
}

fn own_clusters_token(Pass { loaded, facts, .. }: &Pass) -> Option<&Secret> {
    let was_tried = facts.found_cluster().is_some_and(|cluster| cluster.obstacle.is_none());
    let is_own = loaded.trust.names(facts.state.ca.as_ref()?).unwrap_or(was_tried);
    token(loaded).ok().filter(|_| is_own)
}
