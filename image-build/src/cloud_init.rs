//! A cloud-init that is switched off, so that machines ignore their user data.

use anyhow::Result;

use crate::root::Root;

pub const SWITCH: &str = "/etc/cloud/cloud-init.disabled";
/// With these, Ubuntu's installer also ties cloud-init to no data source, and to one machine's network.
const OF_THE_INSTALLER: [&str; 5] = [
    SWITCH,
    "/etc/cloud/ds-identify.cfg",
    "/etc/cloud/cloud.cfg.d/99-installer.cfg",
    "/etc/cloud/cloud.cfg.d/90-installer-network.cfg",
    "/etc/cloud/cloud.cfg.d/subiquity-disable-cloudinit-networking.cfg",
];

pub fn is_disabled(root: &Root) -> bool {
    root.has(SWITCH) && root.program("cloud-init").is_some()
}

/// A switch that a person has set stays.
pub fn undo_the_installer(root: &Root) -> Result<()> {
    if !root.text(SWITCH)?.contains("installer") {
        return Ok(());
    }
    crate::tool::progress("switching cloud-init back on, which Ubuntu's installer left off");
    OF_THE_INSTALLER.iter().try_for_each(|path| root.remove(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_installers_switch_is_undone() {
        let (root, _guard) = Root::temporary().unwrap();
        for (text, stays) in [("", true), ("Disabled by Ubuntu live installer after first boot.\n", false)] {
            OF_THE_INSTALLER.iter().for_each(|path| root.write(path, text, 0o644).unwrap());
            undo_the_installer(&root).unwrap();
            assert_eq!(OF_THE_INSTALLER.map(|path| root.has(path)), [stays; 5]);
        }
    }
}
