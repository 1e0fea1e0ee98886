//! The names that a person has bound or retired by command: one file, which replicas share.

use std::collections::BTreeMap;
use std::ops::Not;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::challenge::Proved;
use super::is_reserved_name;
use crate::config::check_node_name;
use crate::host::MAX_FILE_BYTES;
use crate::model::{Fingerprint, KeyKind, yaml};
use crate::serve::inventory::Inventory;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Fingerprint>,
    /// Absent where the identity was copied from the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<KeyKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// The name had a row. Without it, the machine would join with none of that row's taints.
    #[serde(skip_serializing_if = "Not::not")]
    pub listed: bool,
    /// The row's identity, for which this one stands as long as the row has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Fingerprint>,
    /// When, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retired: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approvals(pub BTreeMap<String, Approval>);

#[derive(Serialize, Deserialize)]
struct File<T> {
    version: u32,
    machines: T,
}

impl Approvals {
    pub fn parse(bytes: &[u8], path: &Path) -> Result<Self, String> {
        let read = || -> Result<Self, String> {
            let File { version, machines } =
                serde_json::from_str::<File<serde_json::Value>>(&yaml::decode(bytes)?)
                    .map_err(|error| error.to_string())?;
            if version != VERSION {
                return Err(format!("it has format {version}, from a newer muster-agent; upgrade this one"));
            }
            let machines: BTreeMap<String, Approval> =
                serde_json::from_value(machines).map_err(|error| error.to_string())?;
            machines.keys().try_for_each(|name| check_node_name(name)).map(|()| Self(machines))
        };
        read().map_err(|cause| {
            format!("approvals-file: {}: {cause}; correct it, or restore it", path.display())
        })
    }

    pub fn to_json(&self) -> Result<String, String> {
        let json = serde_json::to_string_pretty(&File { version: VERSION, machines: &self.0 })
            .map_err(|error| error.to_string())?;
        let too_large = "approvals-file: it would pass the limit of 1 MiB; move identities to the inventory";
        (json.len() < MAX_FILE_BYTES).then(|| json + "\n").ok_or_else(|| too_large.to_owned())
    }

    /// `rows` is the inventory as its file has it.
    pub fn bind(
        &mut self,
        rows: &Inventory,
        name: &str,
        machine: &Proved,
        role: Option<&str>,
    ) -> Result<(), String> {
        check_node_name(name)?;
        let (bound, row) = (rows.with(self), rows.named(name));
        let present = bound.named(name);
        let holder = present.and_then(|it| it.identity.as_ref()).filter(|it| **it != machine.fingerprint);
        let holders_kind =
            self.0.get(name).filter(|it| it.identity.as_ref() == holder).and_then(|it| it.kind);
        let is_of_tpm = holder.is_some() && holders_kind != Some(KeyKind::Disk);
        let other_row = bound
            .bound_to(&machine.fingerprint)
            .filter(|it| it.name != name)
            .and_then(|it| rows.bound_to(&machine.fingerprint).filter(|row| row.name == it.name));
        let rows_role =
            row.and_then(|row| row.role.as_deref()).filter(|own| role.is_some_and(|role| role != *own));
        if is_reserved_name(name) {
            return Err(format!("{name} is one of the API server's names; choose another"));
        } else if present.is_some_and(|entry| entry.retired.is_some()) {
            return Err(format!(
                "{name} is retired; choose another name, or run `muster-agent fleet retire --undo {name}`"
            ));
        } else if is_of_tpm && machine.kind == KeyKind::Disk {
            return Err(format!(
                "a key on a disk never takes the place of a TPM, or of an identity in the inventory; repair this \
                 machine's TPM, or first remove the identity of {name} from its row and from the approvals-file"
            ));
        } else if let Some(row) = other_row {
            return Err(format!(
                "line {} of the inventory binds this machine to {}; change that row",
                row.line, row.name
            ));
        } else if let Some(own) = rows_role {
            return Err(format!(
                "the inventory gives {name} the role {own}; change that row, or leave out --role"
            ));
        }
        let role = role.map(str::to_owned).or_else(|| self.0.get(name)?.role.clone());
        for other in self.0.values_mut().filter(|it| it.identity.as_ref() == Some(&machine.fingerprint)) {
            (other.identity, other.kind) = (None, None);
        }
        // One that stands for a row's identity stays, or that identity would be bound again.
        self.0.retain(|_, it| it.identity.is_some() || it.retired.is_some() || it.replaces.is_some());
        let approval = Approval {
            identity: Some(machine.fingerprint.clone()),
            kind: Some(machine.kind),
            role,
            listed: row.is_some(),
            replaces: row.and_then(|row| row.identity.clone()),
            retired: None,
        };
        self.0.insert(name.to_owned(), approval);
        Ok(())
    }

    /// It keeps the identity, so that the machine is still told when its row has gone.
    pub fn retire(&mut self, rows: &Inventory, name: &str) {
        let identity = rows.named(name).and_then(|row| row.identity.clone());
        self.0.entry(name.to_owned()).or_insert(Approval { identity, ..Approval::default() }).retired =
            Some(crate::serve::now());
    }

    pub fn bring_back(&mut self, rows: &Inventory, name: &str) -> Result<(), String> {
        if let Some(row) = rows.named(name).filter(|row| row.retired.is_some()) {
            return Err(format!("line {} of the inventory retires {name}; empty its state there", row.line));
        }
        let approval = self
            .0
            .get_mut(name)
            .filter(|it| it.retired.is_some())
            .ok_or_else(|| format!("{name} is not retired"))?;
        approval.retired = None;
        if approval.kind.is_none() && approval.replaces.is_none() {
            self.0.remove(name);
        }
        Ok(())
    }
}
