//! `patches`: a directory in kubeadm's form. Those for a control plane's pods are left to kubeadm.

use std::path::Path;

use serde_json::Value;

use super::sources::Files;
use super::tree::{self, Origin};
use super::values::Result;
use crate::host::Host;
use crate::model::{Patch, PatchKind};

const TARGET: &str = "kubeletconfiguration";
const MOST: usize = 100;

/// Those for the kubelet's config, in the order of their names. `None` while the directory is absent.
pub fn read(host: &Host, files: &Files, directory: &Path) -> Result<Option<Vec<Patch>>> {
    if !host.exists(directory).map_err(|error| error.to_string())? {
        return Ok(None);
    }
    let mut patches = Vec::new();
    for path in host.list(directory).map_err(|error| error.to_string())? {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(kind) = kind_of(&file).filter(|_| !host.path(&path).is_dir()) else { continue };
        let kind = kind.map_err(|fix| format!("{}: {fix}", path.display()))?;
        let documents =
            tree::parse_all(&files.read(&path)?.unwrap_or_default(), &Origin::new(path.display()))?;
        for document in documents {
            let content = document.to_json();
            check_shape(kind, &content).map_err(|fix| format!("{}: {fix}", document.origin))?;
            patches.push(Patch { file: file.to_string(), kind, content });
        }
        if patches.len() > MOST {
            return Err(format!("more than the limit of {MOST} patches"));
        }
    }
    Ok(Some(patches))
}

/// Of a name in the form `target[suffix][+kind].yaml`. `None` if it is no patch to the kubelet's config.
fn kind_of(file: &str) -> Option<Result<PatchKind>> {
    let stem = file.strip_suffix(".yaml").or_else(|| file.strip_suffix(".json"))?.strip_prefix(TARGET)?;
    Some(match stem.split_once('+').map(|(_, kind)| kind) {
        None | Some("strategic") => Ok(PatchKind::Strategic),
        Some("merge") => Ok(PatchKind::Merge),
        Some("json") => Ok(PatchKind::Json),
        Some(_) => Err("after the + in its name, write strategic, merge or json".to_owned()),
    })
}

fn check_shape(kind: PatchKind, content: &Value) -> Result {
    match (kind, content) {
        (PatchKind::Json, Value::Array(_)) | (PatchKind::Strategic | PatchKind::Merge, Value::Object(_)) => {
            Ok(())
        }
        (PatchKind::Json, _) => {
            Err("expected a list of operations, as the file's name ends in +json".to_owned())
        }
        _ => {
            Err("expected a map of fields; for a list of operations, end the file's name in +json".to_owned())
        }
    }
}
