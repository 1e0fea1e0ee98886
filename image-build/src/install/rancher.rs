//! k3s and RKE2. Their units stay disabled: the agent starts the right one, once it has written its config.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;

use super::releases::{Release, Supply, read_program, unpack};
use crate::os::Os;
use crate::root::{Root, name_of};
use crate::tool::progress;
use crate::units;

pub fn install_k3s(os: &Os<'_>, supply: &mut Supply<'_>, version: &str) -> Result<()> {
    let program = read_program(&supply.get(&Release::k3s(version, os.processor))?, os.processor)?;
    progress(format_args!("installing k3s {version}"));
    os.root.write("/usr/local/bin/k3s", program, 0o755)?;
    for (unit, command) in [("k3s-agent.service", "agent"), ("k3s.service", "server")] {
        units::provide(
            os.root,
            unit,
            &include_str!("../../files/k3s.service").replace("@COMMAND@", command),
        )?;
    }
    finish(os.root, supply, "k3s", "k3s-airgap-images")
}

pub fn install_rke2(os: &Os<'_>, supply: &mut Supply<'_>, version: &str) -> Result<()> {
    let archive = supply.get(&Release::rke2(version, os.processor))?;
    progress(format_args!("installing RKE2 {version}"));
    unpack(&archive, "bin/rke2", os.processor, os.root, "/usr/local")?;
    finish(os.root, supply, "rke2", "rke2-images")
}

/// `images` is how the names of the product's air-gap archives start.
fn finish(root: &Root, supply: &Supply<'_>, product: &str, images: &str) -> Result<()> {
    for archive in supply.given(images)? {
        let folder = PathBuf::from(format!("/var/lib/rancher/{product}/agent"));
        root.copy_in(&archive, &folder.join("images").join(name_of(&archive)))?;
        // It will hold keys, and the product leaves the mode of one that exists.
        let mode = if product == "rke2" { 0o750 } else { 0o700 };
        fs::set_permissions(root.resolve(&folder)?, Permissions::from_mode(mode))?;
    }
    units::RANCHER.iter().try_for_each(|unit| units::disable(root, unit))
}
