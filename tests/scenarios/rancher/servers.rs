//! Servers, which must join the cluster and never found one.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Host, HostSpec, Lab, Product, Supervisor, scenario, seconds, throughout};

use super::support::*;
use crate::support::{boot_joined, join, wait_joined};

for_both_products!(
    a_server_cannot_found_a_second_cluster,
    data_is_found_wherever_a_unit_puts_it,
    a_reimaged_server_is_told_of_its_old_member,
    a_removed_server_stays_out_with_its_data
);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::a_server_cannot_found_a_second_cluster),
    scenario!(rke2::a_server_cannot_found_a_second_cluster),
    scenario!(k3s::a_reimaged_server_is_told_of_its_old_member).long().full_only(),
    scenario!(rke2::a_reimaged_server_is_told_of_its_old_member).long().full_only(),
    scenario!(k3s::a_removed_server_stays_out_with_its_data).long(),
    scenario!(rke2::a_removed_server_stays_out_with_its_data).long().full_only(),
    scenario!(k3s::data_is_found_wherever_a_unit_puts_it),
    scenario!(rke2::data_is_found_wherever_a_unit_puts_it),
];

const SERVER: &str = "type: control-plane\n";

fn ensure_nothing_founded(product: Product, host: &Host) -> Result<()> {
    ensure!(!host.exists(&product.data("server"))?, "the server has started");
    ensure_out(product, host)
}

fn a_server_cannot_found_a_second_cluster(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, unit) = (&supervisor.cluster, product.unit("server"));
    let config = supervisor.config() + SERVER;
    // The file of a first server that was re-imaged.
    let founders = product.template(cluster.blank()?, "server")?;
    let host =
        lab.boot(founders.file(&product.etc("config.yaml"), "cluster-init: true\nsnapshotter: native\n"))?;
    let is_refused = |config: &str, code: i32, reason: &str| {
        host.write(CONFIG_FILE, config)?;
        host.agent("join --timeout 5s")?.fails_with(code, reason)?;
        ensure_nothing_founded(product, &host)
    };
    is_refused(&format!("token: {}\n{SERVER}", supervisor.token()), 2, "WaitingForConfig")?;
    is_refused(&format!("{config}k3s-config: {{cluster-init: true}}\n"), 2, "InvalidConfig")?;
    is_refused(
        &(supervisor.config_with(&supervisor.pinned(&cluster.token.to_string())) + SERVER),
        2,
        "InvalidConfig",
    )?;
    supervisor.stall("starting")?;
    is_refused(&config, 1, "ServerUnreachable")?;
    supervisor.finish_starting()?;
    let later = product.etc("config.yaml.d/90-mine.yaml");
    host.write(&later, "server: ''\n")?;
    is_refused(&config, 2, "InvalidConfig")?;

    host.sh(&format!("systemctl start {unit}"))?;
    ensure_nothing_founded(product, &host)?;

    // That is what would have happened, and still does where Muster has no cluster to join.
    host.sh(&format!("rm {CONFIG_FILE}; systemctl start {unit}; systemctl stop {unit}"))?;
    host.write(CONFIG_FILE, &config)?;
    ensure!(host.journal(&unit)?.contains("Founded a new cluster"), "the stand-in founds no cluster");
    host.sh(&format!("rm {later}"))?;
    host.agent("join --timeout 1m")?.fails_with(3, "HoldsDatastore")?;
    host.sh(&format!("rm -r {}", product.data("server")))?;

    host.sh("systemctl start muster-agent")?;
    wait_joined(cluster, &host)?;
    ensure!(
        host.read(&product.data("agent/server-ca.crt"))?
            == supervisor.host.read(&product.data("server/tls/server-ca.crt"))?,
        "it has another CA"
    );
    wait_active(&host, &unit)?;
    ensure!(
        cluster.node(host.name())?.label("node-role.kubernetes.io/etcd").is_some(),
        "it joined as an agent"
    );
    host.agent("reset --yes")?.fails_with(3, "HoldsDatastore")?;
    ensure!(host.is_active(&unit)?, "a refused reset stopped the server");
    leave_shared_cluster(&supervisor, &host)
}

/// Other scenarios count on the shared cluster having one control-plane Node.
fn leave_shared_cluster(supervisor: &Supervisor, host: &Host) -> Result<()> {
    host.power_off()?;
    delete_node(supervisor, host)
}

fn a_reimaged_server_is_told_of_its_old_member(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, config) = (&supervisor.cluster, supervisor.config() + SERVER + SEED);
    // Enabled, as the installer of k3s leaves it, so that it starts before the agent has done anything.
    let template = product.template(cluster.blank()?, "server")?.enable(&product.unit("server"));
    let old = lab.boot(template.config(&config).service())?;
    wait_joined(cluster, &old)?;
    old.reboot()?;
    wait_joined(cluster, &old)?;
    old.power_off()?;

    // Under a new name it clashes by its address.
    let renamed = product.template(old.spec().reimaged(), "server")?.hostname(&format!("{}b", old.name()));
    let renamed = lab.boot(renamed.config(&config).service())?;
    wait_for_fix(&renamed, "EtcdMemberStale", &format!("kubectl delete node {}`", old.name()))?;
    renamed.power_off()?;

    let host = lab.boot(product.template(old.spec().reimaged(), "server")?.config(&config).service())?;
    wait_for_fix(&host, "EtcdMemberStale", &format!("kubectl delete node {}", host.name()))?;
    ensure_nothing_founded(product, &host)?;
    delete_node(&supervisor, &host)?;
    wait_joined(cluster, &host)?;
    leave_shared_cluster(&supervisor, &host)
}

fn a_removed_server_stays_out_with_its_data(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, unit) = (&supervisor.cluster, product.unit("server"));
    let spec = product.template(cluster.blank()?, "server")?.config(&(supervisor.config() + SERVER));
    let host = boot_joined(lab, cluster, spec.service())?;
    wait_active(&host, &unit)?;
    delete_node(&supervisor, &host)?;
    host.wait_reason("Left")?;
    host.reboot()?;
    host.wait_reason("Left")?;
    throughout(seconds(8), "it stays out, and keeps its data", || {
        ensure!(cluster.find_node(host.name())?.is_none(), "its Node is back");
        host.sh(&format!("test -e {}", product.data("server/db/etcd/member/wal"))).map(drop)
    })?;
    join(&host)?;
    wait_joined(cluster, &host)?;
    leave_shared_cluster(&supervisor, &host)
}

fn data_is_found_wherever_a_unit_puts_it(lab: &Lab, product: Product) -> Result<()> {
    let host = lab.boot(product.template(HostSpec::new(&lab.network()?)?, "server")?)?;
    host.write("/srv/cluster data/server/db/state.db", "")?;
    host.write("/srv/site.yaml.d/10-data.yaml", "d: /srv/cluster data\n")?;
    let prefix = product.to_string().to_uppercase();
    host.write("/srv/site.env", format!("{prefix}_DATA_DIR='/srv/cluster data'\n"))?;
    let start = format!("ExecStart=/usr/local/bin/{product} server");
    for (lines, code) in [
        (format!("{start} --data-dir '/srv/cluster data' --disable traefik"), 3),
        (format!("{start} '-d=cluster data'\nWorkingDirectory=/srv"), 3),
        (format!("{start} --data-dir ${{DATA}}\nEnvironment='DATA=/srv/cluster data'"), 3),
        (format!("{start}\nEnvironmentFile=/srv/site.env"), 3),
        (format!("{start} --config /srv/site.yaml"), 3),
        (format!("{start}\nEnvironment={prefix}_CONFIG_FILE=/srv/site.yaml"), 3),
        (format!("{start} --data-dir /srv/nothing"), 0),
    ] {
        host.write(&format!("/etc/systemd/system/{product}-site.service"), format!("[Service]\n{lines}\n"))?;
        host.sh("systemctl daemon-reload")?;
        host.agent("reset --yes")?.exits(code).context(lines)?;
    }
    Ok(())
}
