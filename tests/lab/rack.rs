//! What machines that boot from `serve` need: a site's DHCP server, and an image.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{Host, HostSpec, Lab, Network, shell_blocks};

/// The commands of the first section of the manual's page, without `sudo`.
pub fn manual_commands() -> Vec<&'static str> {
    let section = include_str!("../../docs/pxe.md").split("\n## ").nth(1).unwrap_or_default();
    shell_blocks(section).flat_map(str::lines).map(|line| line.trim_start_matches("sudo ")).collect()
}

/// The image that the page builds.
pub fn manual_image(lab: &Lab) -> Result<PathBuf> {
    let build = manual_commands().into_iter().find(|line| line.starts_with("muster-image"));
    lab.bakery().generic_image(build.context("the page builds no image")?)
}

impl Lab {
    /// A dnsmasq that hands out addresses to anybody, and says nothing of booting.
    pub fn site_dhcp(&self, network: &Network) -> Result<Host> {
        let host = self.boot(HostSpec::new(network)?)?;
        let (first, last, router) = (Network::address(200), Network::address(250), Network::GATEWAY);
        host.write(
            "/root/dnsmasq.conf",
            format!("port=0\nno-ping\ndhcp-range={first},{last}\ndhcp-option=option:router,{router}\n"),
        )?;
        host.sh("systemd-run -qu dhcp dnsmasq --no-daemon --conf-file=/root/dnsmasq.conf")?;
        Ok(host)
    }
}

impl Host {
    /// A folder like that of `muster-image`, whose kernel, initrd and root are this many MB of random bytes.
    pub fn make_stand_in_image(
        &self,
        folder: &str,
        processor: &str,
        [kernel, initrd, root]: [u32; 3],
    ) -> Result<()> {
        self.sh(&format!(
            r#"mkdir -p {folder}; cd {folder}; echo quiet >cmdline
            head -c {kernel}MB /dev/urandom >vmlinuz; head -c {initrd}MB /dev/urandom >initrd.img
            head -c {root}MB /dev/urandom >root.squashfs
            sums=$(sha256sum cmdline vmlinuz initrd.img root.squashfs | sed 's/\(.*\)  \(.*\)/"\2": "\1"/' | paste -sd,)
            echo '{{"version": 1, "architecture": "{processor}", "files": {{'"$sums"'}}}}' >manifest.json"#
        ))
        .map(drop)
    }
}
