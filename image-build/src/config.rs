//! The agent's config files, as far as an image is concerned: whether they are valid, and their secrets.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use muster_agent::config::{self, ETC, holds_secret, is_drop_in};
pub use muster_agent::config::{BAKED, DROP_INS};
use muster_agent::kube::Kubeconfig;

use crate::root::{Root, name_of};

const CREDENTIALS: &str = "/etc/credstore";
/// As the docs name them. The config that points at one may arrive only at boot.
const USUAL_SECRET_FILES: [&str; 5] = ["token", "key", "seed", "certificate-key", "serve.pem"];

pub struct Document {
    pub bytes: Vec<u8>,
    read: config::Document,
}

impl Document {
    pub fn parse(bytes: Vec<u8>, name: &Path) -> Result<Self> {
        // Relative paths are kept so, since the document's place in the image is not its place here.
        let read = config::Document::read(&bytes, &name.display().to_string(), Some(Path::new("")));
        Ok(Self { read: read.map_err(|problem| anyhow!("{problem}"))?, bytes })
    }

    /// The name of a secret that is given by value.
    pub fn secret(&self) -> Option<&str> {
        self.read.values().map(|(key, _)| key).find(|key| holds_secret(key))
    }

    /// The files that it names as holding secrets, given the document's own place.
    pub fn secret_files(&self, own_path: &Path) -> Vec<PathBuf> {
        self.files(own_path, |key| key.strip_suffix("-file").is_some_and(holds_secret))
    }

    fn files(&self, own_path: &Path, is_wanted: fn(&str) -> bool) -> Vec<PathBuf> {
        let named = self.read.values().filter(|(key, _)| is_wanted(key));
        named.map(|(_, file)| own_path.with_file_name("").join(file)).collect()
    }

    pub fn names_a_control_plane(&self) -> bool {
        self.read.names_a_control_plane()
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
        for file in document.files(path, |key| key == "discovery-file") {
            let user =
                root.read(&file)?.and_then(|bytes| Kubeconfig::parse(&bytes, &file.with_file_name("")).ok());
            files.extend(
                user.is_some_and(|user| {
                    user.token.is_some() || user.key.is_some() || user.token_file.is_some()
                })
                .then_some(file),
            );
        }
    }
    for file in files {
        if root.read(&file)?.is_some_and(|content| !content.is_empty()) {
            return Ok(Some(file.display().to_string()));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_that_the_agent_takes_makes_a_control_plane() {
        let names_one =
            |text: &str| Document::parse(text.into(), Path::new("a")).unwrap().names_a_control_plane();
        for text in
            ["type: control-plane", "type: controlplane", "type: Server", "roles: {cp: {type: server}}"]
        {
            assert!(names_one(text), "{text}");
        }
        assert!(!names_one("kubelet-config: {type: control-plane}"));
    }
}
