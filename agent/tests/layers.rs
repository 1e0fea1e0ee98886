//! Each module imports what the table in `docs/architecture.md` says, and no more.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The source below a folder, without its tests and its deprecated names.
fn source(path: &Path) -> String {
    if path.ends_with("tests") || path.ends_with("deprecated.rs") {
        return String::new();
    }
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap().split("#[cfg(test)]\nmod tests {").next().unwrap().into(),
    }
}

/// The first name of each path that starts at `crate::`, also in `crate::{a, b}`.
fn imports(source: &str) -> BTreeSet<&str> {
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric()).next()).collect()
}

#[test]
fn the_table_of_modules_is_true() {
    let mut documented = BTreeMap::new();
    for row in include_str!("../../docs/architecture.md")
        .lines()
        .filter(|line| line.contains("/` |"))
        .filter_map(|line| line.strip_prefix("| `"))
    {
        let imports: BTreeSet<_> =
            row.split('|').nth(2).unwrap().split([' ', ',']).filter(|word| !word.is_empty()).collect();
        documented.insert(row.split('/').next().unwrap(), imports);
    }
    documented.remove("agent");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (module, listed) in &documented {
        let source = source(&root.join(module));
        let mut found = imports(&source);
        found.retain(|name| {
            name != module && *name != "testing" && root.join(name).is_dir() && !name.is_empty()
        });
        assert_eq!(found, *listed, "the imports of {module}/");
        assert!(
            listed.iter().all(|other| documented.contains_key(other)),
            "{module}/ imports an unlisted module"
        );
    }
    assert!(documented.contains_key("cli"), "the table was not found");
}

#[test]
fn the_core_names_no_distribution() {
    for module in ["decide", "reconcile", "checks"] {
        let source = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)).to_lowercase();
        assert!(source.contains("pub fn"), "{module}/ was not found");
        for line in source.lines() {
            let names = ["kubeadm", "talos", "k3s", "rke2", "rancher"];
            assert!(!names.iter().any(|name| line.contains(name)), "{module}/ has the line: {line}");
        }
    }
}
