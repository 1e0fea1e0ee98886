//! Clears a node's state. Volumes are unmounted, never entered; if one stays mounted, nothing is deleted.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::host_fault;
use super::observe::Pass;
use super::report::{Reporter, step};
use crate::decide::{holds_datastore, left};
use crate::distro::{Distro, PODS, k3s};
use crate::host::mounts::Scope;
use crate::host::runtime::Runtime;
use crate::host::{Host, cni, mounts, output_of, within};
use crate::model::{
    Begun, Datastore, Mounts, Problem, Reason, Record, Request, Settings, StateDirectory, plain_text,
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
        set_aside(host, pass.distro).map_err(fault)?;
    }
    let record = Record {
        left: true,
        begun: Some(Begun { reset: true, ..Begun::default() }),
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
        let record = host.record()?;
        let distro = Distro::of(host, settings, record.as_ref(), &Datastore::Absent);
        let record = record.unwrap_or_default();
        let mut lines = vec![format!("stop the kubelet ({})", distro.unit())];
        lines.extend(match pods(host, distro, &record, settings).await {
            Ok(Pods::Runtime(runtime)) => {
                Some(format!("stop and remove {} pods", host.pod_count(&runtime).await?))
            }
            Ok(Pods::Shims) => Some(format!("end {} pods", host.shim_count(k3s::RUNTIME_SOCKET)?)),
            Ok(Pods::None) => None,
            Err(error) => Some(format!("wait, since {error}")),
        });
        let directories = directories(host, distro, &record)?;
        let mounts = mounts::within(mounts::table()?, &scope(host, &directories)?);
        lines.extend(mounts.iter().map(|mount| format!("unmount {:?} ({})", mount.point, mount.file_system)));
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
    match crate::distro::datastore(host) {
        Datastore::Absent => Ok(()),
        Datastore::Possible(evidence) => Err(holds_datastore(&evidence)),
    }
}

/// Copies the credentials, for a person who finds that a repair was a mistake.
pub(super) fn set_aside(host: &Host, distro: Distro) -> io::Result<()> {
    host.create_directory(crate::host::store::DIRECTORY, 0o700)?;
    for path in distro.credential_paths() {
        if let (Some(bytes), Some(name)) = (host.read(&path)?, path.file_name()) {
            host.write(Path::new(PREVIOUS).join(name), bytes, 0o600)?;
        }
    }
    Ok(())
}

pub(super) fn blocked(error: &io::Error) -> Problem {
    Problem::new(
        Reason::ResetBlocked,
        format!("the reset cannot go on: {error}"),
        "free the mount (`fuser -m` shows its users) or mend the runtime, or reboot; the reset is then finished",
    )
}

/// The kubelet must be stopped.
pub(super) async fn clear(
    host: &Host,
    distro: Distro,
    record: &Record,
    settings: &Settings,
) -> io::Result<()> {
    match pods(host, distro, record, settings).await? {
        Pods::Runtime(runtime) => {
            for failure in host.remove_pods(&runtime).await? {
                tracing::warn!(
                    "warning: a stopped pod was left for the kubelet to remove: {}",
                    plain_text(&failure)
                );
            }
        }
        Pods::Shims => host.end_shims(k3s::RUNTIME_SOCKET).await?,
        Pods::None => {}
    }
    step(format_args!("stopped the pods"));
    let directories = directories(host, distro, record)?;
    let (on, listed) = (host.clone(), directories.clone());
    within(UNMOUNT_DEADLINE, move |deadline| mounts::unmount(&scope(&on, &listed)?, deadline)).await?;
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

/// How the node's pods are stopped.
enum Pods {
    Runtime(Runtime),
    /// k3s's own containerd stops with its unit.
    Shims,
    /// There is no runtime, and never was a pod.
    None,
}

async fn pods(host: &Host, distro: Distro, record: &Record, settings: &Settings) -> io::Result<Pods> {
    let mut socket = record.runtime_socket.clone().or_else(|| settings.runtime_socket.clone());
    if let Some(k3s) = distro.k3s() {
        if k3s.uses_docker(host)? {
            return refuse_docker_pods().await.map(|()| Pods::None);
        }
        socket = k3s.outside_runtime(host)?.or(socket);
        if socket.as_deref().is_none_or(|socket| socket == Path::new(k3s::RUNTIME_SOCKET)) {
            return Ok(Pods::Shims);
        }
    }
    match host.runtime(socket.as_deref()).await {
        Ok(runtime) => Ok(Pods::Runtime(runtime)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && host.list(PODS)?.is_empty() => {
            Ok(Pods::None)
        }
        // Containers outlive a runtime that is down.
        Err(error) => Err(io::Error::other(format!("the runtime cannot stop the pods: {error}"))),
    }
}

/// k3s's adapter for Docker stops with its unit, so those pods are for a person to stop.
async fn refuse_docker_pods() -> io::Result<()> {
    const PODS: &str = "label=io.kubernetes.pod.name";
    if output_of("docker", &["ps", "--quiet", "--filter", PODS], UNMOUNT_DEADLINE).await?.trim().is_empty() {
        return Ok(());
    }
    Err(io::Error::other(format!("pods run in Docker; stop those that `docker ps --filter {PODS}` lists")))
}

fn directories(host: &Host, distro: Distro, record: &Record) -> io::Result<Vec<StateDirectory>> {
    // The credentials go last: until then, a kill leaves state that is still known for what it is.
    Ok([host.cni_state(record.cni_configs_before.as_deref())?, distro.state_directories(host)?].concat())
}

fn scope(host: &Host, directories: &[StateDirectory]) -> io::Result<Scope> {
    let mut scope = Scope::default();
    for directory in directories.iter().filter(|directory| directory.mounts != Mounts::None) {
        let Some(real) = host.resolve(&directory.path)? else { continue };
        match directory.mounts {
            Mounts::Below => scope.below.push(real),
            _ => scope.at.extend(directory.entries.iter().map(|entry| real.join(entry))),
        }
    }
    Ok(scope)
}
