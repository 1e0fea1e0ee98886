//! What the site's files say, and whom they admit.

use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{Digest, SHA256, digest};

use super::admission::approvals::Approvals;
use super::files::Files;
use super::identity::{self, Identity};
use super::inventory::{Entry, Inventory};
use super::settings::{Admit, Options, Settings, needs_management};
use crate::config::{config_key, is_protected_label};
use crate::host::Host;
use crate::model::{Finding, yaml};

const MIN_KEY_LENGTH: usize = 16;
/// An empty file in the state directory.
const HAD_APPROVALS: &str = "had-approvals";

pub struct Site {
    pub settings: Arc<Settings>,
    pub identity: Identity,
    /// The two below, as one.
    pub inventory: Inventory,
    rows: Inventory,
    approvals: Approvals,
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
        let (keys, rows) = (read_keys(files, &settings)?, read_inventory(files, &settings)?);
        let approvals = read_approvals(files, &settings)?.unwrap_or_default();
        identity::create_if_absent(host, &settings.identity_file)?;
        let identity = Identity::read(files, &settings.identity_file)?;
        Ok(Self {
            settings: Arc::new(settings),
            identity,
            inventory: rows.with(&approvals),
            rows,
            approvals,
            keys,
        })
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
                .or_else(|fault| if self.rows.has_only(&roles) { Ok(()) } else { Err(fault) })?;
            Ok(Arc::new(settings))
        });
        keep_good(&mut self.settings, edited, &mut faults);
        // So a key can be revoked while another file is broken.
        keep_good(&mut self.keys, read_keys(files, &self.settings), &mut faults);
        keep_good(&mut self.rows, read_inventory(files, &self.settings), &mut faults);
        let gone = || lost_approvals(&self.settings);
        let if_absent = || self.approvals.0.is_empty().then(Approvals::default).ok_or_else(gone);
        let approvals =
            read_approvals(files, &self.settings).and_then(|read| read.map_or_else(if_absent, Ok));
        keep_good(&mut self.approvals, approvals, &mut faults);
        self.inventory = self.rows.with(&self.approvals);
        keep_good(&mut self.identity, Identity::read(files, &self.settings.identity_file), &mut faults);
        faults
    }

    /// Approvals that a row overrules. Each would be in force again if that cell were emptied.
    pub fn overruled_approvals(&self) -> impl Iterator<Item = String> {
        let approved = self.approvals.0.iter().filter(|(_, approval)| approval.kind.is_some());
        let overruled = approved.filter(|(name, it)| {
            self.inventory.named(name).is_some_and(|entry| entry.identity != it.identity)
        });
        overruled.map(|(name, _)| {
            format!("the inventory overrules the approval of {name}; remove that from the approvals-file")
        })
    }

    /// `peer` is the connection's own address, never a header's.
    pub fn check_rules(&self, peer: IpAddr, key: &[u8]) -> Result<(), Refusal> {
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
        Ok(())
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
    let inventory = inventory.with(&read_approvals(files, settings)?.unwrap_or_default());
    let subnets: Vec<_> = settings.allow_from.iter().map(ToString::to_string).collect();
    let mut lines = vec![
        format!("listen: {}\nview-listen: {}", settings.listen, settings.view_listen),
        format!("allow-from: {}", if subnets.is_empty() { "any".to_owned() } else { subnets.join(", ") }),
        format!("enrolment keys: {}", keys.len()),
        format!("roles: {}", settings.node.role_names().join(", ")),
        format!("machines in the inventory: {}", inventory.entries.len()),
    ];
    for Entry { name, mac, serial, address, role, identity, retired, labels, .. } in inventory.entries {
        let cells = [Some(name), mac, serial, address.map(|address| address.to_string()), role];
        let mut cells = cells.map(|cell| cell.unwrap_or_else(|| "-".to_owned())).to_vec();
        cells.extend(identity.map(|identity| identity.to_string()));
        cells.extend(retired.map(|_| "retired".to_owned()));
        cells.extend(labels.iter().map(|(key, value)| format!("{key}={value}")));
        lines.push(format!("  {}", cells.join("  ")));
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
                       allow-from or `admit: identity`, as flags or in the config";
        return if settings.allow_from.is_empty() && settings.admit == Admit::Token {
            Err(no_rule.to_owned())
        } else {
            Ok(Vec::new())
        };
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

/// `None` if there is no such file.
pub fn read_approvals(files: &Files, settings: &Settings) -> Result<Option<Approvals>, String> {
    let path = &settings.approvals_file;
    let bytes = files.read(path).map_err(|error| format!("approvals-file: {error}"))?;
    if bytes.is_none()
        && files.read(&settings.state_directory.join(HAD_APPROVALS)).is_ok_and(|note| note.is_some())
    {
        return Err(lost_approvals(settings));
    }
    bytes.map(|bytes| Approvals::parse(&bytes, path)).transpose()
}

/// Going on without them would unbind every machine, and bring retired ones back.
fn lost_approvals(settings: &Settings) -> String {
    let fix = r#"restore it, or to start with no approvals write {"version": 1, "machines": {}} there"#;
    format!("approvals-file: there is no file {} any more; {fix}", settings.approvals_file.display())
}

/// So that their loss is noticed after a restart, and by a command.
pub fn note_approvals(host: &Host, settings: &Settings) {
    let exists = |path: &Path| std::path::absolute(path).is_ok_and(|path| host.exists(path).unwrap_or(false));
    if let Ok(note) = std::path::absolute(settings.state_directory.join(HAD_APPROVALS))
        && exists(&settings.approvals_file)
        && !exists(&note)
    {
        // Where the folder cannot be written, the history has warned.
        let _ = host.write(note, "", 0o600);
    }
}

pub fn read_inventory(files: &Files, settings: &Settings) -> Result<Inventory, String> {
    let read = |path: &Path| {
        let name = path.display().to_string();
        let (bytes, roles) = (files.require("inventory", path)?, settings.node.role_names());
        let inventory = Inventory::parse_with(&bytes, &name, &roles, &settings.inventory_columns)?;
        let mut keys = inventory.entries.iter().flat_map(|entry| entry.labels.keys());
        let unmanaged = keys.find(|key| is_protected_label(key) && !settings.manages_nodes);
        unmanaged.map(|key| format!("{name}: {}", needs_management(key))).map_or(Ok(inventory), Err)
    };
    settings.inventory.as_deref().map_or_else(|| Ok(Inventory::default()), read)
}
