//! A role's mirrors and proxy, in the files of containerd or CRI-O.

mod containerd;
mod mirrors;
mod proxy;

use std::io;
use std::path::Path;

pub(crate) use containerd::mirror_directory;
pub(super) use proxy::files as proxy_files;

use super::{Changes, ManagedFile};
use crate::host::Host;
use crate::model::{Environment, FileChange, Settings};

const UNITS: &str = "/etc/systemd/system";

#[derive(Clone, Copy, PartialEq)]
enum Runtime {
    Containerd,
    Crio,
}

impl Runtime {
    fn at(socket: &Path) -> Option<Self> {
        match socket.file_name()?.to_str()? {
            "containerd.sock" => Some(Self::Containerd),
            "crio.sock" => Some(Self::Crio),
            _ => None,
        }
    }

    fn unit(self) -> &'static str {
        if self == Self::Containerd { "containerd.service" } else { "crio.service" }
    }
}

/// For a runtime that has a unit of its own.
pub(crate) fn files(settings: &Settings, environment: &Environment) -> Vec<ManagedFile> {
    let Some(runtime) = environment.runtime_socket.as_deref().and_then(Runtime::at) else {
        return Vec::new();
    };
    let mirrors = match runtime {
        Runtime::Containerd => mirrors::for_containerd(&settings.registry_mirrors, environment),
        Runtime::Crio => mirrors::for_crio(&settings.registry_mirrors),
    };
    [mirrors, proxy::files(runtime.unit(), settings, environment, &[])].concat()
}

/// What the runtime needs in order to read those files. An error if it cannot be given them.
pub(crate) fn prepare(host: &Host, settings: &Settings, socket: Option<&Path>) -> io::Result<Changes> {
    let has_mirrors = !settings.registry_mirrors.is_empty();
    let Some(socket) = socket.filter(|_| has_mirrors || settings.proxy.is_some()) else {
        return Ok(Vec::new());
    };
    match Runtime::at(socket) {
        Some(Runtime::Containerd) if has_mirrors => Ok(Vec::from_iter(containerd::enable_hosts_files(host)?)),
        Some(_) => Ok(Vec::new()),
        None => Err(io::Error::other(format!(
            "{} is the socket of neither containerd nor CRI-O",
            socket.display()
        ))),
    }
}

/// The runtime's unit, if it reads one of these files only at its start.
pub(crate) fn unit_to_restart(changes: &[FileChange]) -> Option<&'static str> {
    let read_at_start = [(Runtime::Containerd, containerd::CONFIG), (Runtime::Crio, mirrors::CRIO)];
    let is_changed = |(runtime, config): &(Runtime, &str)| {
        let drop_ins = format!("{UNITS}/{}.d", runtime.unit());
        changes.iter().filter_map(FileChange::file).any(|path| path == *config || path.starts_with(&drop_ins))
    };
    read_at_start.into_iter().find(is_changed).map(|(runtime, _)| runtime.unit())
}

/// Has systemd and the runtime take up files that have just been changed.
pub(crate) async fn reload(host: &Host, changes: &[FileChange]) -> io::Result<()> {
    if changes.iter().filter_map(FileChange::file).any(|path| path.starts_with(UNITS)) {
        host.reload_units().await?;
    }
    let Some(unit) = unit_to_restart(changes) else { return Ok(()) };
    host.unit(unit).await?.restart_and_wait().await
}
