//! What a pod network leaves on a host, and would break the next one.

use std::io;
use std::path::PathBuf;

use neli::consts::nl::NlmF;
use neli::consts::rtnl::{RtAddrFamily, Rtm};
use neli::consts::socket::NlFamily;
use neli::nl::{NlPayload, NlmsghdrBuilder};
use neli::rtnl::{Ifinfomsg, IfinfomsgBuilder};
use neli::socket::synchronous::NlSocketHandle;
use neli::utils::Groups;
use nix::libc::ENODEV;

use super::Host;
use crate::model::StateDirectory;

pub(crate) const CONFIGS: &str = "/etc/cni/net.d";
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
        self.names_in(CONFIGS)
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

pub fn delete_link(index: u32) -> io::Result<()> {
    let delete = || -> anyhow::Result<i32> {
        let link = IfinfomsgBuilder::default().ifi_family(RtAddrFamily::Unspecified);
        let link = link.ifi_index(index.try_into()?).build()?;
        let request = NlmsghdrBuilder::default().nl_type(Rtm::Dellink).nl_flags(NlmF::REQUEST | NlmF::ACK);
        let socket = NlSocketHandle::connect(NlFamily::Route, None, Groups::empty())?;
        socket.send(&request.nl_payload(NlPayload::Payload(link)).build()?)?;
        let reply = socket.recv::<Rtm, Ifinfomsg>()?.0.next().transpose()?;
        Ok(reply.and_then(|mut reply| reply.get_err()).map_or(0, |refusal| -refusal.error()))
    };
    match delete().map_err(io::Error::other)? {
        // Deleting one end of a veth pair takes the other with it.
        0 | ENODEV => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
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
