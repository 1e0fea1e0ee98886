//! A config made from what the user already has.

mod join_configuration;
mod join_line;
mod k3s;
mod talos;

use super::check_names;
use super::faults::Faults;
use super::key::Key;
use super::layer::{Layer, Rank, Reader, Word};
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

/// `None` for the phase of kubeadm whose skipping means `ignore-checks: all`.
pub(crate) fn phase_note(phase: &str) -> Option<String> {
    (phase != "preflight")
        .then(|| format!("Skipping the phase {} has no effect.", super::kubelet::quoted(phase)))
}

impl Found {
    fn add(&mut self, key: &str, text: impl Into<String>, origin: &Origin) {
        self.words.extend(Word::new(key, text, origin));
    }

    /// Of kubeadm's phases, only its checks have a counterpart.
    fn skip_phase(&mut self, phase: &str, origin: &Origin) {
        match phase_note(phase) {
            Some(note) => self.notes.push(note),
            None => self.add("ignore-checks", "all", origin),
        }
    }

    /// Of values that will not do what they seem to.
    fn note_limits(&mut self) {
        let given = |key: &'static str| {
            self.words.iter().filter(move |word| word.key.name == key).map(|word| &word.text)
        };
        let checks = check_names::without_effect(given("ignore-checks").flat_map(|list| list.split(',')));
        let is_address = |text: &str| super::values::address(text.trim()).is_ok();
        let of_one_machine = [
            (
                given("node-name").any(|name| !name.contains('{')),
                "node-name fits one machine only; remove it to use the hostname.",
            ),
            (
                given("node-ip").any(|text| text.split(',').any(is_address)),
                "node-ip fits one machine only; a subnet or an interface fits many.",
            ),
            (given("apiserver-address").next().is_some(), "apiserver-address fits one machine only."),
            (
                given("kubelet-args").any(|text| text.starts_with("provider-id=") && !text.contains('{')),
                "The kubelet's provider-id fits one machine only; a placeholder such as {instance-id} fits many.",
            ),
        ];
        let of_one_machine = of_one_machine.into_iter().filter(|(applies, _)| *applies);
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
        self.faults.invalid.extend(super::k3s::findings(&layer.entries).map(|finding| finding.message));
        super::fit::check_document(&layer.entries, &mut self.faults);
        self.faults.problem().map_or(Ok(Imported { entries: layer.entries, notes: self.notes }), Err)
    }
}

fn is_join_configuration(document: &&Node) -> bool {
    document.get("kind").and_then(Node::text) == Some("JoinConfiguration")
}

/// The settings in a file that is given as it would be to `kubeadm join`. `None` if it is no such file.
pub(super) fn join_layer(bytes: &[u8], origin: &Origin, reader: &mut Reader<'_>) -> Option<Layer> {
    let documents = tree::parse_all(bytes, origin).ok()?;
    let root = documents.iter().find(is_join_configuration)?;
    let found = join_configuration::read(root, documents.len() - 1);
    if let Some(node) = root.get("dryRun").filter(|node| node.text().and_then(tree::boolean) == Some(true)) {
        reader.faults.refuse(node, "dryRun", "remove it, and run `muster-agent plan` or `join --dry-run`");
    }
    reader.faults.invalid.extend(found.faults.invalid);
    reader.faults.warnings.extend(found.notes);
    Some(reader.words(found.words))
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
    let found = if let Some(root) = parsed.iter().find(is_join_configuration) {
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
