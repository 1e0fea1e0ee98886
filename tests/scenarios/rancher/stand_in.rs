//! The stand-in by itself. The other scenarios prove something only if it is as strict as the products.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Lab, Product, eventually, scenario};

use super::support::*;

for_both_products!(it_joins_and_refuses_as_the_product_does);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::it_joins_and_refuses_as_the_product_does).full_only(),
    scenario!(rke2::it_joins_and_refuses_as_the_product_does).full_only(),
];

fn it_joins_and_refuses_as_the_product_does(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (host, unit) = (lab.boot(supervisor.blank()?)?, product.unit("agent"));
    let logs = |config: &str, line: &str| {
        host.write(&product.etc("config.yaml.d/10-lab.yaml"), config)?;
        host.sh(&format!("systemctl stop {unit}; systemctl start --no-block {unit}"))?;
        eventually(line, || host.sh(&format!("journalctl -u {unit} | grep -F '{line}'")))
    };
    let blocks = |config: &str, line: &str| {
        logs(config, line)?;
        ensure!(host.unit(&unit, "SubState")? == "start", "it gave up, or signalled readiness");
        Ok(())
    };
    blocks(&supervisor.config().replace(&supervisor.hash, &"5a".repeat(32)), "token CA hash does not match")?;
    ensure_no_secret_sent(&supervisor, &host)?;
    blocks(&supervisor.config_with("wrong"), "401 not authorized")?;
    let unknown = if product == Product::K3s { "flag provided but not defined" } else { "Unknown flag" };
    logs(&(supervisor.config() + "tls-san: vip\n"), unknown)?;

    logs(&supervisor.config_with(&supervisor.cluster.token.to_string()), "agent is up and running")?;
    supervisor.cluster.wait_ready(&host)?;
    let pod = Pod::start(&supervisor, &host)?;
    host.write(NODE_PASSWORD, "another")?;
    blocks(&supervisor.config(), "Node password rejected")?;
    pod.ensure_still_running(&host)?;
    delete_node(&supervisor, &host)?;
    supervisor.cluster.wait_ready(&host).map(drop)
}
