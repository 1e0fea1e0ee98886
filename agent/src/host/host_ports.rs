//! The firewall rules that the portmap plugin leaves, when its pods end without a word to it.

use std::io;
use std::time::Duration;

use super::Host;

const DEADLINE: Duration = Duration::from_secs(20);
const TOP_CHAIN: &str = "CNI-HOSTPORT-DNAT";
/// As flannel, Calico with Canal, and Cilium name theirs. Another may be Podman's, whose containers still run.
const POD_NETWORKS: [&str; 4] = ["cbr0", "k8s-pod-network", "cilium", "portmap"];

impl Host {
    /// A rule that stays would send its port to a pod that is gone, also once another pod has that port.
    pub(crate) async fn free_host_ports(&self) -> io::Result<()> {
        for program in ["iptables", "ip6tables"] {
            let run = async |arguments: &[&str]| {
                self.system.run(program, &[&["-w", "-t", "nat"], arguments].concat(), DEADLINE).await
            };
            let rules: Vec<_> = run(&["-S"]).await?.lines().filter_map(pods_rule).collect();
            for rule in &rules {
                run(&["-D"].into_iter().chain(rule.iter().map(String::as_str)).collect::<Vec<_>>()).await?;
            }
            for chain in
                rules.iter().filter_map(|rule| rule.last()).collect::<std::collections::BTreeSet<_>>()
            {
                run(&["-F", chain]).await?;
                run(&["-X", chain]).await?;
            }
        }
        Ok(())
    }
}

/// The words after `-A`, if the line sends a port to a pod's chain.
fn pods_rule(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line.strip_prefix("-A ").filter(|rule| rule.starts_with(TOP_CHAIN))?)?;
    let (network, _) = words.iter().find_map(|word| word.strip_prefix("dnat name: \"")?.split_once('"'))?;
    let is_pods = POD_NETWORKS.contains(&network) && words.last()?.starts_with("CNI-DN-");
    is_pods.then_some(words)
}
