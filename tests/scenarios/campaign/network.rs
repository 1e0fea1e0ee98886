//! Network faults. They are made at the control plane, so that they outlast a host's reboot.

use std::net::Ipv4Addr;

use anyhow::Result;
use muster_lab::Cluster;

/// A connection that has lost a reply loses all later ones, but is still acknowledged and kept alive,
/// as behind a proxy whose server has hung.
const RULES: &str = "table ip faults {
  set cut { type ipv4_addr; }
  set lossy { type ipv4_addr; }
  chain in { type filter hook input priority 0; ip saddr @cut drop; }
  chain out {
    type filter hook output priority 0
    ip daddr @cut drop
    ip daddr @lossy meta length > 100 numgen random mod 8 == 0 ct mark set 1
    ct mark 1 meta length > 60 drop
  }
}
";

pub fn prepare(cluster: &Cluster) -> Result<()> {
    cluster.host().write("/run/faults.nft", RULES)?;
    cluster.host().sh("nft -f /run/faults.nft").map(drop)
}

pub fn partition(cluster: &Cluster, address: Ipv4Addr) -> Result<()> {
    cluster.host().sh(&format!("nft add element ip faults cut {{ {address} }}")).map(drop)
}

pub fn lose_replies(cluster: &Cluster, address: Ipv4Addr) -> Result<()> {
    cluster.host().sh(&format!("nft add element ip faults lossy {{ {address} }}")).map(drop)
}

pub fn mend(cluster: &Cluster, address: Ipv4Addr) -> Result<()> {
    // Added first, since only what is there can be deleted.
    let out_of = |set| {
        format!("add element ip faults {set} {{ {address} }}; delete element ip faults {set} {{ {address} }}")
    };
    cluster.host().sh(&format!("nft '{}; {}'", out_of("cut"), out_of("lossy"))).map(drop)
}
