//! A document as a tree in which every value knows where it was written, and how it was spelt.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;

pub use super::parse::{parse, parse_all};

/// A file and line, or a flag, variable or argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub name: Arc<str>,
    pub line: Option<usize>,
}

impl Origin {
    pub fn new(name: impl fmt::Display) -> Self {
        Self { name: name.to_string().into(), line: None }
    }

    /// One line of an error. A flag or variable names its key by itself.
    pub fn fault(&self, key: &str, cause: impl fmt::Display) -> String {
        if self.line.is_some() { format!("{self}: {key}: {cause}") } else { format!("{self}: {cause}") }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

pub type Map = IndexMap<String, Node>;

/// Not `Debug`, since it may hold a secret.
#[derive(Clone)]
pub struct Node {
    pub origin: Origin,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    /// Unquoted, and it may mean a number or a boolean. The spelling is kept: the label `1.10` is not `1.1`.
    Bare(String),
    Text(String),
    List(Vec<Node>),
    Map(Map),
}

impl Node {
    pub fn new(origin: &Origin, value: Value) -> Self {
        Self { origin: origin.clone(), value }
    }

    pub fn from_text(origin: &Origin, text: impl Into<String>) -> Self {
        Self::new(origin, Value::Text(text.into()))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Bare(text) | Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Trimmed. A blank one is a fault.
    pub(crate) fn required_text(&self, key: &str) -> Result<&str, String> {
        let text = self.text().map(str::trim).filter(|text| !text.is_empty());
        text.ok_or_else(|| self.origin.fault(key, "expected one value; give it, or remove the key"))
    }

    pub fn map(&self) -> Option<&Map> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.map()?.get(key)
    }

    pub(super) fn map_mut(&mut self) -> Option<&mut Map> {
        if let Value::Map(map) = &mut self.value { Some(map) } else { None }
    }

    /// The entries of a list, or else this value alone.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::Null => &[],
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Maps merge by key; anything else replaces.
    pub fn merge(&mut self, later: &Self) {
        let (Value::Map(map), Value::Map(later_map)) = (&mut self.value, &later.value) else {
            return self.clone_from(later);
        };
        for (key, node) in later_map {
            map.entry(key.clone()).and_modify(|old| old.merge(node)).or_insert_with(|| node.clone());
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

/// The entries of the map under a key; none if there is no such map.
pub(super) fn entries_of<'a>(map: &'a Map, key: &str) -> indexmap::map::Iter<'a, String, Node> {
    map.get(key).and_then(Node::map).map(Map::iter).unwrap_or_default()
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// Keeps the order of keys, which decides between roles, and which `to_json` loses.
impl serde::Serialize for Node {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => serializer.serialize_unit(),
            Value::Text(text) => text.serialize(serializer),
            Value::Bare(text) => match (boolean(text), text.parse::<serde_json::Number>()) {
                (_, Ok(number)) => number.serialize(serializer),
                (Some(boolean), _) => boolean.serialize(serializer),
                _ => text.serialize(serializer),
            },
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(map) => serializer.collect_map(map),
        }
    }
}
