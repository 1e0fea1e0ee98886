//! A config made from what the user already has.

mod join_configuration;
mod join_line;
mod k3s;
mod talos;

use super::check_names;
use super::faults::Faults;
use super::key::{Key, quotable};
use super::layer::{Rank, Reader, Word};
use super::show::outline;
use super::sources::ETC;
use super::tree::{self, Map, Node, Origin, Value};
use crate::model::yaml;
use crate::model::{CaBundle, Endpoint, Problem, Reason, Secret};

pub enum Source {
    Config(Imported),
    /// It gives a config only once a token has been made with it.
    Kubeconfig,
}

pub struct Imported {
    entries: Map,
    /// What was left out or must be known, a line each.
    pub notes: Vec<String>,
}

/// What a source says, before it is checked.
#[derive(Default)]
struct Found {
    words: Vec<Word>,
    /// Not among the words, so that each value keeps its line and spelling.
    k3s_config: Map,
    notes: Vec<String>,
    faults: Faults,
}

impl Found {
    fn add(&mut self, key: &str, text: impl Into<String>, origin: &Origin) {
        self.words.extend(Word::new(key, text, origin));
    }

    /// Of values that will not do what they seem to.
    fn note_limits(&mut self) {
        let given = |key: &'static str| {
            self.words.iter().filter(move |word| word.key.name == key).map(|word| &word.text)
        };
        let checks = given("ignore-checks")
            .flat_map(|list| list.split(','))
            .filter(|name| check_names::has_no_effect(name));
        let checks: Vec<_> = checks
            .map(|name| format!("Ignoring {} has no effect, as Muster makes no such check.", quotable(name)))
            .collect();
        let of_one_machine = [
            ("node-name", "node-name fits one machine only; remove it to use the hostname."),
            ("node-ip", "node-ip fits one machine only; a subnet or an interface fits many."),
        ];
        let of_one_machine = of_one_machine.into_iter().filter(|(key, _)| given(key).next().is_some());
        let notes: Vec<_> = of_one_machine.map(|(_, note)| note.to_owned()).chain(checks).collect();
        self.notes.extend(notes);
    }

    fn check(mut self) -> Result<Imported, Problem> {
        self.note_limits();
        let base = std::env::current_dir().ok();
        let mut reader = Reader { rank: Rank::Flags, base: base.as_deref(), faults: &mut self.faults };
        let mut layer = reader.words(self.words);
        if let Some(origin) = self.k3s_config.first().map(|(_, first)| first.origin.clone()) {
            let entry = (super::k3s::KEY.to_owned(), Node::new(&origin, Value::Map(self.k3s_config)));
            layer.entries.extend(reader.tree(&Node::new(&origin, Value::Map([entry].into()))).entries);
        }
        super::fit::check_document(&layer.entries, &mut self.faults);
        self.faults.problem().map_or(Ok(Imported { entries: layer.entries, notes: self.notes }), Err)
    }
}

/// Tells by its content what the source is. `name` is for messages.
pub fn import(bytes: &[u8], name: &str) -> Result<Source, Problem> {
    const KINDS: &str = "give a `kubeadm join` line, a JoinConfiguration, an administrator's kubeconfig, \
                         Talos's worker.yaml, or the config.yaml of k3s or RKE2";
    let refuse = |message: String| Problem::new(Reason::InvalidConfig, message, KINDS);
    let origin = Origin::new(name);
    let text = yaml::decode(bytes).map_err(|cause| refuse(format!("{name}: {cause}")))?;
    let documents = tree::parse_all(bytes, &origin);
    let parsed = documents.as_deref().unwrap_or_default();
    let is_kind = |node: &&Node| node.get("kind").and_then(Node::text) == Some("JoinConfiguration");
    let found = if let Some(root) = parsed.iter().find(is_kind) {
        join_configuration::read(root, parsed.len() - 1)
    } else if let Some(found) = talos::read(parsed, &origin) {
        found?
    } else if parsed.iter().any(|node| node.get("clusters").is_some()) {
        return Ok(Source::Kubeconfig);
    } else if let [root] = parsed
        && let Some(found) = k3s::read(root)
    {
        found
    } else if let Some(found) = join_line::read(&text, &origin).filter(|_| !text.contains("kind: JoinConf")) {
        found
    } else {
        let cause = match documents.err() {
            _ if text
                .split_once("<<")
                .is_some_and(|(start, rest)| start.contains("cat") && rest.contains("kind: JoinConf")) =>
            {
                format!(
                    "{name}: this is a script with a JoinConfiguration in a here-document; import the file that it writes"
                )
            }
            cause => cause.unwrap_or_else(|| format!("{name}: nothing here can be imported")),
        };
        return Err(refuse(cause));
    };
    found.check().map(Source::Config)
}

impl Imported {
    pub fn of_cluster(server: &Endpoint, ca: &CaBundle, token: &Secret) -> Result<Self, Problem> {
        let (mut found, origin) = (Found::default(), Origin::new("the kubeconfig"));
        found.add("server", server.to_string(), &origin);
        ca.pins().iter().for_each(|pin| found.add("ca-cert-hash", pin.to_string(), &origin));
        found.add("token", token.expose(), &origin);
        found.check()
    }

    /// The config document, secrets included.
    pub fn to_yaml(&self) -> String {
        let mut lines = Vec::new();
        for (key, node) in Key::all().filter_map(|key| Some((key, self.entries.get(key.name)?))) {
            let node = match (key.name, node.items()) {
                ("server" | "ca-cert-hash", [only]) => only,
                _ => node,
            };
            outline(&format!("{}:", key.name), node, "", &mut lines);
        }
        lines.iter().fold("version: 1\n".to_owned(), |yaml, (line, _)| yaml + line + "\n")
    }

    /// User data that has cloud-init write the document, for root alone to read.
    pub fn to_cloud_config(&self) -> String {
        let head = format!(
            "#cloud-config\nwrite_files:\n  - path: {ETC}\n    permissions: \"0600\"\n    content: |\n"
        );
        self.to_yaml().lines().fold(head, |data, line| data + "      " + line + "\n")
    }
}
