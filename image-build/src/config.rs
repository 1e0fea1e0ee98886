//! The agent's config files, as far as an image is concerned: whether they are valid, and their secrets.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use muster_agent::config::{holds_secret, is_drop_in};
use muster_agent::model::yaml;
use serde_json::Value;

use crate::root::{Root, name_of};

pub const BAKED: &str = "/usr/lib/muster/config.yaml";
const ETC: &str = "/etc/muster/config.yaml";
pub const DROP_INS: &str = "/etc/muster/config.d";
const CREDENTIALS: &str = "/etc/credstore";
/// As the docs name them. The config that points at one may arrive only at boot.
const USUAL_SECRET_FILES: [&str; 5] = ["token", "key", "seed", "certificate-key", "serve.pem"];

pub struct Document {
    pub bytes: Vec<u8>,
    /// Every key that has a value, at any depth but for labels.
    settings: Vec<(String, String)>,
}

impl Document {
    pub fn parse(bytes: Vec<u8>, name: &Path) -> Result<Self> {
        let name = name.display().to_string();
        muster_agent::config::validate(&bytes, &name, false).map_err(|problem| anyhow!("{problem}"))?;
        let tree = yaml::parse::<Option<Value>>(&bytes).map_err(|cause| anyhow!("{name}: {cause}"))?;
        let mut settings = Vec::new();
        flatten("", &tree.unwrap_or_default(), &mut settings);
        Ok(Self { bytes, settings })
    }

    /// The name of a secret that is given by value.
    pub fn secret(&self) -> Option<&str> {
        self.settings.iter().map(|(key, _)| key.as_str()).find(|key| holds_secret(key))
    }

    /// The files that it names as holding secrets, given the document's own place.
    pub fn secret_files(&self, own_path: &Path) -> Vec<PathBuf> {
        let named =
            self.settings.iter().filter(|(key, _)| key.strip_suffix("-file").is_some_and(holds_secret));
        named.map(|(_, file)| own_path.with_file_name("").join(file)).collect()
    }

    pub fn names_a_control_plane(&self) -> bool {
        self.settings.iter().any(|(key, value)| key == "type" && value == "control-plane")
    }
}

fn flatten(key: &str, value: &Value, settings: &mut Vec<(String, String)>) {
    match value {
        Value::String(text) if !text.is_empty() => settings.push((key.to_owned(), text.clone())),
        Value::Number(number) => settings.push((key.to_owned(), number.to_string())),
        Value::Array(items) => items.iter().for_each(|item| flatten(key, item, settings)),
        Value::Object(map) if key != "labels" => {
            map.iter().for_each(|(key, value)| flatten(key, value, settings))
        }
        _ => {}
    }
}

/// The config files that the agent would read in this image, each parsed or with its fault.
pub fn in_image(root: &Root) -> Result<Vec<(PathBuf, Result<Document>)>> {
    let drop_ins = root.list(DROP_INS)?.into_iter().filter(|path| is_drop_in(path));
    let mut documents = Vec::new();
    for path in [BAKED, ETC].map(PathBuf::from).into_iter().chain(drop_ins) {
        if let Some(bytes) = root.read(&path)? {
            let document = Document::parse(bytes, &path);
            documents.push((path, document));
        }
    }
    Ok(documents)
}

/// Describes a secret of the agent's that the image holds. `also` is a config that is yet to be baked.
pub fn secret_in(root: &Root, also: Option<&Document>) -> Result<Option<String>> {
    let mut files = root.list(CREDENTIALS)?;
    files.retain(|path| name_of(path).replace('_', "-").strip_prefix("muster.").is_some_and(holds_secret));
    files.extend(USUAL_SECRET_FILES.map(|name| Path::new(ETC).with_file_name(name)));
    let found = in_image(root)?;
    let valid = found.iter().filter_map(|(path, document)| Some((path.as_path(), document.as_ref().ok()?)));
    for (path, document) in also.map(|document| (Path::new(BAKED), document)).into_iter().chain(valid) {
        if let Some(key) = document.secret() {
            return Ok(Some(format!("{key} in {}", path.display())));
        }
        files.extend(document.secret_files(path));
    }
    for file in files {
        if root.read(&file)?.is_some_and(|content| !content.is_empty()) {
            return Ok(Some(file.display().to_string()));
        }
    }
    Ok(None)
}
