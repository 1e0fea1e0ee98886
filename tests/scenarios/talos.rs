//! An ordinary Linux worker for a Talos control plane, from the files of the real `talosctl gen config`.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    CONFIG_FILE, Host, HostSpec, Lab, Network, Output, Stack, TalosFiles, eventually, scenario,
};

use crate::balancer::{ask_balancer, wait_until_learnt};
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(generated_files_are_judged_by_their_keys),
    scenario!(a_worker_joins_and_runs_a_pod).long(),
    scenario!(workers_get_the_families_of_the_service_subnets).long(),
];

/// The disk is the real machine's: however full it is, nothing may be evicted for it.
const LAB_KUBELET: &str = "kubelet-config:\n  imageGCHighThresholdPercent: 100\n  \
                           evictionHard: {nodefs.available: 0%, imagefs.available: 0%}\n";

fn endpoint() -> String {
    format!("https://{}:6443", Network::VIP)
}

fn import(host: &Host, file: &str) -> Result<Output> {
    host.write("/root/worker.yaml", file)?;
    host.agent("config import /root/worker.yaml")
}

/// A value of the last imported file's main document, as another YAML parser reads it.
fn field(host: &Host, path: &str) -> Result<String> {
    let keys: String = path.split('.').map(|key| format!("['{key}']")).collect();
    host.sh(&format!(
        "python3 -c \"import yaml; print(next(yaml.safe_load_all(open('/root/worker.yaml'))){keys})\""
    ))
}

fn generated_files_are_judged_by_their_keys(lab: &Lab) -> Result<()> {
    let another_node = r#"{"machine": {"network": {"hostname": "talos-7",
        "interfaces": [{"interface": "eth0", "addresses": ["10.77.0.207/24"]}]}}}"#;
    let arguments = ["--talos-version", "v1.11", "--config-patch-worker", another_node];
    let files = TalosFiles::generate(&endpoint(), &arguments)?;
    ensure!(files.worker.contains("talos-7"), "the patch had no effect");
    let host = lab.boot(HostSpec::new(&lab.network()?)?)?;

    let config = import(&host, &files.worker)?.text()?;
    let ca = host.sh(&format!("echo {} | base64 -d", field(&host, "cluster.ca.crt")?))?;
    for wanted in ca.lines().chain(["distribution: talos", &endpoint(), &field(&host, "cluster.token")?]) {
        ensure!(config.contains(wanted), "{wanted} is not in\n{config}");
    }
    for unwanted in
        ["talos-7", "10.77.0.207", &field(&host, "machine.token")?, &field(&host, "cluster.secret")?]
    {
        ensure!(!config.contains(unwanted), "{unwanted} is in\n{config}");
    }

    let mislabelled = import(&host, &files.worker.replacen("type: worker", "type: controlplane", 1))?;
    ensure!(mislabelled.stderr.contains("as a worker"), "there is no note: {mislabelled}");
    ensure_same("the config", &config, &mislabelled.text()?)?;

    for file in [files.control_plane.replacen("type: controlplane", "type: worker", 1), files.control_plane] {
        let refusal = import(&host, &file)?.exits(2)?;
        ensure!(refusal.stdout.is_empty() && refusal.mentions("secret of the control plane"), "{refusal}");
        ensure!(!refusal.mentions(&field(&host, "machine.ca.key")?), "the key is quoted: {refusal}");
    }
    let refusal = import(&host, &files.talosconfig)?.exits(2)?;
    ensure!(refusal.mentions("worker.yaml"), "the fix is not named: {refusal}");

    // talosctl itself lets this one through.
    let refusal =
        import(&host, &TalosFiles::generate("https://10.77.0.0.100:6443", &[])?.worker)?.exits(2)?;
    ensure!(refusal.stdout.is_empty() && refusal.mentions("IPv4"), "{refusal}");
    Ok(())
}

fn workers_get_the_families_of_the_service_subnets(lab: &Lab) -> Result<()> {
    let patch = r#"{"cluster": {"network": {"serviceSubnets": ["10.112.0.0/16", "fd96::/112"]}},
        "machine": {"features": {"kubePrism": {"port": 7446}}}}"#;
    let files = TalosFiles::generate(&endpoint(), &["--config-patch", patch])?;
    let cluster = lab.talos_cluster(&files)?;
    let by_ipv6 = format!("https://[{}]:6443", Network::ipv6(Network::VIP));
    let ipv6_only = files.worker.replace("- 10.112.0.0/16", "").replace(&endpoint(), &by_ipv6);
    for (stack, file) in [(Stack::Dual, &files.worker), (Stack::Ipv6, &ipv6_only)] {
        let spec = cluster.blank()?.stack(stack).cni();
        let host = lab.boot(spec.file("/etc/muster/config.d/lab.yaml", LAB_KUBELET))?;
        host.write(CONFIG_FILE, import(&host, file)?.exits(0)?.stdout)?;
        join(&host)?;
        let addresses = cluster.node(host.name())?.internal_ips();
        ensure!(addresses == stack.addresses(host.address()), "the Node has {addresses:?}");
        host.sh(&format!("curl -fsSk --cert {CERTIFICATE} https://127.0.0.1:7446/version"))?;
    }
    Ok(())
}

fn a_worker_joins_and_runs_a_pod(lab: &Lab) -> Result<()> {
    let services = r#"{"cluster": {"network": {"serviceSubnets": ["10.112.0.0/16"]}}}"#;
    let files =
        TalosFiles::generate(&endpoint(), &["--dns-domain", "talos.test", "--config-patch", services])?;
    let cluster = lab.talos_cluster(&files)?;
    let host = lab.boot(cluster.blank()?.cni().file("/etc/muster/config.d/lab.yaml", LAB_KUBELET))?;
    let anonymous = host.sh(&format!("curl -sk -o /dev/null -w '%{{http_code}}' {}/version", endpoint()))?;
    ensure!(anonymous == "401", "an anonymous request got {anonymous}");
    let maps = cluster.kubectl("get configmaps -A -o name")?;
    ensure!(
        !["cluster-info", "kubeadm", "kubelet"].iter().any(|name| maps.contains(name)),
        "there are {maps}"
    );

    host.write(CONFIG_FILE, import(&host, &files.worker)?.exits(0)?.stdout)?;
    host.sh("rm /root/worker.yaml; systemctl enable --now muster-agent")?;
    wait_joined(&cluster, &host)?;
    let pod = cluster.run_pod(&host)?;
    let resolver = host.read(&format!("/proc/{}/root/etc/resolv.conf", cluster.wait_pod(&host, &pod)?))?;
    ensure!(resolver.contains("nameserver 10.112.0.10\n"), "the pod's resolv.conf is {resolver}");
    ensure!(resolver.contains(" svc.talos.test"), "the pod's resolv.conf is {resolver}");

    // The kubelet serves the API server, and nobody else.
    cluster.wait_logs(&pod)?;
    let stranger = host.sh("curl -sk -o /dev/null -w '%{http_code}' https://127.0.0.1:10250/pods")?;
    ensure!(stranger == "401", "the kubelet gave a stranger {stranger}");

    // As Talos's kube-proxy and flannel ask: by the address 127.0.0.1, which its certificates name.
    host.sh(&format!(
        "curl -fsS --cacert /etc/kubernetes/pki/ca.crt --cert {CERTIFICATE} https://127.0.0.1:7445/version"
    ))?;

    let containers = container_ids(&host)?;
    host.write("/etc/muster/config.d/more.yaml", "kubelet-config: {maxPods: 150}\n")?;
    host.agent("apply")?.exits(0)?;
    ensure!(max_pods(&cluster, &host)? == "150", "a changed setting did not reach the kubelet");
    ensure_same("the containers", &containers, &container_ids(&host)?)?;

    wait_until_learnt(&host, &[cluster.host()])?;
    cluster.host().sh(&format!("ip address del {}/24 dev eth0", cluster.vip))?;
    host.reboot()?;
    eventually("the balancer to answer with the VIP gone", || ask_balancer(&host))?;
    wait_joined(&cluster, &host).map(drop)
}
