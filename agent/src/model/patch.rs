//! A patch to the kubelet's config, in one of kubeadm's three kinds.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const DIRECTIVE: &str = "$patch";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// The name of its file.
    pub file: String,
    pub kind: PatchKind,
    pub content: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PatchKind {
    Strategic,
    Merge,
    Json,
}

impl Patch {
    /// A patch that fails changes nothing.
    pub(crate) fn apply(&self, config: &mut Map<String, Value>) -> Result<(), String> {
        let failed = |cause: &dyn std::fmt::Display| format!("{} does not apply: {cause}", self.file);
        let mut patched = Value::from(config.clone());
        match self.kind {
            PatchKind::Strategic => merge_strategically(&mut patched, &self.content),
            PatchKind::Merge => json_patch::merge(&mut patched, &self.content),
            PatchKind::Json => {
                let operations =
                    json_patch::Patch::deserialize(&self.content).map_err(|error| failed(&error))?;
                json_patch::patch(&mut patched, &operations).map_err(|error| failed(&error))?;
            }
        }
        let Value::Object(patched) = patched else { return Err(failed(&"it leaves no config")) };
        *config = patched;
        Ok(())
    }
}

/// No list in the kubelet's config has a merge key, so this is a merge patch with `$patch` directives.
fn merge_strategically(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return target.clone_from(patch) };
    let mut merged = match target.take() {
        Value::Object(old) if patch[DIRECTIVE] != "replace" => old,
        _ => Map::new(),
    };
    for (key, value) in fields.iter().filter(|(key, _)| *key != DIRECTIVE) {
        if value.is_null() || value[DIRECTIVE] == "delete" {
            merged.remove(key);
        } else {
            merge_strategically(merged.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = merged.into();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn patched(kind: PatchKind, content: Value) -> Result<Value, String> {
        let mut config = json!({"a": {"x": 1, "y": 2}, "b": [1]}).as_object().cloned().unwrap();
        Patch { file: "f.yaml".into(), kind, content }.apply(&mut config).map(|()| config.into())
    }

    #[test]
    fn maps_merge_and_lists_are_replaced_unless_a_directive_says_otherwise() {
        for (content, expected) in [
            (json!({"a": {"x": null, "z": 3}, "b": [2]}), json!({"a": {"y": 2, "z": 3}, "b": [2]})),
            (json!({"a": {"$patch": "replace", "z": 3}}), json!({"a": {"z": 3}, "b": [1]})),
            (json!({"a": {"$patch": "delete"}}), json!({"b": [1]})),
        ] {
            assert_eq!(patched(PatchKind::Strategic, content), Ok(expected));
        }
    }

    #[test]
    fn a_patch_that_does_not_apply_names_its_file() {
        let missing = json!([{"op": "replace", "path": "/c/d", "value": 1}]);
        for (kind, content) in [(PatchKind::Json, missing), (PatchKind::Merge, json!([1]))] {
            assert!(patched(kind, content).unwrap_err().starts_with("f.yaml does not apply"));
        }
    }
}
