//! What a pod network leaves on a host, and would break the next one.

use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};

use super::Host;
use crate::model::StateDirectory;

const CONFIGS: &str = "/etc/cni/net.d";
const LINKS: &[&str] = &[
    "antrea-gw0",
    "cilium_geneve",
    "cilium_host",
    "cilium_net",
    "cilium_vxlan",
    "cilium_wg0",
    "cni0",
    "flannel-v6.1",
    "flannel-v6.4096",
    "flannel-wg",
    "flannel-wg-v6",
    "flannel.1",
    "flannel.4096",
    "kube-bridge",
    "kube-dummy-if",
    "kube-ipvs0",
    "nodelocaldns",
    "vxlan-v6.calico",
    "vxlan.calico",
    "wireguard.cali",
];

impl Host {
    /// The names in the CNI config directory.
    pub fn cni_configs(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.list(CONFIGS)?.iter().filter_map(|path| path.file_name()).map(PathBuf::from).collect())
    }

    /// Address leases and caches, and the configs that are not among `before`.
    pub fn cni_state(&self, before: Option<&[PathBuf]>) -> io::Result<Vec<StateDirectory>> {
        let mut entries = self.cni_configs()?;
        entries.retain(|name| before.is_some_and(|before| !before.contains(name)));
        Ok(vec![
            StateDirectory::new("/var/lib/cni", &["cache", "flannel", "multus", "networks", "results"]),
            StateDirectory::new("/run/flannel", &["subnet.env"]),
            StateDirectory::of(CONFIGS, entries),
        ])
    }
}

/// The links that well-known pod networks make, as far as this host has them.
pub fn links() -> Vec<(&'static str, u32)> {
    LINKS.iter().filter_map(|name| Some((*name, nix::net::if_::if_nametoindex(*name).ok()?))).collect()
}

/// One fixed netlink message, which is less than a netlink library or a need for `ip` would cost.
pub fn delete_link(index: u32) -> io::Result<()> {
    let socket =
        socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkRoute)?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16;
    // A 16-byte nlmsghdr (length, type, flags), then an ifinfomsg with the index at its byte 4.
    let mut request = [0; 32];
    request[0..4].copy_from_slice(&32u32.to_ne_bytes());
    request[4..6].copy_from_slice(&libc::RTM_DELLINK.to_ne_bytes());
    request[6..8].copy_from_slice(&flags.to_ne_bytes());
    request[20..24].copy_from_slice(&index.to_ne_bytes());
    send(socket.as_raw_fd(), &request, MsgFlags::empty())?;
    let mut answer = [0; 128];
    recv(socket.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
    match i32::from_ne_bytes([answer[16], answer[17], answer[18], answer[19]]).wrapping_neg() {
        // Deleting one end of a veth pair takes the other with it.
        0 | libc::ENODEV => Ok(()),
        errno => Err(Errno::from_raw(errno).into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn only_configs_known_to_be_newer_than_the_join_are_listed() {
        let test = TestHost::new();
        test.put("/etc/cni/net.d/10-site.conf", "");
        let before = test.host.cni_configs().unwrap();
        test.put("/etc/cni/net.d/05-cilium.conflist", "");
        let listed = |before| test.host.cni_state(before).unwrap().pop().unwrap().entries;
        assert_eq!(listed(Some(&before)), [PathBuf::from("05-cilium.conflist")]);
        assert!(listed(None).is_empty());
    }
}
