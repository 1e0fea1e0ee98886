//! What `fleet approve` and `fleet retire` do to the service's files.

use std::fs::File;
use std::path::PathBuf;

use super::approvals::Approvals;
use super::challenge::Proved;
use crate::host::Host;
use crate::model::Fingerprint;
use crate::serve::files::Files;
use crate::serve::inventory::Inventory;
use crate::serve::settings::{Admit, Settings};
use crate::serve::{Options, Row, site};

/// The approvals, open for a change. Another command waits until this one is dropped.
pub struct Bindings {
    host: Host,
    settings: Settings,
    rows: Inventory,
    approvals: Approvals,
    path: PathBuf,
    _lock: File,
}

impl Bindings {
    pub fn open(host: &Host, options: &Options) -> Result<Self, String> {
        let files = Files::new(host);
        let settings = options.read(&files)?;
        let failed = |error| format!("approvals-file: {}: {error}", settings.approvals_file.display());
        let path = std::path::absolute(&settings.approvals_file).map_err(failed)?;
        // The folder, since a write replaces the file.
        let lock = File::open(host.path(path.parent().unwrap_or(&path))).map_err(failed)?;
        lock.lock().map_err(failed)?;
        let rows = site::read_inventory(&files, &settings)?;
        let approvals = site::read_approvals(&files, &settings)?.unwrap_or_default();
        Ok(Self { host: host.clone(), settings, rows, approvals, path, _lock: lock })
    }

    pub fn is_known(&self, name: &str) -> bool {
        self.rows.named(name).is_some() || self.approvals.0.contains_key(name)
    }

    pub fn identity_of(&self, name: &str) -> Option<Fingerprint> {
        self.rows.with(&self.approvals).named(name)?.identity.clone()
    }

    pub fn name_of(&self, identity: &Fingerprint) -> Option<String> {
        Some(self.rows.with(&self.approvals).bound_to(identity)?.name.clone())
    }

    pub fn approve(&mut self, machine: &Row, name: &str, role: Option<&str>) -> Result<(), String> {
        if self.settings.admit != Admit::Identity {
            return Err(
                "the service's config does not say `admit: identity`; give the one that it runs with".into(),
            );
        }
        let roles = self.settings.node.role_names();
        if let Some(role) = role.filter(|role| !roles.contains(role)) {
            return Err(format!("node.roles has no role {role}; it has: {}", roles.join(", ")));
        }
        let (fingerprint, kind) = machine
            .identity
            .clone()
            .zip(machine.identity_kind)
            .ok_or("the machine has proved no identity")?;
        self.approvals.bind(&self.rows, name, &Proved { fingerprint, kind }, role)
    }

    pub fn retire(&mut self, name: &str) {
        self.approvals.retire(&self.rows, name);
    }

    pub fn bring_back(&mut self, name: &str) -> Result<(), String> {
        self.approvals.bring_back(&self.rows, name)
    }

    /// Gives the file's path. It holds no secret, and the service may run as another user.
    pub fn save(self) -> Result<PathBuf, String> {
        self.host.write(&self.path, self.approvals.to_json()?, 0o644).map_err(|error| error.to_string())?;
        site::note_approvals(&self.host, &self.settings);
        Ok(self.path)
    }
}
