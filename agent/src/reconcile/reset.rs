//! Clears a node's state. Volumes are unmounted, never entered; if one stays mounted, nothing is deleted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::host_fault;
use super::observe::Pass;
use super::report::{Reporter, step};
use crate::decide::{holds_datastore, left};
use crate::distro::kubeadm;
use crate::host::runtime::Runtime;
use crate::host::{Host, cni, mounts, within};
use crate::model::{
    Begun, Datastore, Problem, Reason, Record, Request, Settings, StateDirectory, plain_text,
};

const PREVIOUS: &str = "/var/lib/muster/previous";
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(10);
const DELETE_DEADLINE: Duration = Duration::from_secs(60);

/// Leaves the cluster: resets the node, and records that it left.
pub async fn leave(host: &Host, settings: Settings) -> Result<Option<String>, Problem> {
    let fault = |error: io::Error| host_fault(&error);
    refuse_datastore(host)?;
    let _lock = host.lock_pass().await.map_err(fault)?;
    let mut pass = Pass::begin(host, settings, Request { by_hand: true, take_name: false }).await;
    pass.blindness.take().map_or(Ok(()), Err)?;
    // Again, since the wait for the lock may have been long.
    refuse_datastore(host)?;
    let old = pass.facts.record.clone().unwrap_or_default();
    let name = pass.facts.state.name.clone().filter(|_| !crate::decide::is_disowned(&pass.facts));
    if old.begun.is_none() {
        set_aside(host).map_err(fault)?;
    }
    let record = Record {
        left: true,
        begun: Some(Begun { reset: true, install: false }),
        runtime_socket: old.runtime_socket,
        cni_configs_before: old.cni_configs_before,
        ..pass.blank_record()
    };
    pass.save(record).map_err(fault)?;
    let result = pass.finish().await;
    let why = result.clone().err().unwrap_or_else(left);
    Reporter::new(host).store(&pass.status(&why.into()));
    result.map(|()| name)
}

/// What a reset would do, a line each.
pub async fn preview(host: &Host, settings: &Settings) -> Result<Vec<String>, Problem> {
    refuse_datastore(host)?;
    let describe = async {
        let record = host.record()?.unwrap_or_default();
        let socket = settings.runtime_socket.as_deref().or(record.runtime_socket.as_deref());
        let mut lines = vec!["stop the kubelet".to_owned()];
        lines.extend(match runtime(host, socket).await {
            Ok(Some(runtime)) => Some(format!("stop and remove {} pods", host.pod_count(&runtime).await?)),
            Ok(None) => None,
            Err(error) => Some(format!("wait, since {error}")),
        });
        let directories = directories(host, &record)?;
        for directory in mount_roots(host, &directories)? {
            let mounts = mounts::below(mounts::table()?, &directory);
            lines.extend(
                mounts.iter().map(|mount| format!("unmount {:?} ({})", mount.point, mount.file_system)),
            );
        }
        for directory in &directories {
            let paths = directory.entries.iter().map(|entry| directory.path.join(entry));
            lines.extend(
                paths
                    .filter(|path| host.exists(path).unwrap_or(true))
                    .map(|path| format!("delete {}", path.display())),
            );
        }
        lines.extend(cni::links().iter().map(|(name, _)| format!("delete the link {name}")));
        Ok(lines.iter().map(|line| plain_text(line)).collect())
    };
    describe.await.map_err(|error: io::Error| host_fault(&error))
}

fn refuse_datastore(host: &Host) -> Result<(), Problem> {
    match host.datastore() {
        Datastore::Absent => Ok(()),
        Datastore::Possible(evidence) => Err(holds_datastore(&evidence)),
    }
}

pub(super) fn set_aside(host: &Host) -> io::Result<()> {
    host.create_directory(crate::host::store::DIRECTORY, 0o700)?;
    host.apply(&kubeadm::set_aside(host, Path::new(PREVIOUS))?)
}

pub(super) fn blocked(error: &io::Error) -> Problem {
    Problem::new(
        Reason::ResetBlocked,
        format!("the reset cannot go on: {error}"),
        "free the mount (`fuser -m` shows its users) or mend the runtime, or reboot; the reset is then finished",
    )
}

/// The kubelet must be stopped.
pub(super) async fn clear(host: &Host, record: &Record, socket: Option<&Path>) -> io::Result<()> {
    if let Some(runtime) = runtime(host, socket).await? {
        for failure in host.remove_pods(&runtime).await? {
            tracing::warn!(
                "warning: a stopped pod was left for the kubelet to remove: {}",
                plain_text(&failure)
            );
        }
        step(format_args!("stopped the pods"));
    }
    let directories = directories(host, record)?;
    let (on, listed) = (host.clone(), directories.clone());
    within(UNMOUNT_DEADLINE, move |deadline| {
        mount_roots(&on, &listed)?.iter().try_for_each(|root| mounts::unmount_below(root, deadline))
    })
    .await?;
    let on = host.clone();
    within(DELETE_DEADLINE, move |deadline| {
        directories.iter().try_for_each(|state| on.clear(state, deadline))
    })
    .await?;
    for (name, index) in cni::links() {
        cni::delete_link(index)
            .map_err(|error| io::Error::other(format!("cannot delete the link {name}: {error}")))?;
    }
    step(format_args!("unmounted the volumes and cleared the node's state"));
    Ok(())
}

/// `None` only if there is no runtime and never was a pod. Containers outlive a runtime that is down.
async fn runtime(host: &Host, socket: Option<&Path>) -> io::Result<Option<Runtime>> {
    match host.runtime(socket).await {
        Ok(runtime) => Ok(Some(runtime)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && host.list(kubeadm::PODS)?.is_empty() => {
            Ok(None)
        }
        Err(error) => Err(io::Error::other(format!("the runtime cannot stop the pods: {error}"))),
    }
}

fn directories(host: &Host, record: &Record) -> io::Result<Vec<StateDirectory>> {
    // The credentials go last: until then, a kill leaves state that is still known for what it is.
    Ok([host.cni_state(record.cni_configs_before.as_deref())?, kubeadm::state_directories()].concat())
}

fn mount_roots(host: &Host, directories: &[StateDirectory]) -> io::Result<Vec<PathBuf>> {
    let holding = directories.iter().filter(|directory| directory.holds_mounts);
    holding.filter_map(|directory| host.resolve(&directory.path).transpose()).collect()
}
