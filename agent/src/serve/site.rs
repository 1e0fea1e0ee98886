//! What the site's files say, and whom they admit.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};

use super::files::Files;
use super::identity::{self, Identity};
use super::inventory::{Entry, Inventory};
use super::settings::{Options, Settings};
use crate::config::config_key;
use crate::host::Host;
use crate::model::{Finding, Introduction, yaml};

const MIN_KEY_LENGTH: usize = 16;

pub struct Site {
    pub settings: Arc<Settings>,
    pub identity: Identity,
    pub inventory: Inventory,
    /// Digests are compared, so that the time taken does not tell a key's length either.
    keys: Vec<Digest>,
}

/// Why a machine gets nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: &'static str,
    pub message: String,
    pub next: &'static str,
}

impl Site {
    pub fn first(host: &Host, files: &Files, options: &Options) -> Result<Self, String> {
        let settings = options.read(files)?;
        let (keys, inventory) = (read_keys(files, &settings)?, read_inventory(files, &settings)?);
        identity::create_if_absent(host, &settings.identity_file)?;
        let identity = Identity::read(files, &settings.identity_file)?;
        Ok(Self { settings: Arc::new(settings), identity, inventory, keys })
    }

    /// Takes up what is sound, keeps the last good contents of the rest, and gives the faults.
    pub fn reload(&mut self, files: &Files, options: &Options) -> Vec<String> {
        let mut faults = Vec::new();
        let edited = options.read(files).and_then(|settings| {
            read_keys(files, &settings)?;
            // At the start it is served all the same, since no other config is there to stay.
            refuse_bad_values(&settings)
                .or_else(|fault| refuse_bad_values(&self.settings).map_or(Ok(()), |()| Err(fault)))?;
            // A role may go only once no row has it, in the new inventory or else in the one that stays.
            let roles = settings.node.role_names();
            read_inventory(files, &settings)
                .map(drop)
                .or_else(|fault| if self.inventory.has_only(&roles) { Ok(()) } else { Err(fault) })?;
            Ok(Arc::new(settings))
        });
        keep_good(&mut self.settings, edited, &mut faults);
        // So a key can be revoked while another file is broken.
        keep_good(&mut self.keys, read_keys(files, &self.settings), &mut faults);
        keep_good(&mut self.inventory, read_inventory(files, &self.settings), &mut faults);
        keep_good(&mut self.identity, Identity::read(files, &self.settings.identity_file), &mut faults);
        faults
    }

    /// The machine's row, if it has one. `peer` is the connection's own address, never a header's.
    pub fn admit(&self, peer: IpAddr, key: &[u8], stated: &Introduction) -> Result<Option<&Entry>, Refusal> {
        let refuse = |reason, message, next| Err(Refusal { reason, message, next });
        let subnets = &self.settings.allow_from;
        if !subnets.is_empty() && !subnets.iter().any(|subnet| subnet.contains(&peer)) {
            let next = "if the machine is yours, add its subnet to allow-from";
            return refuse("AddressNotAllowed", format!("{peer} is outside allow-from"), next);
        }
        let sent = digest(&SHA256, key);
        let fits = |known: &Digest| verify_slices_are_equal(known.as_ref(), sent.as_ref()).is_ok();
        if self.settings.key_file.is_some() && !self.keys.iter().fold(false, |any, known| any | fits(known)) {
            let message = if key.is_empty() { "it sent no key" } else { "it sent a wrong key" };
            return refuse("KeyRejected", message.to_owned(), "give it the enrolment key as config-key-file");
        }
        match self.inventory.find(stated, peer) {
            Some(Entry { name, address: Some(address), line, .. }) if *address != peer => refuse(
                "AddressMismatch",
                format!("line {line} of the inventory has {name} at {address}, but it asked from {peer}"),
                "correct the row, or the machine's address",
            ),
            entry => Ok(entry),
        }
    }
}

/// Those that a kubelet would exit on.
pub fn refuse_bad_values(settings: &Settings) -> Result<(), String> {
    Finding::fatal(&settings.node.kubelet_findings(), None).map_or(Ok(()), |problem| Err(problem.message))
}

/// Of the fields and flags that a kubelet may not know.
pub fn warnings(settings: &Settings) -> impl Iterator<Item = String> {
    let doubtful =
        settings.node.kubelet_findings().into_iter().filter(|it| it.applies_to(None) && !it.is_fatal);
    doubtful.map(|finding| format!("warning: {}", crate::model::plain_text(&finding.message)))
}

/// The settings and the inventory, as they were read.
pub fn describe(files: &Files, settings: &Settings) -> Result<String, String> {
    refuse_bad_values(settings)?;
    let (keys, inventory) = (read_keys(files, settings)?, read_inventory(files, settings)?);
    let subnets: Vec<_> = settings.allow_from.iter().map(ToString::to_string).collect();
    let mut lines = vec![
        format!("listen: {}\nview-listen: {}", settings.listen, settings.view_listen),
        format!("allow-from: {}", if subnets.is_empty() { "any".to_owned() } else { subnets.join(", ") }),
        format!("enrolment keys: {}", keys.len()),
        format!("roles: {}", settings.node.role_names().join(", ")),
        format!("machines in the inventory: {}", inventory.entries.len()),
    ];
    for Entry { name, mac, serial, address, role, .. } in inventory.entries {
        let cells = [Some(name), mac, serial, address.map(|address| address.to_string()), role];
        lines.push(format!("  {}", cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).join("  ")));
    }
    lines.extend(inventory.ignored.iter().map(|heading| format!("ignored column: {heading}")));
    lines.extend(warnings(settings));
    Ok(lines.join("\n"))
}

fn keep_good<T>(current: &mut T, read: Result<T, String>, faults: &mut Vec<String>) {
    match read {
        Ok(new) => *current = new,
        Err(fault) if faults.contains(&fault) => {}
        Err(fault) => faults.push(fault),
    }
}

/// A key a line, so that images can move to a new one before the old one goes.
fn read_keys(files: &Files, settings: &Settings) -> Result<Vec<Digest>, String> {
    let Some(path) = &settings.key_file else {
        let no_rule = "there is no admission rule, so anybody could get a token; set enrolment-key-file, \
                       allow-from or both, as flags or in the config";
        return if settings.allow_from.is_empty() { Err(no_rule.to_owned()) } else { Ok(Vec::new()) };
    };
    let named = |cause: String| format!("enrolment-key-file: {}: {cause}", path.display());
    let text = yaml::decode(&files.require("enrolment-key-file", path)?).map_err(named)?;
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map(config_key).collect::<Result<Vec<_>, _>>().map_err(named)?;
    if keys.is_empty() || keys.iter().any(|key| key.expose().len() < MIN_KEY_LENGTH) {
        return Err(named(format!(
            "a key has {MIN_KEY_LENGTH} characters or more and does not start with #, as `openssl rand -hex 32` prints"
        )));
    }
    Ok(keys.iter().map(|key| digest(&SHA256, key.expose().as_bytes())).collect())
}

pub fn read_inventory(files: &Files, settings: &Settings) -> Result<Inventory, String> {
    let read = |path: &Path| {
        let name = path.display().to_string();
        let (bytes, roles) = (files.require("inventory", path)?, settings.node.role_names());
        Inventory::parse_with(&bytes, &name, &roles, &settings.inventory_columns)
    };
    settings.inventory.as_deref().map_or_else(|| Ok(Inventory::default()), read)
}
