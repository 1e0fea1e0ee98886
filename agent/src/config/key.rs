//! What the definition of a key says. The definitions themselves are in `keys`.

use std::path::Path;

use super::keys::ROWS;
use super::tree::Node;
use super::values::Draft;
use crate::model::{Distribution, Settings};

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Text,
    /// Text that is one of these words.
    Choice(&'static [&'static str]),
    Switch,
    /// One text or a list. A text is split at these characters.
    List(&'static [char]),
    /// A map of texts, or `key=value` texts.
    Labels,
    /// A map that is passed on.
    Tree,
    Roles,
}

/// Takes one text, list entry or `key=value` pair into the draft; a tree comes as JSON, and a file
/// as its text. No error quotes a secret.
pub type Reader = fn(&mut Draft, &str) -> Result<(), String>;

pub type IsNeeded = fn(&Settings) -> bool;

/// What it means that the file of a `*-file` key is absent or empty.
#[derive(Clone, Copy)]
pub enum IfAbsent {
    Refuse,
    /// The settings are incomplete, if the node needs the file.
    WaitIf(IsNeeded),
    /// Whatever uses the value decides.
    Note(fn(&mut Draft, &Path)),
}

/// The distributions and nodes that a key is for.
pub struct Scope {
    pub name: &'static str,
    pub distributions: &'static [Distribution],
    /// What to do about the key on any other.
    pub fix: &'static str,
}

#[derive(Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub read: Reader,
    /// One line, for `--help` and the schema.
    pub help: &'static str,
    /// Keys that are forms of one setting share this, and replace each other.
    pub setting: &'static str,
    /// Other names of the flag, from kubeadm and k3s.
    pub aliases: &'static [&'static str],
    pub in_roles: bool,
    pub has_placeholders: bool,
    pub is_secret: bool,
    pub is_path: bool,
    /// The flag's letter, as k3s has it.
    pub(super) short: Option<char>,
    /// Whether the short help lists the flag.
    pub(super) is_common: bool,
    pub(super) is_host_only: bool,
    /// Set where the value names a file that the agent reads.
    pub(super) if_absent: Option<IfAbsent>,
    pub(super) scope: Option<&'static Scope>,
    /// Gives the text of a list entry that is written as an object, as Kubernetes has it.
    pub(super) object: Option<fn(&Node) -> Option<String>>,
    /// Whether a map stands for a list of `name=value`.
    pub(super) takes_map: bool,
    /// Whether a list stands for its entries with commas between.
    pub(super) takes_list: bool,
    /// The first version of the agent that knows it.
    pub(super) since: &'static str,
}

/// A key, and what docs/config.md says of it in Markdown.
pub struct Row {
    pub key: Key,
    pub section: Section,
    pub value: &'static str,
    pub default: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Section {
    Cluster,
    More,
    /// These may differ by role.
    Node,
    /// For these distributions or nodes alone.
    Only(&'static str),
}

pub const fn key(name: &'static str, (shape, read): (Shape, Reader), help: &'static str) -> Key {
    Key {
        name,
        shape,
        read,
        help,
        setting: name,
        aliases: &[],
        in_roles: false,
        has_placeholders: false,
        is_secret: false,
        is_path: false,
        short: None,
        is_common: false,
        is_host_only: false,
        if_absent: None,
        scope: None,
        object: None,
        takes_map: matches!(shape, Shape::Labels),
        takes_list: false,
        since: "0.1.0",
    }
}

/// Defines `const fn` methods that each set some fields.
macro_rules! setters {
    ($($method:ident($($argument:ident: $kind:ty),*) { $($field:ident $(: $value:expr)?),+ })*) => {
        $(pub(super) const fn $method(self, $($argument: $kind),*) -> Self {
            Self { $($field $(: $value)?,)+ ..self }
        })*
    };
}

impl Row {
    setters! { default(default: &'static str) { default } }
}

impl Key {
    setters! {
        alias(aliases: &'static [&'static str]) { aliases }
        common() { is_common: true }
        file_of(setting: &'static str, if_absent: IfAbsent) { setting, if_absent: Some(if_absent), is_path: true }
        filled() { has_placeholders: true }
        form_of(setting: &'static str) { setting }
        host_only() { is_host_only: true }
        or_list() { takes_list: true }
        or_map() { takes_map: true }
        or_object(text: fn(&Node) -> Option<String>) { object: Some(text) }
        path() { is_path: true }
        per_role() { in_roles: true }
        secret() { is_secret: true }
        since(since: &'static str) { since }
        short(letter: char) { short: Some(letter) }
    }

    pub(super) const fn doc(self, section: Section, value: &'static str) -> Row {
        // The table is a constant, so this fails the build.
        assert!(
            matches!(self.name.as_bytes(), [.., b'-', b'f', b'i', b'l', b'e']) == self.if_absent.is_some(),
            "a key that ends in -file needs `file_of`",
        );
        let key = Self { in_roles: self.in_roles || matches!(section, Section::Node), ..self };
        Row { key, section, value, default: "" }
    }

    /// Like `doc`, where the help says it all.
    pub(super) const fn under(self, section: Section) -> Row {
        self.doc(section, self.help)
    }

    /// Like `doc`, for a key that other distributions refuse.
    pub(super) const fn doc_for(self, scope: &'static Scope, value: &'static str) -> Row {
        Self { scope: Some(scope), ..self }.doc(Section::Only(scope.name), value)
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        ROWS.iter().map(|row| &row.key)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|key| key.name == name)
    }

    /// Whether the agent reads the file that this names.
    pub fn names_a_file(&self) -> bool {
        self.if_absent.is_some()
    }

    /// A server chooses neither which server is trusted nor which of the host's files are read.
    pub fn may_be_fetched(&self) -> bool {
        !self.name.starts_with("config-") && !self.names_a_file() && !self.is_host_only
    }

    pub(super) fn is_url(&self) -> bool {
        self.name.ends_with("-url")
    }
}

/// Refuses a secret that was indented into a map that is passed on, where it would be shown and saved.
pub fn check_not_a_secret(name: &str) -> Result<(), String> {
    match Key::named(name) {
        Some(key) if key.is_secret => Err(format!("{name} is Muster's own; move it to the top level")),
        _ => Ok(()),
    }
}

/// Whether the value of this key, ours or one that is passed through to k3s, is a secret.
pub fn holds_secret(name: &str) -> bool {
    Key::named(name).map_or_else(|| super::k3s::is_secret(name), |key| key.is_secret)
}

/// The known name that `name` is most likely a slip for.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |text: &str| text.to_lowercase().replace(['-', '_'], "").chars().take(64).collect::<String>();
    let name = bare(name);
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&name, &bare(known)), known));
    scored.filter(|(score, _)| *score > 0.87).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, known)| known)
}

/// The key that an unknown name most likely means.
pub fn suggest(name: &str) -> Option<&'static str> {
    let names = |key: &'static Key| key.aliases.iter().copied().chain([key.name]);
    let near = nearest(name, Key::all().flat_map(names))?;
    Key::all().find(|key| names(key).any(|name| name == near)).map(|key| key.name)
}

/// The start of an unknown name. What follows an odd character may be a value, and so a secret.
pub fn quotable(name: &str) -> String {
    let start: String =
        name.chars().take_while(|c| c.is_alphanumeric() || "-_".contains(*c)).take(32).collect();
    if start.len() == name.len() { start } else { start + "..." }
}

/// What is said of a key that a small map does not have.
pub fn unknown_among(key: &str, known: &[&str]) -> String {
    let hint = match nearest(key, known.iter().copied()) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("the keys are {}", known.join(", ")),
    };
    format!("unknown key {}; {hint}", quotable(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "needs `file_of`")]
    fn a_file_key_that_reads_no_file_makes_no_row() {
        key("new-file", (Shape::Text, |_, _| Ok(())), "").path().doc(Section::Cluster, "");
    }
}
