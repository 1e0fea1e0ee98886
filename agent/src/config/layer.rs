//! What one source says: checked key by key, and brought to one form so that sources can merge.

use std::path::{Path, PathBuf};

use super::faults::Faults;
use super::key::{self, Key, Shape};
use super::keys::WORD_BREAKS;
use super::roles::{CONDITIONS, Condition};
use super::tree::{self, Map, Node, Origin, Value};
use super::values::{self, Draft, Result};
use super::{discovery_file, k3s, kubelet, placeholders};

const MAX_ENTRIES: usize = 1000;
const HOST_ONLY: &str = "a fetched document may set no config-* or *-file key, and no certificate-key, patches, state-disk or tpm-device; set it on the host";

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
#[derive(Clone)]
pub struct Word {
    pub key: &'static Key,
    pub text: String,
    pub origin: Origin,
}

impl Word {
    pub fn new(key: &str, text: impl Into<String>, origin: &Origin) -> Option<Self> {
        Some(Self { key: Key::named(key)?, text: text.into(), origin: origin.clone() })
    }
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
        if !matches!(root.value, Value::Null | Value::Map(_)) {
            let cause = "expected lines of `key: value`, with a blank after each colon";
            self.faults.invalid.push(format!("{}: {cause}", root.origin));
        }
        Layer { rank: self.rank, entries: self.entries(root.map().unwrap_or(&Map::new()), false) }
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
                    self.faults.refuse(&node, key.name, "the value is empty; is a shell variable unset?");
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
                    continue;
                }
                Some(_) if matches!(node.value, Value::Null) => continue,
                Some(key) if in_role && !key.in_roles => {
                    Err("it cannot differ by role; move it to the top level".into())
                }
                Some(key) if self.rank == Rank::Fetched && !key.may_be_fetched() => Err(HOST_ONLY.into()),
                Some(key) => match other_form(&entries, key) {
                    Some(_) if node.text() == Some("") => continue,
                    Some((other, first)) if first.text() != Some("") => {
                        Err(format!("{other} is another form of this setting; keep one"))
                    }
                    _ => self.value(key, node),
                },
            };
            if let Some(value) = self.faults.check(node, name, value) {
                set(&mut entries, name, &Node::new(&node.origin, value));
            }
        }
        entries
    }

    /// The error is about the value as a whole. One about a part is noted, and that part left out.
    fn value(&mut self, key: &Key, node: &Node) -> Result<Value> {
        Ok(match key.shape {
            Shape::Text | Shape::Choice(_) | Shape::Switch => {
                let listed =
                    || node.items().iter().map(scalar).collect::<Option<Vec<_>>>().filter(|_| key.takes_list);
                let text = scalar(node)
                    .or_else(|| Some(listed()?.join(",")))
                    .ok_or("expected one value, not a list or map")?;
                let scratch = &mut Draft::default();
                Value::Text(if text.is_empty() { text } else { self.checked(key, text, scratch)? })
            }
            Shape::List(separators) => {
                let items = self.list(key, node, separators)?.into_iter();
                Value::List(items.map(|(item, text)| Node::from_text(&item.origin, text)).collect())
            }
            Shape::Labels => {
                let label = |(item, text): (&Node, String)| {
                    let (name, value) = text.split_once('=').unwrap_or((&text, ""));
                    (name.to_owned(), Node::from_text(&item.origin, value))
                };
                Value::Map(self.list(key, node, WORD_BREAKS)?.into_iter().map(label).collect())
            }
            Shape::Tree if key.name == k3s::KEY => self.k3s_config(node)?,
            // Empty text withdraws it.
            Shape::Tree if key.name != "kubelet-config" && node.text() == Some("") => node.value.clone(),
            Shape::Tree if key.name != "kubelet-config" => {
                (key.read)(&mut Draft::default(), &node.to_json().to_string()).map(|()| node.value.clone())?
            }
            Shape::Tree => {
                for (field, node) in node.map().ok_or("expected a map, such as {maxPods: 64}")? {
                    self.faults.check(node, key.name, kubelet::check_config_field(field));
                }
                self.passed_on(key, node).value
            }
            Shape::Roles => self.roles(node)?,
        })
    }

    /// The valid entries of a list, in whichever form people write it, each with its place.
    fn list<'n>(&mut self, key: &Key, node: &'n Node, breaks: &[char]) -> Result<Vec<(&'n Node, String)>> {
        // An entry of a written list stays whole, so that `- max-pods 64` is refused, not misread.
        let is_written_list = matches!(node.value, Value::List(_)) && node.origin.line.is_some();
        let stays_whole = is_written_list && (key.is_path || !breaks.contains(&','));
        let breaks = if stays_whole { &[] } else { breaks };
        let mut pieces = Vec::new();
        for item in node.items() {
            if let Some(text) = scalar(item) {
                let texts = text.split(breaks).map(str::trim).filter(|text| !text.is_empty());
                pieces.extend(texts.map(|text| (item, text.to_owned())));
            } else if let Some(text) = key.object.and_then(|text_of| text_of(item)) {
                pieces.push((item, text));
            } else if let Some(map) = item.map().filter(|_| key.takes_map) {
                for (name, value) in map {
                    let text = self.faults.check(value, key.name, scalar(value).ok_or("expected one value"));
                    pieces.extend(text.map(|text| (value, format!("{name}={text}"))));
                }
            } else {
                self.faults.refuse(item, key.name, "expected text or a list of texts; try quotes");
            }
        }
        if pieces.len() > MAX_ENTRIES {
            return Err(format!("more than the limit of {MAX_ENTRIES} entries"));
        }
        // Shared, since an entry may clash with an earlier one.
        let mut scratch = Draft::default();
        let valid = pieces.into_iter().filter_map(|(item, text)| {
            let text = self.checked(key, text, &mut scratch);
            Some((item, self.faults.check(item, key.name, text)?))
        });
        Ok(valid.collect())
    }

    /// The text, a path made absolute, if the key's reader takes it. A file is read only if it is in force.
    fn checked(&self, key: &Key, mut text: String, scratch: &mut Draft) -> Result<String> {
        if text.contains('\u{fffd}') {
            return Err("the value is not UTF-8; save it as that".into());
        }
        if let Some(url) = discovery_file::url(&text).filter(|_| key.name == discovery_file::KEY) {
            return url.map(|_| text);
        }
        if key.is_path && !text.starts_with('/') {
            let base = self.base.filter(|_| !text.starts_with('~')).ok_or("the path must start with /")?;
            text = base.join(&text).components().collect::<PathBuf>().display().to_string();
        }
        if key.has_placeholders {
            placeholders::check(&text, key.is_url())?;
        }
        if key.names_a_file() { Ok(text) } else { (key.read)(scratch, &text).map(|()| text) }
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
                self.faults.check(node, key.name, placeholders::check(node.text().unwrap_or(""), false));
                value.clone()
            }
        };
        Node::new(&node.origin, value)
    }

    fn k3s_config(&mut self, node: &Node) -> Result<Value> {
        let map = node.map().ok_or("expected a map, such as {snapshotter: native}")?;
        let mut config = Map::new();
        for (name, entry) in map.iter().filter(|(_, entry)| !matches!(entry.value, Value::Null)) {
            let Some(()) = self.faults.check(entry, k3s::KEY, k3s::check_name(name)) else { continue };
            let checked = |item| self.faults.check(item, k3s::KEY, k3s::value(name, item));
            let mut items = entry.items().iter().filter_map(checked);
            let entry = match entry.value {
                Value::List(_) => Some(Node::new(&entry.origin, Value::List(items.collect()))),
                _ => items.next(),
            };
            config.extend(entry.map(|entry| (name.clone(), entry)));
        }
        Ok(Value::Map(config))
    }

    fn roles(&mut self, node: &Node) -> Result<Value> {
        let mut roles = Map::new();
        for (name, role) in node.map().ok_or("expected a map from each role's name to its settings")? {
            self.faults.check(role, "roles", values::role_name(name));
            if matches!(role.value, Value::Null | Value::Map(_)) {
                let entries = self.entries(role.map().unwrap_or(&Map::new()), true);
                roles.insert(name.clone(), Node::new(&role.origin, Value::Map(entries)));
            } else {
                let cause = "a role is a map of settings, such as {labels: {pool: gpu}}";
                self.faults.refuse(role, "roles", cause);
            }
        }
        Ok(Value::Map(roles))
    }

    fn conditions(&mut self, node: &Node) -> Result<Value> {
        let expected = format!("expected a map with any of {}", CONDITIONS.join(", "));
        let mut conditions = Map::new();
        for (kind, choices) in node.map().filter(|map| !map.is_empty()).ok_or(&expected)? {
            if !CONDITIONS.contains(&kind.as_str()) {
                let cause = format!("unknown key {}; {expected}", key::quotable(kind));
                self.faults.refuse(choices, "match", cause);
                continue;
            }
            let mut texts = Vec::new();
            // A condition left blank is refused as one empty choice.
            let blank = matches!(choices.value, Value::Null);
            for choice in if blank { std::slice::from_ref(choices) } else { choices.items() } {
                let text = scalar(choice).filter(|text| !text.is_empty());
                let text =
                    self.faults.check(choice, kind, text.ok_or("expected a value or a list of values"));
                for text in text.iter().flat_map(|text| text.split(',')).map(str::trim) {
                    self.faults.check(choice, kind, Condition::parse(kind, text));
                    texts.push(Node::from_text(&choice.origin, text));
                }
            }
            conditions.insert(kind.clone(), Node::new(&choices.origin, Value::List(texts)));
        }
        Ok(Value::Map(conditions))
    }
}

/// Lays one entry over others: it replaces the other forms of its setting, and merges with its own.
pub fn set(entries: &mut Map, name: &str, node: &Node) {
    if let Some((other, _)) = Key::named(name).and_then(|key| other_form(entries, key)) {
        entries.shift_remove(&other.clone());
    }
    entries.entry(name.to_owned()).and_modify(|old| old.merge(node)).or_insert_with(|| node.clone());
}

/// The entry that is another form of the key's setting.
pub fn other_form<'a>(entries: &'a Map, key: &Key) -> Option<(&'a String, &'a Node)> {
    let is_other_form =
        |name: &str| name != key.name && Key::named(name).is_some_and(|k| k.setting == key.setting);
    entries.iter().find(|(name, _)| is_other_form(name))
}

/// One value as text, where a blank is empty text.
pub fn scalar(node: &Node) -> Option<String> {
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
    let near = key::nearest(name, in_role.then_some("match")).or_else(|| key::suggest(name));
    let guess = near.map(|near| format!("did you mean {near}?"));
    let fix = match name {
        "apiVersion" | "kind" => {
            "`muster-agent config import` converts kubeadm's files, and --config takes a JoinConfiguration"
        }
        "write_files" => "this looks like user data for cloud-init, not the file that it writes",
        _ if k3s::is_flag(name) => {
            "it belongs under k3s-config; `muster-agent config import` converts a whole file"
        }
        _ if in_role && CONDITIONS.contains(&name) => "it belongs under match",
        _ if name.starts_with("//") || name.starts_with("/*") => "a comment starts with #",
        _ if name.contains([':', '=']) => "write `key: value`, with a blank after the colon",
        _ => guess.as_deref().unwrap_or("`muster-agent config schema` lists the keys"),
    };
    format!("unknown key {}; {fix}", key::quotable(name))
}
