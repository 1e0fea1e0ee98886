//! What one source says: checked key by key, and brought to one form so that sources can merge.

use std::path::Path;

use super::faults::Faults;
use super::keys::{self, Key, Shape};
use super::roles::{CONDITIONS, Condition};
use super::tree::{self, Map, Node, Origin, Value};
use super::values::{self, Draft};
use super::{k3s, kubelet, placeholders};

const MAX_ENTRIES: usize = 1000;

/// The sources, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Discovered,
    Baked,
    Saved,
    Fetched,
    Etc,
    Kernel,
    Credentials,
    Environment,
    ConfigFlag,
    Flags,
}

#[derive(Clone)]
pub struct Layer {
    pub rank: Rank,
    /// Valid entries only, by key. An empty text withdraws what weaker sources set.
    pub entries: Map,
}

/// One flag, variable, kernel argument or credential.
pub struct Word {
    pub key: &'static Key,
    pub text: String,
    pub origin: Origin,
}

/// Turns a source into a layer, and notes all that is wrong with it.
pub struct Reader<'a> {
    pub rank: Rank,
    /// Where relative paths start. Without it they are refused.
    pub base: Option<&'a Path>,
    pub faults: &'a mut Faults,
}

impl Reader<'_> {
    pub fn document(&mut self, bytes: &[u8], source: &Origin) -> Layer {
        let root = self.faults.keep(tree::parse(bytes, source));
        self.tree(&root.unwrap_or_else(|| Node::new(source, Value::Null)))
    }

    pub fn tree(&mut self, root: &Node) -> Layer {
        let entries = match &root.value {
            Value::Null => Map::new(),
            Value::Map(map) => self.entries(map, false),
            _ => {
                let cause = "expected lines of `key: value`, with a blank after each colon";
                self.faults.invalid.push(format!("{}: {cause}", root.origin));
                Map::new()
            }
        };
        Layer { rank: self.rank, entries }
    }

    /// Repeats add to a list or map; of other repeats the last wins.
    pub fn words(&mut self, words: impl IntoIterator<Item = Word>) -> Layer {
        let mut map = Map::new();
        for Word { key, text, origin } in words {
            let mut node = Node::from_text(&origin, text.trim());
            match key.shape {
                Shape::List(_) | Shape::Labels => {
                    let mut items = match map.get_mut(key.name).map(|earlier| &mut earlier.value) {
                        Some(Value::List(earlier)) => std::mem::take(earlier),
                        _ => Vec::new(),
                    };
                    items.push(node);
                    map.insert(key.name.to_owned(), Node::new(&origin, Value::List(items)));
                    continue;
                }
                Shape::Tree | Shape::Roles => match self.faults.keep(tree::parse(text.as_bytes(), &origin)) {
                    Some(parsed) => node.value = parsed.value,
                    None => continue,
                },
                _ if text.trim().is_empty() => {
                    self.refuse::<()>(&node, key.name, "the value is empty; is a shell variable unset?");
                    continue;
                }
                _ => {}
            }
            map.entry(key.name.to_owned()).and_modify(|old| old.merge(&node)).or_insert(node);
        }
        Layer { rank: self.rank, entries: self.entries(&map, false) }
    }

    fn entries(&mut self, map: &Map, in_role: bool) -> Map {
        let mut entries = Map::new();
        for (name, node) in map {
            let value = match Key::named(name) {
                None if in_role && name == "match" => self.conditions(node),
                None => {
                    self.faults.invalid.push(format!("{}: {}", node.origin, unknown_key(name, in_role)));
                    None
                }
                Some(_) if matches!(node.value, Value::Null) => None,
                Some(key) if in_role && !key.in_roles => {
                    self.refuse(node, name, "it cannot differ by role; move it to the top level")
                }
                Some(key) if self.rank == Rank::Fetched && !key.may_be_fetched() => self.refuse(
                    node,
                    name,
                    "a fetched document may set no config-* or *-file key, and no certificate-key; set it on the host",
                ),
                Some(key) => match rival(&entries, key) {
                    Some(_) if node.text() == Some("") => None,
                    Some((other, first)) if first.text() != Some("") => {
                        self.refuse(node, name, format!("{other} is another form of this setting; keep one"))
                    }
                    _ => self.value(key, node),
                },
            };
            if let Some(value) = value {
                set(&mut entries, name, &Node::new(&node.origin, value));
            }
        }
        entries
    }

    fn value(&mut self, key: &Key, node: &Node) -> Option<Value> {
        let mut scratch = Draft::default();
        match key.shape {
            Shape::Text | Shape::Choice(_) | Shape::Switch => {
                let Some(text) = scalar(node) else {
                    return self.refuse(node, key.name, "expected one value, not a list or map");
                };
                if text.is_empty() {
                    return Some(Value::Text(text));
                }
                self.checked(key, node, text, &mut scratch).map(Value::Text)
            }
            Shape::List(separators) => {
                let mut items = Vec::new();
                for item in self.pieces(key, node, separators) {
                    let text = self.checked(key, &item, item.text()?.to_owned(), &mut scratch);
                    items.extend(text.map(|text| Node::from_text(&item.origin, text)));
                }
                Some(Value::List(items))
            }
            Shape::Labels => {
                let mut labels = Map::new();
                for item in self.pieces(key, node, &[',', ' ', '\t', '\n']) {
                    if let Some(text) = self.checked(key, &item, item.text()?.to_owned(), &mut scratch) {
                        let (name, value) = text.split_once('=').unwrap_or((&text, ""));
                        labels.insert(name.to_owned(), Node::from_text(&item.origin, value));
                    }
                }
                Some(Value::Map(labels))
            }
            Shape::Tree if key.name == k3s::KEY => self.k3s_config(key, node),
            Shape::Tree => {
                let Some(map) = node.map() else {
                    return self.refuse(node, key.name, "expected a map, such as {maxPods: 64}");
                };
                for (field, node) in map {
                    self.check(node, key.name, kubelet::check_config_field(field));
                }
                Some(self.passed_on(key, node).value)
            }
            Shape::Roles => self.roles(node),
        }
    }

    /// The entries of a list, in whichever form people write it.
    fn pieces(&mut self, key: &Key, node: &Node, separators: &[char]) -> Vec<Node> {
        // An entry of a written list stays whole, so that `- max-pods 64` is refused, not misread.
        let is_written_list = matches!(node.value, Value::List(_)) && node.origin.line.is_some();
        let stays_whole = is_written_list && (key.is_path || !separators.contains(&','));
        let separators = if stays_whole { &[] } else { separators };
        let mut pieces = Vec::new();
        for item in node.items() {
            let field = |name: &str| item.get(name).and_then(scalar).unwrap_or_default();
            match (scalar(item), item.map(), key.name) {
                (Some(text), _, _) => {
                    let texts = text.split(separators).map(str::trim).filter(|text| !text.is_empty());
                    pieces.extend(texts.map(|text| Node::from_text(&item.origin, text)));
                }
                (_, Some(map), "taints")
                    if map.keys().all(|k| ["key", "value", "effect"].contains(&&**k)) =>
                {
                    let equals = if field("value").is_empty() { "" } else { "=" };
                    let text = format!("{}{equals}{}:{}", field("key"), field("value"), field("effect"));
                    pieces.push(Node::from_text(&item.origin, text));
                }
                (_, Some(map), "kubelet-args") if map.contains_key("name") => {
                    pieces
                        .push(Node::from_text(&item.origin, format!("{}={}", field("name"), field("value"))));
                }
                (_, Some(map), "labels" | "kubelet-args") => {
                    for (name, value) in map {
                        let text =
                            scalar(value).or_else(|| self.refuse(value, key.name, "expected one value"));
                        pieces.extend(
                            text.map(|text| Node::from_text(&value.origin, format!("{name}={text}"))),
                        );
                    }
                }
                _ => self
                    .check(item, key.name, Err("expected text or a list of texts; try quotes".into()))
                    .unwrap_or(()),
            }
        }
        if pieces.len() > MAX_ENTRIES {
            let cause = format!("more than the limit of {MAX_ENTRIES} entries");
            return self.refuse(node, key.name, cause).unwrap_or_default();
        }
        pieces
    }

    /// The text, a path made absolute, if the key's reader takes it.
    fn checked(&mut self, key: &Key, node: &Node, mut text: String, scratch: &mut Draft) -> Option<String> {
        if text.contains('\u{fffd}') {
            return self.refuse(node, key.name, "the value is not UTF-8; save it as that");
        }
        if key.is_path && !text.starts_with('/') {
            let Some(base) = self.base.filter(|_| !text.starts_with('~')) else {
                return self.refuse(node, key.name, "the path must start with /");
            };
            text = base.join(&text).components().collect::<std::path::PathBuf>().display().to_string();
        }
        if key.has_placeholders {
            self.check(node, key.name, placeholders::check(&text, key.name == "config-url"))?;
        }
        self.check(node, key.name, (key.read)(scratch, &text))?;
        Some(text)
    }

    fn passed_on(&mut self, key: &Key, node: &Node) -> Node {
        let value = match (&node.value, lone_placeholder(node)) {
            (_, Some(text)) => Value::Text(text),
            (Value::List(items), _) => {
                Value::List(items.iter().map(|item| self.passed_on(key, item)).collect())
            }
            (Value::Map(map), _) => {
                Value::Map(map.iter().map(|(name, item)| (name.clone(), self.passed_on(key, item))).collect())
            }
            (value, _) => {
                self.check(node, key.name, placeholders::check(node.text().unwrap_or_default(), false));
                value.clone()
            }
        };
        Node::new(&node.origin, value)
    }

    fn k3s_config(&mut self, key: &Key, node: &Node) -> Option<Value> {
        let Some(map) = node.map() else {
            return self.refuse(node, key.name, "expected a map, such as {snapshotter: native}");
        };
        let mut config = Map::new();
        for (name, entry) in map.iter().filter(|(_, entry)| !matches!(entry.value, Value::Null)) {
            if self.check(entry, key.name, k3s::check_name(name)).is_none() {
                continue;
            }
            let mut items = Vec::new();
            for item in entry.items() {
                let expected = format!("{name} takes a value or a list of values; try quotes");
                let Some(text) = scalar(item).or_else(|| self.refuse(item, key.name, expected)) else {
                    continue;
                };
                if !k3s::is_secret(name) {
                    self.check(item, key.name, placeholders::check(&text, false));
                }
                items.push(k3s::scalar(name, item, text));
            }
            let is_list = matches!(entry.value, Value::List(_));
            let entry =
                if is_list { Some(Node::new(&entry.origin, Value::List(items))) } else { items.pop() };
            config.extend(entry.map(|entry| (name.clone(), entry)));
        }
        Some(Value::Map(config))
    }

    fn roles(&mut self, node: &Node) -> Option<Value> {
        let Some(map) = node.map() else {
            return self.refuse(node, "roles", "expected a map from each role's name to its settings");
        };
        let mut roles = Map::new();
        for (name, role) in map {
            self.check(role, "roles", values::role_name(&mut Draft::default(), name));
            let entries = match &role.value {
                Value::Null => Some(Map::new()),
                Value::Map(entries) => Some(self.entries(entries, true)),
                _ => self.refuse(role, "roles", "a role is a map of settings, such as {labels: {pool: gpu}}"),
            };
            roles.extend(entries.map(|entries| (name.clone(), Node::new(&role.origin, Value::Map(entries)))));
        }
        Some(Value::Map(roles))
    }

    fn conditions(&mut self, node: &Node) -> Option<Value> {
        let expected = format!("expected a map with any of {}", CONDITIONS.join(", "));
        let Some(map) = node.map().filter(|map| !map.is_empty()) else {
            return self.refuse(node, "match", expected);
        };
        let mut conditions = Map::new();
        for (kind, choices) in map {
            if !CONDITIONS.contains(&kind.as_str()) {
                self.check(
                    choices,
                    "match",
                    Err(format!("unknown key {}; {expected}", keys::quotable(kind))),
                );
                continue;
            }
            let mut texts = Vec::new();
            // A condition left blank is refused as one empty choice.
            let blank = matches!(choices.value, Value::Null);
            for choice in if blank { std::slice::from_ref(choices) } else { choices.items() } {
                let text = scalar(choice).filter(|text| !text.is_empty());
                let text = text.or_else(|| self.refuse(choice, kind, "expected a value or a list of values"));
                for text in text.iter().flat_map(|text| text.split(',')).map(str::trim) {
                    self.check(choice, kind, Condition::parse(kind, text).map(drop));
                    texts.push(Node::from_text(&choice.origin, text));
                }
            }
            conditions.insert(kind.clone(), Node::new(&choices.origin, Value::List(texts)));
        }
        Some(Value::Map(conditions))
    }

    fn check(&mut self, node: &Node, key: &str, outcome: Result<(), String>) -> Option<()> {
        self.faults.keep(outcome.map_err(|cause| node.origin.fault(key, cause)))
    }

    fn refuse<T>(&mut self, node: &Node, key: &str, cause: impl std::fmt::Display) -> Option<T> {
        self.faults.invalid.push(node.origin.fault(key, cause));
        None
    }
}

/// Lays one entry over others: it replaces the other forms of its setting, and merges with its own.
pub fn set(entries: &mut Map, name: &str, node: &Node) {
    if let Some((other, _)) = Key::named(name).and_then(|key| rival(entries, key)) {
        entries.shift_remove(&other.clone());
    }
    entries.entry(name.to_owned()).and_modify(|old| old.merge(node)).or_insert_with(|| node.clone());
}

/// The entry that is another form of the key's setting.
pub fn rival<'a>(entries: &'a Map, key: &Key) -> Option<(&'a String, &'a Node)> {
    let is_rival =
        |name: &str| name != key.name && Key::named(name).is_some_and(|k| k.setting == key.setting);
    entries.iter().find(|(name, _)| is_rival(name))
}

fn scalar(node: &Node) -> Option<String> {
    match &node.value {
        Value::Null => Some(String::new()),
        _ => node.text().map(|text| text.trim().to_owned()).or_else(|| lone_placeholder(node)),
    }
}

/// To YAML, an unquoted `{mac}` is a map with one empty entry.
fn lone_placeholder(node: &Node) -> Option<String> {
    let (name, value) = node.map().filter(|map| map.len() == 1)?.first()?;
    let text = format!("{{{name}}}");
    (matches!(value.value, Value::Null) && placeholders::with_samples(&text) != text).then_some(text)
}

fn unknown_key(name: &str, in_role: bool) -> String {
    let near = keys::nearest(name, in_role.then_some("match")).or_else(|| keys::suggest(name));
    let cure = match (name, near) {
        ("apiVersion" | "kind", _) => "`muster-agent config import` converts kubeadm's files".to_owned(),
        ("write_files", _) => {
            "this looks like user data for cloud-init, not the file that it writes".to_owned()
        }
        _ if k3s::FLAGS.iter().any(|(flag, _)| *flag == name) => {
            "it belongs under k3s-config; `muster-agent config import` converts a whole file".to_owned()
        }
        _ if in_role && CONDITIONS.contains(&name) => "it belongs under match".to_owned(),
        _ if name.starts_with("//") || name.starts_with("/*") => "a comment starts with #".to_owned(),
        _ if name.contains([':', '=']) => "write `key: value`, with a blank after the colon".to_owned(),
        (_, Some(near)) => format!("did you mean {near}?"),
        _ => "`muster-agent config schema` lists the keys".to_owned(),
    };
    format!("unknown key {}; {cure}", keys::quotable(name))
}
