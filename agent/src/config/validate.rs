//! Checks one document by itself, on any machine.

use std::path::Path;

use super::faults::Faults;
use super::layer::{Layer, Rank, Reader};
use super::resolve::merge;
use super::tree::{Node, Origin};
use super::{fit, roles};
use crate::model::Problem;

/// Checks every role, and reads no file that the document names: those are on the nodes. A
/// document that is `fetched` is held to the rules for `config-url`.
pub fn validate(bytes: &[u8], name: &str, fetched: bool) -> Result<(), Problem> {
    let mut faults = Faults::default();
    let (rank, base) =
        if fetched { (Rank::Fetched, None) } else { (Rank::Etc, Some(Path::new("/etc/muster"))) };
    let layer = Reader { rank, base, faults: &mut faults }.document(bytes, &Origin::new(name));
    check_roles(&layer, &mut faults);
    faults.problem().map_or(Ok(()), Err)
}

pub fn check_roles(layer: &Layer, faults: &mut Faults) {
    let (layers, entries) = (std::slice::from_ref(layer), &layer.entries);
    let defined = entries.get("roles").and_then(Node::map).into_iter().flat_map(|roles| roles.keys());
    for role in defined.map(|role| Some(role.as_str())).chain([None]) {
        fit::check_document(&merge(layers, role), faults);
    }
    // Without roles of its own, a document may name one that another source defines.
    if let Some(role) = entries.get("role").filter(|role| role.text() != Some(""))
        && let Some(defined) = entries.get("roles").and_then(Node::map)
        && !entries.contains_key("config-url")
    {
        faults.keep(roles::named(role, defined));
    }
}
