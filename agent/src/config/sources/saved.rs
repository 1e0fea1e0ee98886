//! The flags of earlier joins, kept for later boots.

use std::io;
use std::path::{Path, PathBuf};

use super::{ETC, Sources};
use crate::config::discovery_file::{self, DiscoveryFile};
use crate::config::faults::Faults;
use crate::config::key::Key;
use crate::config::layer::{self, Layer, Rank, Reader};
use crate::config::show::hide_logins_in;
use crate::config::tree::{self, Map, Node, Origin, Value};
use crate::config::{fetch, k3s};
use crate::host::store::DIRECTORY;
use crate::model::yaml;

/// A config document, with one more key: `config`, the path that `--config` gave.
pub const PATH: &str = "/var/lib/muster/flags.json";

#[derive(Default)]
struct Saved {
    config: Option<PathBuf>,
    entries: Map,
}

fn load(sources: &Sources, faults: &mut Faults) -> Option<Saved> {
    let bytes = faults.keep(sources.files.read(Path::new(PATH)))??;
    let known_before = faults.invalid.len();
    let saved = faults.keep(tree::parse(&bytes, &Origin::new(PATH))).map(|mut root| {
        let config = root.map_mut().and_then(|map| map.shift_remove("config"));
        let mut entries = Reader { rank: Rank::Saved, base: None, faults }.tree(&root).entries;
        entries.shift_remove("version");
        Saved { config: config.and_then(|node| node.text().map(PathBuf::from)), entries }
    });
    if faults.invalid.len() > known_before {
        let fix = "it holds the flags of an earlier join; delete it to forget them";
        faults.invalid.push(format!("{PATH}: {fix}"));
    }
    saved
}

pub fn config_path(sources: &Sources) -> Option<PathBuf> {
    load(sources, &mut Faults::default())?.config
}

pub fn read(sources: &Sources, faults: &mut Faults) -> Vec<Layer> {
    let Saved { config, entries } = load(sources, faults).unwrap_or_default();
    let mut layers = Vec::new();
    // A new --config stands in for the saved one.
    if let Some(path) = config.filter(|_| sources.flags.config.is_none()) {
        if sources.files.read(&path) == Ok(None) {
            faults.invalid.push(format!(
                "{PATH}: an earlier join was given --config {}, which is gone; put it back, give another, or \
                 delete {PATH}",
                path.display()
            ));
        }
        layers.extend(sources.file(Rank::Saved, &path, faults));
    }
    layers.push(Layer { rank: Rank::Saved, entries });
    layers
}

/// Adds this run's flags to the saved ones, and returns what to tell the user. `fetched` is the
/// document that `config-url` last gave.
pub fn save(sources: &Sources, fetched: Option<&Layer>) -> io::Result<Vec<String>> {
    let mut faults = Faults::default();
    let layers = sources.read(&mut faults);
    let mut saved = load(sources, &mut faults).unwrap_or_default();
    if let Some(problem) = faults.problem() {
        return Err(io::Error::other(problem.message));
    }
    let before = saved.to_json()?;
    let mut notes = Vec::new();
    let mut given = Map::new();
    for layer in layers.iter().filter(|layer| layer.rank >= Rank::ConfigFlag) {
        let by_path = sources.flags.config.as_ref().filter(|path| !is_fleeting(sources, path));
        let is_followed = layer.rank == Rank::ConfigFlag && by_path.is_some();
        if layer.rank == Rank::ConfigFlag {
            saved.config = by_path.cloned();
            let copied = "The --config file will not last, so its settings were copied.";
            notes.extend((!is_followed).then(|| copied.to_owned()));
        }
        for (name, node) in layer.entries.iter().filter(|(name, _)| *name != "version") {
            let Some(key) = Key::named(name) else { continue };
            if is_followed {
                // Otherwise an older flag would outrank the file at the next boot.
                forget(&mut saved.entries, key, node);
                layer::set(&mut given, name, node);
                continue;
            }
            let copied = copy_of_discovery_file(sources, key, node, &mut notes);
            for (name, node) in
                copied.unwrap_or_else(|| Vec::from_iter(lasting(sources, key, node, &mut notes)))
            {
                layer::set(&mut saved.entries, name, &node);
                layer::set(&mut given, name, &node);
            }
        }
    }
    let at_boot = layers.iter().filter(|layer| (Rank::Etc..Rank::Environment).contains(&layer.rank));
    for stronger in fetched.into_iter().chain(at_boot) {
        notes.extend(given.iter().filter_map(|(name, node)| outranked(name, node, &stronger.entries)));
    }
    let after = saved.to_json()?;
    if after != before {
        // A file that cannot be read back would hold up every later boot.
        tree::parse(after.as_bytes(), &Origin::new(PATH)).map_err(io::Error::other)?;
        sources.host.create_directory(DIRECTORY, 0o700)?;
        sources.host.write(PATH, after, 0o600)?;
        notes.insert(0, format!("Saved the flags in {PATH} for later boots."));
    }
    Ok(notes)
}

fn forget(entries: &mut Map, key: &Key, newer: &Node) {
    match (entries.get_mut(key.name).map(|node| &mut node.value), newer.map()) {
        (Some(Value::Map(old)), Some(newer)) => old.retain(|name, _| !newer.contains_key(name)),
        _ => entries.retain(|name, _| Key::named(name).is_none_or(|old| old.setting != key.setting)),
    }
}

/// Whether the file is likely to be gone after a reboot.
fn is_fleeting(sources: &Sources, path: &Path) -> bool {
    let roots = ["/tmp", "/var/tmp", "/run", "/dev", "/proc"];
    sources.files.is_piped(path) || roots.iter().any(|root| path.starts_with(root))
}

/// What takes the place of one that will not last, or whose URL may hold a secret.
fn copy_of_discovery_file(
    from: &Sources,
    key: &Key,
    node: &Node,
    notes: &mut Vec<String>,
) -> Option<Vec<(&'static str, Node)>> {
    let place = node.text().filter(|_| key.name == discovery_file::KEY)?;
    let is_signed = discovery_file::url(place).is_some() && fetch::shown(place) != place;
    if !is_signed && !is_fleeting(from, Path::new(place)) {
        return None;
    }
    let file = DiscoveryFile::read(&from.files, place).ok().flatten();
    let fate = if file.is_some() {
        "will not last, so its server and CA were copied"
    } else {
        "was not saved, since its URL has a query"
    };
    notes.push(format!("The {} {fate}.", key.name));
    let texts =
        file.into_iter().flat_map(|file| [("server", file.server.to_string()), ("ca", file.ca.to_pem())]);
    Some(texts.map(|(name, text)| (name, Node::from_text(&node.origin, text))).collect())
}

/// The entry in a form that may be kept and still works after a reboot.
fn lasting(from: &Sources, key: &Key, node: &Node, notes: &mut Vec<String>) -> Option<(&'static str, Node)> {
    let path = Path::new(node.text().unwrap_or_default());
    let is_stream = key.names_a_file() && from.files.is_piped(path);
    if key.name == "ca-file" && is_fleeting(from, path) {
        return Some(("ca", Node::from_text(&node.origin, from.files.text(path).ok()??)));
    }
    if key.name == "patches" && is_fleeting(from, path) {
        notes.push(format!(
            "--patches was not saved, since {} will not last. Move it under /etc.",
            path.display()
        ));
        return None;
    }
    if key.is_secret || is_stream {
        let setting = key.setting;
        notes.push(format!(
            "The {setting} was not saved. To rejoin by itself, the node needs a {setting}-file."
        ));
        return None;
    }
    if key.names_a_file() && is_fleeting(from, path) {
        notes.push(format!("The {} {} may be gone after a reboot.", key.name, path.display()));
    }
    let of_roles = node
        .map()
        .into_iter()
        .flatten()
        .filter_map(|(_, role)| role.get("proxy").filter(|_| key.name == "roles"));
    if of_roles.chain((key.name == "proxy").then_some(node)).any(|proxy| hide_logins_in(&mut proxy.clone())) {
        notes.push(format!("--{} was not saved, since it holds a proxy's login. Put it in {ETC}.", key.name));
        return None;
    }
    let mut node = node.clone();
    for config in k3s::maps_in(key, &mut node) {
        let secrets = config.keys().filter(|name| k3s::is_secret(name));
        notes.extend(secrets.map(|name| format!("The {name} in k3s-config was not saved. Put it in {ETC}.")));
        config.retain(|name, _| !k3s::is_secret(name));
    }
    Some((key.name, node))
}

fn outranked(name: &str, node: &Node, stronger: &Map) -> Option<String> {
    let differs = |ours: &Node, theirs: &Node| ours.to_json() != theirs.to_json();
    let winner = match (node.map(), stronger.get(name)) {
        (Some(ours), Some(theirs)) => {
            ours.iter().find_map(|(field, ours)| theirs.get(field).filter(|theirs| differs(ours, theirs)))
        }
        (None, Some(theirs)) => Some(theirs).filter(|theirs| differs(node, theirs)),
        (_, None) => layer::other_form(stronger, Key::named(name)?).map(|(_, theirs)| theirs),
    };
    Some(format!("At later boots, {} outranks the saved --{name}.", winner?.origin))
}

impl Saved {
    fn to_json(&self) -> io::Result<String> {
        let node = |value| Node::new(&Origin::new(PATH), value);
        let mut map = Map::from([("version".to_owned(), node(Value::Bare("1".to_owned())))]);
        if let Some(path) = &self.config {
            let path = path.to_str().ok_or_else(|| io::Error::other("the path of --config is not UTF-8"))?;
            map.insert("config".to_owned(), node(Value::Text(path.to_owned())));
        }
        map.extend(self.entries.clone());
        Ok(yaml::escape(&serde_json::to_string_pretty(&node(Value::Map(map)))?) + "\n")
    }
}
