//! Clears a node's state. Volumes are unmounted, never entered; if one stays mounted, nothing is deleted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::observe::Pass;
use super::report::{step, store};
use super::{host_fault, pods};
use crate::decide::{holds_datastore, is_disowned, left, present_name};
use crate::distro::Distro;
use crate::host::mounts::Scope;
use crate::host::{Host, cni, mounts, within};
use crate::model::{
    Begun, Datastore, Mounts, Problem, Reason, Record, Request, Settings, StateDirectory, plain_text,
};

const PREVIOUS: &str = "/var/lib/muster/previous";
const KUBELET: &str = "/var/lib/kubelet";
const UNMOUNT_DEADLINE: Duration = Duration::from_secs(10);
const DELETE_DEADLINE: Duration = Duration::from_secs(60);

/// Leaves the cluster: resets the node, and records that it left.
pub async fn leave(host: &Host, settings: Settings) -> Result<Option<String>, Problem> {
    let fault = |error: io::Error| host_fault(&error);
    refuse_datastore(host).await.map_err(with_way_to_retire)?;
    let _lock = host.lock_pass().await.map_err(fault)?;
    let mut pass = Pass::begin(host, settings, Request { by_hand: true, ..Request::default() }).await;
    pass.blindness.take().or(pass.facts.unreadable_record.take()).map_or(Ok(()), Err)?;
    // Again, since the wait for the lock may have been long.
    refuse_datastore(host).await.map_err(with_way_to_retire)?;
    let old = pass.facts.record.clone().unwrap_or_default();
    let name = pass.facts.state.name.clone().filter(|_| !is_disowned(&pass.facts));
    if old.begun.is_none() {
        set_aside(&pass).map_err(fault)?;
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
    store(host, &pass.status(&why.into()));
    result.map(|()| name)
}

/// What a reset would do, a line each.
pub async fn preview(host: &Host, settings: &Settings) -> Result<Vec<String>, Problem> {
    refuse_datastore(host).await.map_err(with_way_to_retire)?;
    let describe = async {
        let record = host.record()?;
        let distro = Distro::of(host, settings, record.as_ref(), &Datastore::Absent);
        let record = record.unwrap_or_default();
        let mut lines = vec![format!("stop the kubelet ({})", distro.unit())];
        lines.extend(pods::describe_stop(host, distro, &record, settings).await?);
        let directories = directories(host, distro, &record)?;
        let mounts = mounts::within(mounts::table()?, &scope(host, &directories)?);
        lines.extend(mounts.iter().map(|mount| format!("unmount {:?} ({})", mount.point, mount.file_system)));
        for directory in &around_mounts(host, directories)? {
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

pub(super) async fn refuse_datastore(host: &Host) -> Result<(), Problem> {
    match Datastore::of(crate::distro::find_datastore(host).await) {
        Datastore::Absent => Ok(()),
        Datastore::Possible(evidence) => Err(holds_datastore(&evidence)),
    }
}

/// Only for a person who asked for a reset: the service's advice never destroys anything.
fn with_way_to_retire(problem: Problem) -> Problem {
    let next = "to retire a control-plane host, run `systemctl disable --now muster-agent`, then `kubeadm reset` or \
                the uninstall script of k3s or RKE2";
    Problem { next: next.to_owned(), ..problem }
}

/// Copies the credentials, for a person who finds that a repair was a mistake. Another machine's are
/// not kept, nor any copies that came with its disk.
pub(super) fn set_aside(Pass { host, distro, facts, .. }: &Pass) -> io::Result<()> {
    // With no record, state that is given up for another name is an image's.
    let is_renamed = facts.name.iter().flatten().any(|seen| present_name(facts) != Some(&seen.name));
    if is_disowned(facts) || (is_renamed && facts.record.is_none()) {
        return host.list(PREVIOUS)?.iter().try_for_each(|path| host.remove(path));
    }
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
) -> Result<(), Problem> {
    pods::stop(host, distro, record, settings).await.map_err(|error| blocked(&error))?;
    let directories = directories(host, distro, record).map_err(|error| blocked(&error))?;
    let (on, listed) = (host.clone(), directories.clone());
    let unmount = move |deadline| mounts::unmount(&scope(&on, &listed)?, deadline);
    within(UNMOUNT_DEADLINE, unmount).await.map_err(|error| blocked(&error))?;
    refuse_datastore(host).await?;
    delete(host, directories).await.map_err(|error| blocked(&error))
}

async fn delete(host: &Host, directories: Vec<StateDirectory>) -> io::Result<()> {
    let on = host.clone();
    within(DELETE_DEADLINE, move |deadline| {
        around_mounts(&on, directories)?.iter().try_for_each(|state| on.clear(state, deadline))
    })
    .await?;
    for (name, index) in cni::links() {
        cni::delete_link(index)
            .map_err(|error| io::Error::other(format!("cannot delete the link {name}: {error}")))?;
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
    let (table, mut result) = (mounts::table()?, Vec::new());
    for mut directory in directories {
        let Some(real) = host.resolve(&directory.path)? else { continue };
        let keeps_mounts = directory.path == Path::new(KUBELET);
        let is_sites =
            |entry: &mut PathBuf| keeps_mounts && table.iter().any(|mount| mount.point == real.join(&*entry));
        for entry in directory.entries.extract_if(.., is_sites).collect::<Vec<_>>() {
            let path = directory.path.join(entry);
            if host.path(&path).is_dir() {
                let listed = host.list(&path)?;
                let names = listed
                    .iter()
                    .filter_map(|path| path.file_name()?.to_str())
                    .filter(|name| is_kubelets(name));
                result.push(StateDirectory::of(&path, names.map(PathBuf::from).collect()));
            }
        }
        result.push(directory);
    }
    Ok(result)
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
            Mounts::BelowEntries => {
                scope.below.extend(directory.entries.iter().map(|entry| real.join(entry)))
            }
            _ => scope.at.extend(directory.entries.iter().map(|entry| real.join(entry))),
        }
    }
    Ok(scope)
}
