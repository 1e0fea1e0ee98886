//! Images come from a real registry on a lab host: through a mirror, and through a proxy.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, Host, Lab, PAUSE, eventually, runtime, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[scenario!(an_image_is_pulled_through_a_mirror_and_a_proxy).long()];

/// With a proxy on port 3128, which alone knows the name `inner.test`.
fn boot_registry(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    let config =
        "version: 0.1\nstorage: {filesystem: {rootdirectory: /root/images}}\nhttp: {addr: ':5000'}\n";
    let host = lab
        .boot(cluster.blank()?.file("/root/registry.yaml", config).file("/root/proxy.conf", "Port 3128\n"))?;
    host.sh("echo 127.0.0.1 inner.test >>/etc/hosts
             systemd-run --unit registry docker-registry serve /root/registry.yaml
             systemd-run --unit proxy tinyproxy -d -c /root/proxy.conf")?;
    let push = format!("lab-runtime push {PAUSE} 127.0.0.1:5000/team/app:1");
    eventually("the image to be pushed", || host.sh(&push))?;
    Ok(host)
}

fn run_from(cluster: &Cluster, host: &Host, registry: &str) -> Result<()> {
    let name = format!("{}-{}", host.name(), registry.replace('.', "-"));
    let command = ["/bin/sh", "-c", "while :; do sleep 3600; done", &format!("lab-pod={name}")];
    let image = format!("{registry}/team/app:1");
    let containers =
        json!([{"name": "main", "image": image, "imagePullPolicy": "Always", "command": command}]);
    let pod =
        json!({"metadata": {"name": name}, "spec": {"nodeName": host.name(), "containers": containers}});
    cluster.api.create("/api/v1/namespaces/default/pods", &pod)?;
    cluster.wait_pod(host, &name).map(drop)
}

fn an_image_is_pulled_through_a_mirror_and_a_proxy(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let registry = boot_registry(lab, &cluster)?;
    let config = |role: &str| format!("{}role: edge\nroles: {{edge: {{{role}}}}}\n", cluster.config());
    let mirror = format!("registry-mirrors: {{first.invalid: 'http://{}:5000'}}", registry.address());
    // Once the lab has imported its images, since the join restarts the runtime.
    let host = lab.boot(cluster.blank()?.config(&config(&mirror)).cni())?;
    host.sh("systemctl start muster-agent")?;
    wait_joined(&cluster, &host)?;
    run_from(&cluster, &host, "first.invalid")?;
    // Only containerd tells a mirror which registry it stands in for.
    ensure_mentions(
        &registry.journal("registry")?,
        if runtime::is_crio() { "cri-o" } else { "ns=first.invalid" },
    )?;

    let containers = container_ids(&host)?;
    let proxy = format!("proxy: 'http://{}:3128'", registry.address());
    host.write(
        CONFIG_FILE,
        config(&format!("registry-mirrors: {{second.invalid: 'http://inner.test:5000'}}, {proxy}")),
    )?;
    host.agent("apply")?.exits(0)?;
    ensure_same("the containers", &containers, &container_ids(&host)?)?;
    run_from(&cluster, &host, "second.invalid")?;
    let environment =
        || host.sh(&format!("tr '\\0' '\\n' </proc/{}/environ", host.unit(runtime::name(), "MainPID")?));
    let direct = environment()?.lines().filter(|line| line.starts_with("NO_PROXY=")).collect::<String>();
    for entry in ["10.244.0.0/16", "10.96.0.0/12", ".cluster.local", &cluster.vip.to_string()] {
        ensure!(direct.split(['=', ',']).any(|found| found == entry), "{entry} is not in {direct}");
    }

    host.write(CONFIG_FILE, config(""))?;
    host.agent("apply")?.exits(0)?;
    ensure!(!environment()?.contains("PROXY"), "the runtime still has the proxy");
    let left = host.sh("grep -rl 5000 /etc/containerd /etc/containers/registries.conf.d || true")?;
    ensure!(left.is_empty(), "mirrors are left in {left}");
    Ok(())
}
