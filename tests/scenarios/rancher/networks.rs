//! Address families, flannel's interface, and servers that have no API.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Lab, Network, Product, Stack, Supervisor, scenario};

use super::support::*;
use crate::support::{ensure_mentions, join, wait_joined};

for_both_products!(dual_stack, ipv6_only, through_a_server_with_etcd_alone);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::dual_stack),
    scenario!(rke2::dual_stack).full_only(),
    scenario!(k3s::ipv6_only).full_only(),
    scenario!(rke2::ipv6_only),
    scenario!(k3s::through_a_server_with_etcd_alone),
    scenario!(rke2::through_a_server_with_etcd_alone).full_only(),
    scenario!(flannel_and_the_node_share_an_interface),
];

fn supervisor_of(lab: &Lab, product: Product, stack: Stack) -> Result<Supervisor> {
    let cluster = lab.shared_cluster()?;
    Supervisor::start_on(lab, product, &cluster, cluster.blank()?.stack(stack))
}

fn dual_stack(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor_of(lab, product, Stack::Dual)?;
    let host = lab.boot(supervisor.worker()?)?;
    ensure_mentions(host.wait_reason("WaitingForHost")?.text("message"), "IPv6")?;
    ensure_out(product, &host)?;
    host.sh(&format!("ip address add {}/64 dev eth0 nodad", Network::ipv6(host.address())))?;
    let addresses = wait_joined(&supervisor.cluster, &host)?.internal_ips();
    ensure!(addresses == Stack::Dual.addresses(host.address()), "the Node has {addresses:?}");
    Ok(())
}

fn ipv6_only(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor_of(lab, product, Stack::Ipv6)?;
    // The second could reach the server by IPv4, which the cluster does not have.
    let by_ipv6 = format!("[{}]", Network::ipv6(supervisor.vip()));
    for (stack, server) in [(Stack::Ipv6, by_ipv6), (Stack::Dual, supervisor.vip().to_string())] {
        let config = supervisor.config().replace(&supervisor.vip().to_string(), &server);
        let host = lab.boot(supervisor.worker()?.stack(stack).config(&config))?;
        let addresses = wait_joined(&supervisor.cluster, &host)?.internal_ips();
        ensure!(addresses == Stack::Ipv6.addresses(host.address()), "the Node has {addresses:?}");
        host.power_off()?;
    }
    Ok(())
}

fn through_a_server_with_etcd_alone(lab: &Lab, product: Product) -> Result<()> {
    product.require_stand_in()?;
    let cluster = lab.shared_cluster()?;
    let etcd_only = cluster.network().new_address()?;
    let spec = cluster.blank()?.also_at(etcd_only).file("/etc/lab-etcd-only", etcd_only.to_string());
    let supervisor = Supervisor::start_on(lab, product, &cluster, spec)?;
    let config = supervisor.config().replace(&supervisor.vip().to_string(), &etcd_only.to_string());
    wait_joined(&cluster, &lab.boot(supervisor.worker()?.config(&config))?).map(drop)
}

fn flannel_and_the_node_share_an_interface(lab: &Lab) -> Result<()> {
    const INNER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 78, 0, 5));
    Product::K3s.require_stand_in()?;
    let supervisor = supervisor(lab, Product::K3s)?;
    for setting in ["node-ip: 10.78.0.0/24", "k3s-config: {flannel-iface: inner}"] {
        let host = lab.boot(supervisor.blank()?)?;
        host.sh(&format!("ip link add inner up type bridge; ip address add {INNER}/24 dev inner"))?;
        host.write(CONFIG_FILE, supervisor.config() + setting)?;
        join(&host)?;
        wait_active(&host, "k3s-agent")?;
        let node = supervisor.cluster.node(host.name())?;
        let flannels =
            node.annotation("flannel.alpha.coreos.com/public-ip").and_then(|text| text.parse().ok());
        let seen = (node.internal_ips(), flannels);
        ensure!(seen == (vec![INNER], Some(INNER)), "with {setting}, the Node and flannel have {seen:?}");
        host.power_off()?;
    }
    Ok(())
}
