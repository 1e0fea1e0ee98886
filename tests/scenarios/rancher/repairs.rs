//! Machines that are replaced, cloned, deleted, adopted or reset, and clusters that are rebuilt.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    CONFIG_FILE, ClusterSpec, Host, Lab, Product, RECORD_FILE, Supervisor, eventually, scenario, seconds,
    throughout,
};
use serde_json::json;

use super::support::*;
use crate::reset::{mount_volumes_now, volume_checksums};
use crate::support::{boot_joined, ensure_same, join, listing, wait_joined};

for_both_products!(
    a_replaced_machine_with_and_without_a_seed,
    a_cluster_rebuilt_behind_the_vip,
    a_reset_keeps_volumes_and_the_template,
    a_deleted_node_with_an_expired_token,
    a_clone_stays_out_or_joins_under_its_own_name,
    a_node_that_was_joined_by_hand_is_adopted,
);

pub const SCENARIOS: &[Scenario] = &[
    scenario!(k3s::a_replaced_machine_with_and_without_a_seed).long(),
    scenario!(rke2::a_replaced_machine_with_and_without_a_seed).long().full_only(),
    scenario!(k3s::a_cluster_rebuilt_behind_the_vip).long(),
    scenario!(rke2::a_cluster_rebuilt_behind_the_vip).long().full_only(),
    scenario!(k3s::a_reset_keeps_volumes_and_the_template),
    scenario!(rke2::a_reset_keeps_volumes_and_the_template).full_only(),
    scenario!(k3s::a_deleted_node_with_an_expired_token).long(),
    scenario!(rke2::a_deleted_node_with_an_expired_token).long().full_only(),
    scenario!(k3s::a_clone_stays_out_or_joins_under_its_own_name),
    scenario!(rke2::a_clone_stays_out_or_joins_under_its_own_name).full_only(),
    scenario!(k3s::a_node_that_was_joined_by_hand_is_adopted).full_only(),
    scenario!(rke2::a_node_that_was_joined_by_hand_is_adopted),
];

fn a_replaced_machine_with_and_without_a_seed(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, seeded) = (&supervisor.cluster, supervisor.config() + SEED);
    let replace = |old: &Host, config: &str| {
        old.power_off()?;
        lab.boot(product.template(old.spec().reimaged(), "agent")?.config(config).service())
    };
    let first = boot_joined(lab, cluster, supervisor.blank()?.config(&seeded).service())?;
    let (node, password) = (cluster.node(first.name())?, first.read(NODE_PASSWORD)?);
    ensure!(!SEED.contains(password.trim()), "the seed itself is the password");

    let second = replace(&first, &seeded)?;
    ensure!(wait_joined(cluster, &second)?.uid() == node.uid(), "the Node was made anew");

    let third = replace(&second, &supervisor.config())?;
    wait_for_fix(&third, "NodePasswordRejected", &format!("kubectl delete node {}", third.name()))?;
    ensure_out(product, &third)?;
    delete_node(&supervisor, &third)?;
    wait_joined(cluster, &third)?;
    ensure!(third.read(NODE_PASSWORD)? != password, "the password does not depend on the seed");
    Ok(())
}

fn a_cluster_rebuilt_behind_the_vip(lab: &Lab, product: Product) -> Result<()> {
    let shared = lab.shared_cluster()?;
    let (network, vip) = (Some(shared.network().clone()), shared.network().new_address()?);
    let old = Supervisor::start(
        lab,
        product,
        &lab.own_cluster(ClusterSpec { network, vip, ..Default::default() })?,
    )?;
    let host = boot_joined(lab, &old.cluster, old.worker()?)?;
    let pod = Pod::start(&old, &host)?;
    let volume = product.data("storage/pvc-1/data");
    host.write(&volume, "kept")?;
    old.host.power_off()?;
    old.cluster.host().power_off()?;

    let new = Supervisor::start_on(lab, product, &shared, old.host.spec().reimaged())?;
    host.wait_reason("CaMismatch")?;
    // What was trusted on first use is the old CA, so a short token cannot lead to the new one.
    host.write(CONFIG_FILE, new.config_with(&new.password) + "trust-on-first-use: true\n")?;
    host.agent("join --timeout 1m")?.fails_with(3, "CaMismatch")?;
    ensure_no_secret_sent(&new, &host)?;
    pod.ensure_still_running(&host)?;

    host.write(CONFIG_FILE, new.config())?;
    wait_joined(&new.cluster, &host)?;
    pod.ensure_gone(&host)?;
    ensure!(host.read(&volume)? == "kept", "the volume was changed");
    Pod::start(&new, &host).map(drop)
}

fn a_reset_keeps_volumes_and_the_template(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let mut spec = supervisor.blank()?.config(&supervisor.config());
    for script in
        ["agent-uninstall", "uninstall", "killall"].map(|job| format!("/usr/local/bin/{product}-{job}.sh"))
    {
        spec = spec
            .file(&script, "#!/bin/sh\ntouch /run/vendors-script-ran\n")
            .prepare(&format!("chmod +x {script}"));
    }
    let host = lab.boot(spec)?;
    join(&host)?;
    let pod = Pod::start(&supervisor, &host)?;
    let storage = product.data("storage/pvc-1");
    host.write(&format!("{storage}/data"), "kept")?;
    // Frozen, since the kubelet would tidy up after a pod that it does not know.
    host.sh("pkill -STOP -x 'kubelet|k3s-agent'")?;
    mount_volumes_now(&host, &format!("volume plain plain; mkdir local; mount --bind {storage} local"))?;
    let kept = [product.data("storage"), product.data("agent/images"), product.etc("config.yaml")].join(" ");
    let state = || -> Result<String> {
        Ok(listing(&host, &format!("{kept} /usr/local/bin {NODE_PASSWORD}"))?
            + "\n"
            + &volume_checksums(&host)?)
    };
    let before = state()?;

    let rehearsal = host.agent("reset --dry-run")?.text()?;
    ensure!(rehearsal.contains(&product.data("agent")), "the dry run does not name the state: {rehearsal}");
    pod.ensure_still_running(&host)?;
    let reset = host.agent("reset --yes")?;
    ensure_same("the volumes or the template", &before, &state()?)?;
    reset.exits(0)?;
    ensure_out(product, &host)?;
    pod.ensure_gone(&host)?;
    ensure!(!host.exists("/run/vendors-script-ran")?, "a script of the vendor's was run");
    let left = host
        .sh("grep -E ' /(var/lib/kubelet|run/k3s)/| /run/netns/cni-' /proc/self/mountinfo || true
         pgrep --list-name 'containerd|kubelet' || true; find /var/lib/kubelet -path '*/pods/*'")?;
    ensure!(left.is_empty(), "the reset left:\n{left}");

    join(&host)?;
    Pod::start(&supervisor, &host).map(drop)
}

fn a_deleted_node_with_an_expired_token(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (cluster, token) = (&supervisor.cluster, supervisor.new_token()?);
    let config = supervisor.config_with(&supervisor.pinned(&token.to_string()));
    let host = boot_joined(lab, cluster, supervisor.blank()?.config(&config).service())?;
    let secret = format!("/api/v1/namespaces/kube-system/secrets/bootstrap-token-{}", token.id);
    cluster.api.patch(&secret, &json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}}))?;
    // The API server remembers a good token for some seconds.
    let probe =
        format!("curl -sk -H 'Authorization: Bearer {token}' {}/v1-{product}/readyz", supervisor.url());
    eventually("the token to lapse", || host.sh(&format!("{probe} | grep 'not authorized'")))?;

    // While its Node exists, the certificate is enough.
    host.reboot()?;
    let old = wait_joined(cluster, &host)?;
    delete_node(&supervisor, &host)?;
    wait_for_fix(&host, "TokenRejected", "token")?;

    host.write(CONFIG_FILE, supervisor.config_with(&supervisor.pinned(&cluster.token.to_string())))?;
    ensure!(wait_joined(cluster, &host)?.uid() != old.uid(), "the Node was not deleted");
    Ok(())
}

fn a_clone_stays_out_or_joins_under_its_own_name(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let cluster = &supervisor.cluster;
    let original = boot_joined(lab, cluster, supervisor.worker()?)?;
    let pod = Pod::start(&supervisor, &original)?;
    let clone = lab.boot(cluster.blank()?.hostname(original.name()).disk_of(&original))?;
    // It has the original's node password, so only Muster keeps it out.
    clone.wait_reason("NameConflict")?;
    ensure!(!clone.is_active(&product.unit("agent"))?, "the clone's {product} runs");

    let name = format!("{}-clone", original.name());
    clone.write(CONFIG_FILE, format!("{}node-name: {name}\n", supervisor.config()))?;
    cluster.wait_ready_as(&clone, &name)?;
    let identity = format!("system:node:{}", original.name());
    for (request, _) in supervisor.requests_from(&clone)?.iter().filter(|(r, _)| r.user == identity) {
        ensure!(
            request.is_from_agent() && !request.is_write(),
            "the clone spoke as the original: {request:?}"
        );
    }
    ensure!(
        clone.read(NODE_PASSWORD)? != original.read(NODE_PASSWORD)?,
        "the clone kept the original's password"
    );
    pod.ensure_still_running(&original)?;
    wait_joined(cluster, &original).map(drop)
}

fn a_node_that_was_joined_by_hand_is_adopted(lab: &Lab, product: Product) -> Result<()> {
    let supervisor = supervisor(lab, product)?;
    let (unit, theirs) =
        (product.unit("agent"), supervisor.config() + "snapshotter: native\nnode-label: [pool=old]\n");
    let host = lab.boot(supervisor.blank()?.file(&product.etc("config.yaml"), theirs).enable(&unit))?;
    supervisor.cluster.wait_ready(&host)?;
    let pod = Pod::start(&supervisor, &host)?;
    let started = host.unit(&unit, "InvocationID")?;

    host.write(CONFIG_FILE, host.agent(&format!("config import {}", product.etc("config.yaml")))?.text()?)?;
    host.sh("systemctl start muster-agent")?;
    host.wait_reason("Ready")?;
    eventually("the record", || host.read(RECORD_FILE))?;
    throughout(seconds(3), "the node is left alone", || {
        ensure!(host.unit(&unit, "InvocationID")? == started, "{unit} was restarted");
        pod.ensure_still_running(&host)
    })?;

    // Muster's drop-in then holds this setting, and must get no more at a start.
    host.write("/etc/muster/config.d/more.yaml", "kubelet-args: [max-pods=120]")?;
    host.agent("apply")?.exits(0)?;
    host.sh(&format!("systemctl stop {unit}"))?;
    wait_active(&host, &unit)?;
    let drop_in = host.read(&product.etc("config.yaml.d/50-muster.yaml"))?;
    ensure!(!drop_in.contains("token-file"), "it names a token that Muster never wrote: {drop_in}");
    pod.ensure_still_running(&host)
}
