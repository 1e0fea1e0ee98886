//! The agent, its units and its config.

use std::path::Path;

use anyhow::Result;
use include_dir::{Dir, File, include_dir};

use super::Inputs;
use crate::root::Root;
use crate::tool::progress;
use crate::{config, units};

static UNITS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../systemd");
/// Replaces the kubelet's command, and so is only for a kubelet that has no flags yet.
const FLAGS_DROP_IN: &str = "kubelet.service.d/05-muster-flags.conf";
const BARE_KUBELETS: [&str; 3] = ["kubelet", "/usr/bin/kubelet", "/usr/local/bin/kubelet"];

pub fn install(root: &Root, inputs: &Inputs<'_>) -> Result<()> {
    progress("installing the agent");
    root.write("/usr/bin/muster-agent", &inputs.agent, 0o755)?;
    let is_bare =
        units::command(root, units::KUBELET)?.is_some_and(|command| BARE_KUBELETS.contains(&&*command));
    for file in files_below(&UNITS) {
        let path = Path::new(units::VENDOR_DIR).join(file.path());
        if file.path() != Path::new(FLAGS_DROP_IN) || is_bare || root.has(&path) {
            root.write(path, file.contents(), 0o644)?;
        }
    }
    root.write(
        "/usr/lib/systemd/system-preset/10-muster.preset",
        include_str!("../../files/muster.preset"),
        0o644,
    )?;
    units::enable(root, units::AGENT)?;
    if let Some(document) = &inputs.config {
        root.write(config::BAKED, &document.bytes, if document.secret().is_some() { 0o600 } else { 0o644 })?;
    }
    Ok(())
}

fn files_below<'a>(dir: &'a Dir<'a>) -> Vec<&'a File<'a>> {
    dir.files().chain(dir.dirs().flat_map(files_below)).collect()
}
