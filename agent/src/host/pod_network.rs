//! What the pod network's config asks of the host.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde_json::Value;

use super::Host;
use crate::model::{NodeAddress, StaleBridge};

pub(crate) const BRIDGE: &str = "cni0";
pub(crate) const FLANNEL_LEASE: &str = "/run/flannel/subnet.env";

/// The config that a runtime uses.
pub(crate) struct PodNetwork {
    pub path: PathBuf,
    plugins: Vec<Value>,
}

impl Host {
    /// The first by name, if it parses.
    pub(crate) fn pod_network(&self, directory: &Path) -> Option<PodNetwork> {
        let is_config = |path: &PathBuf| {
            path.extension().is_some_and(|end| ["conf", "conflist", "json"].iter().any(|known| end == *known))
        };
        let path = self.list(directory).ok()?.into_iter().find(is_config)?;
        let config: Value = serde_json::from_slice(&self.read(&path).ok()??).ok()?;
        Some(PodNetwork {
            path,
            plugins: config["plugins"].as_array().cloned().unwrap_or_else(|| vec![config]),
        })
    }

    /// Every pod's start fails on such a bridge, since its plugin will not replace the address.
    pub(crate) fn stale_bridge(
        &self,
        network: Option<&PodNetwork>,
        addresses: &[NodeAddress],
    ) -> Option<StaleBridge> {
        let own: Vec<_> =
            addresses.iter().filter(|it| it.interface == BRIDGE && it.ip.is_ipv4()).map(|it| it.ip).collect();
        let address = *own.first()?;
        let ranges = match network {
            Some(network) if !network.programs().contains(&"flannel") => network.bridge_ranges(),
            _ => self.flannel_range().into_iter().collect(),
        };
        let is_in_range = |ip: &IpAddr| ranges.iter().any(|range| range.contains(ip));
        let is_stale = ranges.iter().any(|range| range.addr().is_ipv4()) && !own.iter().any(is_in_range);
        let ports = Path::new("/sys/class/net").join(BRIDGE).join("brif");
        // What cannot be told counts as use.
        is_stale.then(|| StaleBridge {
            address,
            is_in_use: !self.path(&ports).is_dir() || !self.list(&ports).is_ok_and(|ports| ports.is_empty()),
        })
    }

    fn flannel_range(&self) -> Option<IpNet> {
        self.read_value(FLANNEL_LEASE)?
            .lines()
            .find_map(|line| line.strip_prefix("FLANNEL_SUBNET=")?.parse().ok())
    }
}

impl PodNetwork {
    /// Those that each start of a pod runs.
    pub fn programs(&self) -> Vec<&str> {
        let mut programs = Vec::new();
        for plugin in &self.plugins {
            programs.extend([&plugin["type"], &plugin["ipam"]["type"]].into_iter().filter_map(Value::as_str));
            if plugin["type"] == "flannel" {
                programs.extend([plugin["delegate"]["type"].as_str().unwrap_or("bridge"), "host-local"]);
            }
        }
        programs
    }

    fn bridge_ranges(&self) -> Vec<IpNet> {
        let is_bridge = |plugin: &&Value| {
            plugin["type"] == "bridge"
                && plugin["bridge"].as_str().is_none_or(|name| name == BRIDGE)
                && plugin["forceAddress"] != true
        };
        let Some(ipam) = self.plugins.iter().find(is_bridge).map(|plugin| &plugin["ipam"]) else {
            return Vec::new();
        };
        let sets = ipam["ranges"].as_array().into_iter().flatten().filter_map(Value::as_array);
        sets.flatten().chain([ipam]).filter_map(|range| range["subnet"].as_str()?.parse().ok()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestHost;

    #[test]
    fn a_bridge_is_stale_only_outside_a_range_that_is_known() {
        let bridge = |more: &str| {
            format!(r#"{{"type": "bridge", {more} "ipam": {{"ranges": [[{{"subnet": "10.244.2.0/24"}}]]}}}}"#)
        };
        let flannel = r#"{"plugins": [{"type": "flannel"}]}"#;
        for (config, lease, is_stale) in [
            (bridge(""), "", true),
            (bridge("").replace("2.0/", "1.0/"), "FLANNEL_SUBNET=10.244.2.1/24", false),
            (bridge(r#""bridge": "other","#), "", false),
            (bridge(r#""forceAddress": true,"#), "", false),
            (flannel.into(), "", false),
            (flannel.into(), "FLANNEL_MTU=1450\nFLANNEL_SUBNET=10.244.1.1/24", false),
            (flannel.into(), "FLANNEL_SUBNET=10.244.2.1/24", true),
        ] {
            let test = TestHost::new();
            test.put("/net.d/10.conflist", &config);
            test.put(FLANNEL_LEASE, lease);
            let addresses = [NodeAddress { ip: [10, 244, 1, 1].into(), interface: BRIDGE.into() }];
            let found =
                test.host.stale_bridge(test.host.pod_network(Path::new("/net.d")).as_ref(), &addresses);
            assert_eq!(found.map(|bridge| bridge.is_in_use), is_stale.then_some(true), "{config} {lease}");
        }
    }
}
