//! DHCP, for an image that may boot with nothing else to configure its network.

use anyhow::Result;

use crate::root::Root;
use crate::units;

pub fn ensure_dhcp(root: &Root) -> Result<()> {
    // NetworkManager asks for DHCP by itself.
    if units::is_enabled(root, "NetworkManager.service") {
        return Ok(());
    }
    root.write(
        "/usr/lib/systemd/network/90-muster-dhcp.network",
        include_str!("../../files/dhcp.network"),
        0o644,
    )?;
    units::enable(root, "systemd-networkd.service")?;
    let wait = "systemd-networkd-wait-online.service";
    root.link(
        format!("/etc/systemd/system/network-online.target.wants/{wait}"),
        format!("/lib/systemd/system/{wait}"),
    )?;
    root.write(
        format!("{}/{wait}.d/muster.conf", units::VENDOR_DIR),
        include_str!("../../files/any-link.conf"),
        0o644,
    )
}
