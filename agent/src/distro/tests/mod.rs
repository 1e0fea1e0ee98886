//! Each folder of `agent/tests/rendered` has the `inputs.yaml` of a case, and below `files` all that they
//! render. With `UPDATE_RENDERED=1` the test writes those anew.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{NodeSpec, backend};
use crate::model::{Distribution, Endpoint, FileChange, Inputs, NodeType, yaml};
use crate::testing::TestHost;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Case {
    distribution: Distribution,
    #[serde(default)]
    node_type: NodeType,
    server: Option<Endpoint>,
    inputs: Inputs,
    /// Set where the files are on the host already: what they were rendered from. `before` has them.
    applied: Option<Inputs>,
}

impl Case {
    fn render(&self, inputs: &Inputs, server: Option<Endpoint>) -> NodeSpec {
        let environment = crate::model::Environment { server, ..inputs.environment.clone() };
        let settings = crate::config::place(inputs.to_settings(), environment.address.as_ref());
        backend(self.distribution, self.node_type).render(&settings, &environment)
    }
}

fn files_below(folder: &Path, prefix: &Path) -> BTreeMap<PathBuf, String> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let files = |entry: fs::DirEntry| match fs::read_to_string(entry.path()) {
        Ok(text) => [(prefix.join(entry.file_name()), text)].into(),
        Err(_) => files_below(&entry.path(), &prefix.join(entry.file_name())),
    };
    entries.flat_map(files).collect()
}

#[test]
fn every_case_renders_its_expected_files() {
    let cases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rendered")).unwrap();
    let folders: Vec<_> = cases.map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let case: Case = yaml::parse(&fs::read(folder.join("inputs.yaml")).unwrap()).unwrap();
        let (test, root) = (TestHost::new(), Path::new("/"));
        files_below(&folder.join("before"), root).iter().for_each(|(path, text)| test.put(path, text));
        let spec = case.render(&case.inputs, case.server.clone());
        let changes = match &case.applied {
            Some(applied) => spec.update(&test.host, &case.render(applied, None), super::Baseline::Recorded),
            None => spec.install(&test.host, &NodeSpec::default()),
        };
        test.host.apply(&changes.unwrap()).unwrap();
        let rendered = files_below(&test.host.path(root), root);
        if std::env::var_os("UPDATE_RENDERED").is_some() {
            let _ = fs::remove_dir_all(folder.join("files"));
            let writes: Vec<_> =
                rendered.iter().map(|(path, text)| FileChange::write(path, text, 0o644)).collect();
            crate::host::Host::at(folder.join("files")).apply(&writes).unwrap();
        }
        assert_eq!(rendered, files_below(&folder.join("files"), root), "{}", folder.display());
    }
}

#[test]
fn text_stays_text_for_the_kubelets_yaml_1_1_reader() {
    for text in ["on", "no", "y", "0644", "1e3", "1_000", "~", "2"] {
        assert_ne!(super::to_yaml(&serde_json::json!({ "a": text })).unwrap(), format!("a: {text}\n"));
    }
}

#[test]
fn a_removed_secret_goes_though_only_its_hash_was_recorded() {
    let spec = |secret: Option<String>| {
        let k3s_config = secret.into_iter().map(|secret| ("vpn-auth".to_owned(), secret.into())).collect();
        let settings = crate::model::Settings { k3s_config, ..Default::default() };
        backend(Distribution::K3s, NodeType::Worker).render(&settings, &Default::default())
    };
    let (test, blank) = (TestHost::new(), spec(None));
    test.host.apply(&spec(Some("hunter2".into())).install(&test.host, &blank).unwrap()).unwrap();
    let applied = spec(Some("ab".repeat(32))).without_edited(&test.host, &blank).unwrap();
    let changes = blank.update(&test.host, &applied, super::Baseline::Superseded).unwrap();
    test.host.apply(&changes).unwrap();
    assert!(!files_below(&test.host.path("/"), Path::new("/")).values().any(|text| text.contains("hunter2")));
}
