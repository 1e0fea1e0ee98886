//! Which column of an inventory gives what: by its heading, or by `inventory-columns`.

use std::collections::HashMap;

use crate::config::quotable;
use crate::config::tree::{Node, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Column {
    Name,
    Mac,
    Serial,
    Address,
    Role,
    Identity,
    State,
    /// Omnia's. It is the role where there is one of that name, and the sheet gives no other.
    #[strum(serialize = "functional group")]
    Group,
}

/// The headings that the config names. An empty one means that no column gives this.
#[derive(Clone, Default)]
pub struct Columns {
    named: HashMap<Column, String>,
    /// Only where machines are admitted by it, since a sheet may mean anything by that heading.
    pub reads_identity: bool,
}

/// The key in a heading such as `label:rack`. `Label: front` is a person's own heading.
pub fn label_key(heading: &str) -> Option<&str> {
    let (word, key) = heading.split_once(':')?;
    (word.eq_ignore_ascii_case("label") && !key.contains(char::is_whitespace)).then_some(key)
}

fn plain(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

impl Columns {
    pub fn read(node: &Node) -> Result<Self, String> {
        let fault = |node: &Node, cause: &str| node.origin.fault("inventory-columns", cause);
        let map = node
            .map()
            .ok_or_else(|| fault(node, "expected a map, such as {name: Device, role: Platform}"))?;
        let mut columns = HashMap::new();
        for (key, node) in map {
            let column = key.parse().ok().filter(|column| *column != Column::Group).ok_or_else(|| {
                fault(
                    node,
                    &format!(
                        "unknown key {}; the keys are name, mac, serial, address, role, identity, state",
                        quotable(key)
                    ),
                )
            })?;
            let heading = node.text().or(matches!(node.value, Value::Null).then_some("")).map(str::trim);
            let heading = heading.ok_or_else(|| fault(node, "write one heading, or '' for none"))?;
            if heading.is_empty() && column == Column::Name {
                return Err(fault(node, "each row needs a name; write that column's heading"));
            }
            if !heading.is_empty() && columns.values().any(|other: &String| plain(other) == plain(heading)) {
                return Err(fault(node, "two keys have this heading; keep one"));
            }
            columns.insert(column, heading.to_owned());
        }
        Ok(Self { named: columns, reads_identity: false })
    }

    pub fn headed(&self, heading: &str) -> Option<Column> {
        let heading = plain(heading);
        let usual = match heading.as_str() {
            "" => return None,
            "name" | "hostname" | "host" | "node" | "nodename" => Some(Column::Name),
            "mac" | "macaddress" | "adminmac" => Some(Column::Mac),
            "serial" | "serialnumber" | "serialno" | "servicetag" => Some(Column::Serial),
            "address" | "ip" | "ipaddress" | "adminip" => Some(Column::Address),
            "role" | "roles" => Some(Column::Role),
            "identity" | "fingerprint" if self.reads_identity => Some(Column::Identity),
            "state" => Some(Column::State),
            "functionalgroupname" if !self.named.contains_key(&Column::Role) => Some(Column::Group),
            _ => None,
        };
        let named = self.named.iter().find(|(_, named)| plain(named) == heading).map(|(column, _)| *column);
        named.or(usual.filter(|column| !self.named.contains_key(column)))
    }

    /// A heading that the config names, and that is not among these columns.
    pub fn missing(&self, found: &[Option<Column>]) -> Option<&str> {
        let missing = self
            .named
            .iter()
            .filter(|(column, heading)| !heading.is_empty() && !found.contains(&Some(**column)));
        missing.map(|(_, heading)| heading.as_str()).min()
    }
}
