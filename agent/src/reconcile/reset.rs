//! Clears a node's state. Volumes are unmounted, never entered; if one stays mounted, nothing is deleted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::memory::Memory;
use super::observe::Pass;
use super::pods::Pods;
use super::report::{step, store, warn};
use super::{balancer, changes, converge, join, kubelet, status};
use crate::attest::DISK_KEY;
use crate::decide::{holds_datastore, is_disowned, left, present_name};
use crate::distro::{Backend, HOW_TO_RETIRE, detect, state_to_clear};
use crate::host::mounts::Scope;
use crate::host::{Host, mounts};
use crate::model::{
    Datastore, Mounts, Problem, Reason, Record, Request, Result, Settings, StateDirectory, plain_text,
};

const PREVIOUS: &str = "/var/lib/muster/previous";
const KUBELET: &str = "/var/lib/kubelet";
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(10);
const DELETE_DEADLINE: Duration = Duration::from_secs(60);

/// Leaves the cluster: resets the node, and records that it left.
pub async fn leave(host: &Host, settings: Settings) -> Result<Option<String>, Problem> {
    refuse_datastore_host(host).await?;
    let _lock = host.lock_pass().await?;
    let mut pass = Pass::begin(host, detect, settings, Request { by_hand: true, ..Request::default() }).await;
    pass.host_fault.take().or(pass.facts.unreadable_record.take()).map_or(Ok(()), Err)?;
    // Again, since the wait for the lock may have been long.
    refuse_datastore_host(host).await?;
    let old = pass.facts.record.clone().unwrap_or_default();
    let name = pass.facts.state.name.clone().filter(|_| !is_disowned(&pass.facts));
    if !old.phase().is_changing_files() {
        set_aside(&pass)?;
    }
    begin_leaving(&mut pass)?;
    let result = join::finish(&mut pass, &mut Default::default()).await;
    let why = result.clone().err().unwrap_or_else(left);
    changes::note(host, "the node was reset (`muster-agent reset`)", false);
    store(host, &status::of(&pass, &why.into()));
    result.map(|()| name)
}

fn begin_leaving(pass: &mut Pass) -> io::Result<()> {
    let old = pass.facts.record.clone().unwrap_or_default();
    if let Some(applied) = &old.applied {
        let changes = converge::runtime_files_removed(pass, applied);
        changes.and_then(|changes| pass.host.apply(&changes)).unwrap_or_else(warn);
    }
    let Record { runtime_socket, cni_configs_before, .. } = old;
    pass.save(Record { runtime_socket, cni_configs_before, ..pass.blank_record() }.begin_leaving())
}

/// As a person's reset, but no copy of a key is kept: its certificate cannot be revoked.
pub(super) async fn retire(pass: &mut Pass, memory: &mut Memory) -> Result {
    refuse_datastore(&pass.host).await?;
    forget_copies(&pass.host)?;
    begin_leaving(pass)?;
    pass.host.remove(DISK_KEY)?;
    join::finish(pass, memory).await
}

fn forget_copies(host: &Host) -> io::Result<()> {
    host.list(PREVIOUS)?.iter().try_for_each(|path| host.remove(path))
}

/// Whether there is nothing left for a reset to do.
pub(crate) async fn has_left(host: &Host, settings: Settings) -> bool {
    let Pass { facts, .. } = Pass::begin(host, detect, settings, Request::default()).await;
    !facts.state.present && facts.record.is_some_and(|record| record.phase() == crate::model::Phase::Left)
}

/// Whether a reset would end pods that a cluster gave the node.
pub(crate) async fn would_end_pods(host: &Host, settings: Settings) -> bool {
    super::pods::running(&Pass::begin(host, detect, settings, Request::default()).await).await
        == crate::model::Pods::Running
}

/// What a reset would do, a line each.
pub async fn preview(host: &Host, settings: &Settings) -> Result<Vec<String>, Problem> {
    refuse_datastore_host(host).await?;
    let record = host.record()?;
    let backend = &*detect(host, settings, record.as_ref(), &Datastore::Absent);
    let record = record.unwrap_or_default();
    let mut lines = vec![format!("stop the kubelet ({})", backend.unit())];
    lines.extend(match Pods::find(host, backend, &record, settings).await {
        Ok(pods) => pods.describe_stop(host).await?,
        Err(error) => Some(format!("wait, since {error}")),
    });
    let directories = directories(host, backend, &record)?;
    let mounts = mounts::within(host.system.mounts()?, &scope(host, &directories)?);
    lines.extend(mounts.iter().map(|mount| format!("unmount {:?} ({})", mount.point, mount.file_system)));
    for directory in &around_mounts(host, directories)? {
        let paths = directory.entries.iter().map(|entry| directory.path.join(entry));
        let present = paths.filter(|path| host.exists(path).unwrap_or(true));
        lines.extend(present.map(|path| format!("delete {}", path.display())));
    }
    lines.extend(host.system.pod_links().iter().map(|(name, _)| format!("delete the link {name}")));
    Ok(lines.iter().map(|line| plain_text(line)).collect())
}

/// For a person, who may want to retire it.
pub(crate) async fn refuse_datastore_host(host: &Host) -> Result {
    refuse_datastore(host).await.map_err(|problem| problem.with_next(HOW_TO_RETIRE))
}

async fn refuse_datastore(host: &Host) -> Result<(), Problem> {
    match Datastore::of(crate::distro::find_datastore(host).await) {
        Datastore::Absent => Ok(()),
        Datastore::Possible(evidence) => Err(holds_datastore(&evidence)),
    }
}

/// Copies the credentials, for a person who finds that a repair was a mistake. Another machine's are
/// not kept, nor any copies that came with its disk.
pub(super) fn set_aside(Pass { host, backend, facts, .. }: &Pass) -> io::Result<()> {
    // With no record, state that is given up for another name is an image's.
    let is_renamed = facts.name.iter().flatten().any(|seen| present_name(facts) != Some(&seen.name));
    if is_disowned(facts) || (is_renamed && facts.record.is_none()) {
        return forget_copies(host);
    }
    host.create_directory(crate::host::store::DIRECTORY, 0o700)?;
    for path in backend.credential_paths() {
        if let (Some(bytes), Some(name)) = (host.read(&path)?, path.file_name()) {
            host.write(Path::new(PREVIOUS).join(name), bytes, 0o600)?;
        }
    }
    Ok(())
}

fn blocked(error: io::Error) -> Problem {
    Problem::new(
        Reason::ResetBlocked,
        format!("the reset cannot go on: {error}"),
        "free the mount (`fuser -m` shows its users) or repair the runtime, or reboot; the reset is then finished",
    )
}

pub(super) async fn clear(pass: &mut Pass) -> Result {
    // The decision may be minutes old: a certificate and a name were waited for since.
    refuse_datastore(&pass.host).await?;
    let directories = stop_and_unmount(pass).await.map_err(blocked)?;
    refuse_datastore(&pass.host).await?;
    delete(&pass.host, directories).await.map_err(blocked)
}

/// Gives what is then to be deleted.
async fn stop_and_unmount(pass: &mut Pass) -> io::Result<Vec<StateDirectory>> {
    kubelet::stop(pass).await?;
    // Before its config goes: a server that starts without one may found a cluster.
    pass.unit.as_ref().map_err(|error| io::Error::other(error.to_string()))?.disable().await?;
    let (host, backend, record) = (&pass.host, &*pass.backend, &pass.record());
    balancer::retire(host).await?;
    Pods::find(host, backend, record, &pass.loaded).await?.stop(host).await?;
    let (on, directories) = (host.clone(), directories(host, backend, record)?);
    let unmount =
        move |deadline| on.system.unmount(&scope(&on, &directories)?, deadline).map(|()| directories);
    host.within(UNMOUNT_DEADLINE, unmount).await
}

async fn delete(host: &Host, directories: Vec<StateDirectory>) -> io::Result<()> {
    let on = host.clone();
    host.within(DELETE_DEADLINE, move |deadline| {
        around_mounts(&on, directories)?.iter().try_for_each(|state| on.clear(state, deadline))
    })
    .await?;
    for (name, index) in host.system.pod_links() {
        let failed = |error| io::Error::other(format!("cannot delete the link {name}: {error}"));
        host.system.delete_link(index).map_err(failed)?;
    }
    step(format_args!("unmounted the volumes and cleared the node's state"));
    Ok(())
}

/// Leaves out each entry that a site has mounted something on. Of that, only what is plainly the
/// kubelet's goes: pods' folders, which are named by their UIDs, and its keys.
fn around_mounts(host: &Host, directories: Vec<StateDirectory>) -> io::Result<Vec<StateDirectory>> {
    let is_kubelets = |name: &str| {
        name.starts_with("kubelet")
            || (name.len() >= 32 && name.chars().all(|c| c.is_ascii_hexdigit() || c == '-'))
    };
    let (table, mut result) = (host.system.mounts()?, Vec::new());
    for mut directory in directories {
        let Some(real) = host.resolve(&directory.path)? else { continue };
        let keeps_mounts = directory.path == Path::new(KUBELET);
        let is_sites =
            |entry: &mut PathBuf| keeps_mounts && table.iter().any(|mount| mount.point == real.join(&*entry));
        for entry in directory.entries.extract_if(.., is_sites).collect::<Vec<_>>() {
            let path = directory.path.join(entry);
            if host.path(&path).is_dir() {
                let mut names = host.names_in(&path)?;
                names.retain(|name| name.to_str().is_some_and(is_kubelets));
                result.push(StateDirectory::of(&path, names));
            }
        }
        result.push(directory);
    }
    Ok(result)
}

fn directories(host: &Host, backend: &dyn Backend, record: &Record) -> io::Result<Vec<StateDirectory>> {
    // The credentials go last: until then, a kill leaves state that is still known for what it is.
    Ok([host.cni_state(record.cni_configs_before.as_deref())?, state_to_clear(backend, host)?].concat())
}

fn scope(host: &Host, directories: &[StateDirectory]) -> io::Result<Scope> {
    let mut scope = Scope::default();
    for directory in directories.iter().filter(|directory| directory.mounts != Mounts::None) {
        let Some(real) = host.resolve(&directory.path)? else { continue };
        match directory.mounts {
            Mounts::Below => scope.below.push(real),
            Mounts::BelowEntries => {
                scope.below.extend(directory.entries.iter().map(|entry| real.join(entry)))
            }
            _ => scope.at.extend(directory.entries.iter().map(|entry| real.join(entry))),
        }
    }
    Ok(scope)
}
