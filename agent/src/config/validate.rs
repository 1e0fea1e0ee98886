//! Checks one document by itself, on any machine.

use itertools::Itertools;
use std::path::Path;

use super::faults::Faults;
use super::layer::{Layer, Rank, Reader};
use super::resolve::{merge, warnings};
use super::tree::{Map, Node, Origin, entries_of};
use super::{fit, k3s, kubelet_schema, roles, values};
use crate::model::{Finding, NodeType, Problem};

/// One valid document, read as the agent reads it.
pub struct Document(Layer);

impl Document {
    /// Checks every role, and reads no file that the document names: those are on the nodes. Relative
    /// paths start at `base`; without one, the document is held to the rules for `config-url`.
    pub fn read(bytes: &[u8], name: &str, base: Option<&Path>) -> Result<Self, Problem> {
        let mut faults = Faults::default();
        let rank = if base.is_some() { Rank::Etc } else { Rank::Fetched };
        let layer = Reader { rank, base, faults: &mut faults }.document(bytes, &Origin::new(name));
        check_roles(&layer, &mut faults);
        faults.problem().map_or(Ok(Self(layer)), Err)
    }

    /// What a node would only warn of.
    pub fn warnings(&self) -> Vec<String> {
        self.sections().flat_map(warnings).collect()
    }

    /// Whether it, or one of its roles, makes a control-plane node.
    pub fn names_a_control_plane(&self) -> bool {
        self.sections().any(|section| values::peek(section, &["type"]).node_type == NodeType::ControlPlane)
    }

    /// Each key that has a value, with that value; those that are passed on to k3s too.
    pub fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        let passed_on = self.sections().filter_map(|section| section.get(k3s::KEY)?.map());
        let entries = self.sections().chain(passed_on).flatten();
        let items = entries.flat_map(|(key, node)| node.items().iter().map(|item| (key.as_str(), item)));
        items.filter_map(|(key, item)| Some((key, item.text().filter(|text| !text.is_empty())?)))
    }

    /// The top level and each role.
    fn sections(&self) -> impl Iterator<Item = &Map> {
        [&self.0.entries]
            .into_iter()
            .chain(entries_of(&self.0.entries, "roles").filter_map(|(_, role)| role.map()))
    }
}

/// Fails on all that a node or its kubelet would refuse. One that is `fetched` is held to the rules for `config-url`.
pub fn validate(bytes: &[u8], name: &str, fetched: bool) -> Result<(), Problem> {
    review(bytes, name, fetched, None).map(drop)
}

/// The same for a kubelet of this minor version. Gives what only a newer or older kubelet might take.
pub fn review(bytes: &[u8], name: &str, fetched: bool, minor: Option<u32>) -> Result<Vec<String>, Problem> {
    let document = Document::read(bytes, name, (!fetched).then_some(Path::new("/etc/muster")))?;
    let (mut invalid, mut doubtful) = (document.warnings(), Vec::new());
    for finding in kubelet_findings(&document.0.entries) {
        match finding.applies_to(minor) {
            true if finding.is_fatal => invalid.push(finding.message),
            false if minor.is_some() || !finding.applies_to(Some(u32::MAX)) => {}
            _ => doubtful.push(finding.message),
        }
    }
    match (Faults { invalid, ..Faults::default() }).problem() {
        Some(problem) => {
            Err(Problem { message: [problem.message].into_iter().chain(doubtful).join("\n"), ..problem })
        }
        None => Ok(doubtful),
    }
}

/// Of the top level and of each role.
pub fn kubelet_findings(entries: &Map) -> Vec<Finding> {
    let roles = entries_of(entries, "roles").filter_map(|(_, role)| role.map());
    [entries].into_iter().chain(roles).flat_map(kubelet_schema::findings).collect()
}

pub fn check_roles(layer: &Layer, faults: &mut Faults) {
    let (layers, entries) = (std::slice::from_ref(layer), &layer.entries);
    for role in entries_of(entries, "roles").map(|(name, _)| Some(name.as_str())).chain([None]) {
        let merged = merge(layers, role);
        fit::check_document(&merged, faults);
        fit::check_set_hostname(&merged, faults);
    }
    // Without roles of its own, a document may name one that another source defines.
    if let Some(role) = entries.get("role").filter(|role| role.text() != Some(""))
        && let Some(defined) = entries.get("roles").and_then(Node::map)
        && !entries.contains_key("config-url")
    {
        faults.keep(roles::named(role, defined));
    }
}
