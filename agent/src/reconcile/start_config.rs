//! Keeps true the file that some distributions read at each start, and only then.

use std::io;

use super::converge::{applied_again, render, without_secrets};
use super::observe::Pass;
use crate::distro::{Changes, NodeSpec, YAML};
use crate::model::{Environment, FileChange, NodePatch};

/// What puts it back as it was applied, if it is not so. Pending settings stay pending.
pub fn restored(pass: &Pass) -> io::Result<Changes> {
    let record = pass.record();
    // On a node that another tool joined, the file holds only the settings that are named.
    let may_render = record.change.is_none() && record.address.is_some();
    // Without the file, the unit's own proxy seems to be its server.
    let servers = pass.facts.state.server.iter().chain(&record.server).chain(&pass.loaded.servers);
    let server = servers.into_iter().find(|server| !server.is_local_only()).cloned();
    let (Some(path), Some(applied), Some(_), true) =
        (pass.backend.start_config(), &record.applied, &server, may_render)
    else {
        return Ok(Vec::new());
    };
    let inputs = applied_again(pass, applied, Environment { server, ..applied.environment.clone() });
    // The record has only hashes of the file's secrets, and a join's flags are not saved.
    if without_secrets(inputs.clone()).settings != applied.settings {
        return Ok(Vec::new());
    }
    let mut changes = render(pass, &inputs).only(&path).install(&pass.host, &NodeSpec::default())?;
    let present = pass.host.read_text(&path)?;
    changes.retain(
        |change| !matches!(change, FileChange::Write { content, .. } if Some(content) == present.as_ref()),
    );
    Ok(changes)
}

/// Whether nothing is left of it, and it can be put back.
pub fn is_lost(pass: &Pass) -> bool {
    let is_blank =
        |bytes: Option<Vec<u8>>| (YAML.read)(&bytes.unwrap_or_default()).unwrap_or_default().is_empty();
    pass.backend.start_config().is_some_and(|path| pass.host.read(path).is_ok_and(is_blank))
        && restored(pass).is_ok_and(|changes| !changes.is_empty())
}

/// Before the Node is patched, since afterwards nothing would show that the file differs.
pub fn relabel(pass: &mut Pass, patch: &NodePatch) -> io::Result<()> {
    let changes = pass.backend.relabel(&pass.host, patch)?;
    if changes.is_empty() {
        return Ok(());
    }
    pass.host.apply(&changes)?;
    let mut record = pass.record();
    for inputs in record.applied.iter_mut().chain(&mut record.working) {
        inputs.settings.relabel(patch, &pass.loaded.labels);
    }
    pass.save(record)
}
