//! A document as a tree in which every value knows where it was written, and how it was spelt.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use crate::model::yaml::{self, MAX_BYTES, MAX_DEPTH, MAX_NODES};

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
    /// Unquoted, so it may mean a number or a boolean. The spelling is kept: the label `1.10` is not `1.1`.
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

    pub fn map(&self) -> Option<&Map> {
        if let Value::Map(map) = &self.value { Some(map) } else { None }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.map()?.get(key)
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
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Text(text) => text.as_str().into(),
            Value::Bare(text) => match (boolean(text), text.parse::<serde_json::Number>()) {
                (_, Ok(number)) => number.into(),
                (Some(boolean), _) => boolean.into(),
                _ => text.as_str().into(),
            },
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(map) => map.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// The one document of a file; null if it has none.
pub fn parse(bytes: &[u8], source: &Origin) -> Result<Node, String> {
    let mut documents = parse_all(bytes, source)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(format!("{}: a second document begins; remove the ---", second.origin)),
        (first, None) => Ok(first.unwrap_or_else(|| Node::new(source, Value::Null))),
    }
}

/// Every document that is not empty.
pub fn parse_all(bytes: &[u8], source: &Origin) -> Result<Vec<Node>, String> {
    let text = yaml::decode(bytes).map_err(|cause| format!("{source}: {cause}"))?;
    let mut builder = Builder {
        parser: Parser::new_from_str(&text),
        text: &text,
        at: source.clone(),
        anchors: HashMap::new(),
        size: Size::default(),
        anchored_nodes: 0,
    };
    let mut documents = Vec::new();
    while let Some(node) = builder.node(0).map_err(|cause| format!("{}: {cause}", builder.at))? {
        if !matches!(node.value, Value::Null) {
            documents.push(node);
        }
    }
    Ok(documents)
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    at: Origin,
    anchors: HashMap<usize, (Node, Size)>,
    size: Size,
    /// Each anchor keeps a copy of its value, those within it included.
    anchored_nodes: usize,
}

impl Builder<'_> {
    /// The next value, or `None` at the end of the list, map or stream.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, String> {
        let event = loop {
            let Some(next) = self.parser.next() else { return Ok(None) };
            let (event, span) = next.map_err(|error| {
                let line = error.marker().line();
                self.at.line = Some(line);
                yaml::syntax_cause(&error) + syntax_hint(self.text, line)
            })?;
            self.at.line = Some(span.start.line());
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ if event.is_node() => break event,
                _ => {}
            }
        };
        if event.tag().is_some_and(|tag| tag.is_custom() || tag.core_suffix() == Some("binary")) {
            return Err("YAML tags are not understood; quote a value that starts with !".to_owned());
        }
        let (origin, before) = (self.at.clone(), self.size);
        self.grow(Size { nodes: 1, bytes: event.scalar().map_or(0, |(text, _)| text.len()) }, depth)?;
        let value = match &event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, tag: None, .. } => {
                match value.as_ref() {
                    "" | "~" | "null" | "Null" | "NULL" => Value::Null,
                    text => Value::Bare(text.to_owned()),
                }
            }
            Event::Scalar { value, .. } => Value::Text(value.to_string()),
            Event::SequenceStart { .. } => Value::List(
                std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_, _>>()?,
            ),
            Event::MappingStart { .. } => Value::Map(self.map(depth + 1)?),
            _ => {
                let anchor = event.alias_id().and_then(|id| self.anchors.get(&id));
                let (node, size) = anchor.cloned().ok_or("an alias refers to the value that holds it")?;
                self.grow(size, depth + height(&node))?;
                node.value
            }
        };
        let node = Node { origin, value };
        if let Some(id) = event.anchor_id() {
            let size = Size { nodes: self.size.nodes - before.nodes, bytes: self.size.bytes - before.bytes };
            self.anchored_nodes += size.nodes;
            if self.anchored_nodes > 2 * MAX_NODES {
                return Err("too many values stand under anchors within anchors; remove some".to_owned());
            }
            self.anchors.insert(id, (node.clone(), size));
        }
        Ok(Some(node))
    }

    fn map(&mut self, depth: usize) -> Result<Map, String> {
        let (mut map, mut inherited) = (Map::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let mut node = self.node(depth)?.ok_or("a key has no value")?;
            self.at = key.origin.clone();
            node.origin = key.origin.clone();
            let name = key.text().ok_or("a key must be text; is a {{ template }} left unfilled?")?;
            if name == "<<" {
                inherited.extend_from_slice(node.items());
            } else if let Some(first) = map.insert(name.to_owned(), node) {
                return Err(format!("this key is given twice, first at {}; keep one", first.origin));
            }
        }
        for parent in inherited {
            let Value::Map(parent) = parent.value else { return Err("<< takes a map".to_owned()) };
            for (key, node) in parent {
                map.entry(key).or_insert(node);
            }
        }
        Ok(map)
    }

    fn grow(&mut self, by: Size, depth: usize) -> Result<(), String> {
        self.size = Size { nodes: self.size.nodes + by.nodes, bytes: self.size.bytes + by.bytes };
        if depth > MAX_DEPTH {
            Err(format!("nested deeper than {MAX_DEPTH} levels"))
        } else if self.size.nodes > MAX_NODES || self.size.bytes > MAX_BYTES {
            Err(format!("more than the limit of {MAX_NODES} values or 1 MiB, counting what aliases repeat"))
        } else {
            Ok(())
        }
    }
}

fn height(node: &Node) -> usize {
    match &node.value {
        Value::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Map(map) => 1 + map.values().map(height).max().unwrap_or(0),
        _ => 0,
    }
}

fn syntax_hint(text: &str, line: usize) -> &'static str {
    // A parser often stumbles one line after the cause.
    let near: Vec<_> = text.lines().take(line).skip(line.saturating_sub(2)).collect();
    let starts = |start: &str| near.iter().any(|line| line.trim_start_matches(' ').starts_with(start));
    let holds = |any: &[char]| near.iter().any(|line| line.contains(any));
    if starts("```") {
        "; remove the lines of backticks"
    } else if starts("//") || starts("/*") {
        "; a comment starts with #"
    } else if starts("\t") {
        "; indent with spaces"
    } else if holds(&['\u{a0}']) {
        "; this line or the one before holds a no-break space, so type it again"
    } else if near.last().is_some_and(|line| line.contains(['{', '[', '*'])) {
        "; put quotes around a value that holds {, [ or *"
    } else {
        "; check the indentation, colons and quotes up to here"
    }
}

/// Unlike `to_json`, keeps the order of keys, which decides between roles.
impl serde::Serialize for Node {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(map) => serializer.collect_map(map),
            _ => self.to_json().serialize(serializer),
        }
    }
}
