//! Clusters that differ from what a plain `kubeadm init` leaves. Each gets workers and a second control plane.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use muster_lab::runner::{Scenario, Unavailable};
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, HostSpec, Lab, Network, Stack};
use muster_lab::{eventually, scenario, seconds, within};

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(dual_stack).long(),
    scenario!(ipv6_only).long(),
    scenario!(as_kubespray_leaves_it).long(),
    scenario!(anonymous_access_off_on_another_port).long(),
];

const DISCOVERY: &str = "/etc/muster/discovery.conf";

fn site(lab: &Lab, spec: ClusterSpec) -> Result<Cluster> {
    lab.own_cluster(ClusterSpec { leader_election: true, ..spec })
}

/// Joins a worker at boot, runs a pod on it, and does both again after a re-image.
fn worker_returns(lab: &Lab, cluster: &Cluster, configure: impl Fn(HostSpec) -> HostSpec) -> Result<Host> {
    let boot = |spec: HostSpec| -> Result<Host> {
        let host = boot_joined(lab, cluster, configure(spec).service().cni())?;
        ensure_addresses(cluster, &host)?;
        // The API server reaches the kubelet at the Node's address, and is let in by the cluster's CA.
        cluster.wait_logs(&cluster.run_pod(&host)?)?;
        Ok(host)
    };
    let old = boot(cluster.blank()?)?;
    old.power_off()?;
    boot(old.spec().reimaged())
}

fn ensure_addresses(cluster: &Cluster, host: &Host) -> Result<()> {
    let addresses = cluster.node(host.name())?.internal_ips();
    ensure!(addresses == cluster.stack.addresses(host.address()), "{} has {addresses:?}", host.name());
    Ok(())
}

/// The VIP stays with the first host.
fn spare(cluster: &Cluster, spec: HostSpec) -> HostSpec {
    spec.spare_control_plane(cluster.vip).prepare("rm /etc/keepalived/keepalived.conf")
}

/// The settings of a control plane, for certificates that have just been uploaded.
fn with_upload(cluster: &Cluster) -> Result<String> {
    let key = cluster.upload_all_certificates()?;
    Ok(format!("type: control-plane\ncertificate-key: '{key}'\n"))
}

/// Joins with these arguments. Its API server must then answer, and its kubelet use that one.
fn join_control_plane(lab: &Lab, cluster: &Cluster, spec: HostSpec, arguments: &str) -> Result<Host> {
    let host = lab.boot(spare(cluster, spec))?;
    host.agent(&format!("join {arguments} --wait ready --timeout 280s"))?.exits(0)?;
    let own_api = format!("https://{}", SocketAddr::new(cluster.stack.primary(host.address()), cluster.port));
    eventually("its API server", || host.sh(&format!("curl -gfsSk {own_api}/livez")))?;
    if lab.kubernetes_minor() >= 33 {
        ensure_mentions(&host.read(KUBECONFIG)?, &own_api)?;
    }
    let node = cluster.node(host.name())?;
    ensure!(node.label("node-role.kubernetes.io/control-plane").is_some(), "it is no control plane");
    ensure_addresses(cluster, &host)?;
    let left = host.sh(&format!("grep -rlF {} /run/muster /etc/kubernetes || true", cluster.token))?;
    ensure!(left.is_empty(), "the token is left in {left}");
    Ok(host)
}

fn dual_stack(lab: &Lab) -> Result<()> {
    let cluster = site(lab, ClusterSpec { stack: Stack::Dual, ..ClusterSpec::default() })?;
    let worker = worker_returns(lab, &cluster, |spec| spec.config(&cluster.config()))?;

    // The network gets another prefix.
    let old = Network::ipv6(worker.address());
    worker.sh(&format!("ip address add fd78::5/64 dev eth0 nodad; ip address del {old}/64 dev eth0"))?;
    join(&worker)?;
    eventually("the Node to have the new address", || {
        let addresses = cluster.node(worker.name())?.internal_ips();
        ensure!(
            addresses == [worker.address().into(), "fd78::5".parse::<std::net::IpAddr>()?],
            "it has {addresses:?}"
        );
        Ok(())
    })?;
    worker.power_off()?;

    an_upgrade_adds_no_address(lab, &cluster)?;
    let config = cluster.config() + &with_upload(&cluster)?;
    join_control_plane(lab, &cluster, cluster.blank()?.config(&config), "").map(drop)
}

fn an_upgrade_adds_no_address(lab: &Lab, cluster: &Cluster) -> Result<()> {
    let config = cluster.config() + "apply-changes: drain\n";
    let spec = cluster.blank()?.cni().config(&cluster.config()).file("/root/released", released_agent()?);
    let host = lab.boot(spec)?;
    host.sh("chmod +x /root/released; /root/released join --wait ready")?;
    let workload = Workload::start(cluster, &host)?;
    host.write(CONFIG_FILE, config)?;
    join(&host)?;
    host.agent("plan --exit-code")?.exits(0)?;
    workload.ensure_untouched()?;
    host.sh(&format!("systemctl stop kubelet; rm {CERTIFICATE}"))?;
    join(&host)?;
    let addresses = cluster.node(host.name())?.internal_ips();
    ensure!(addresses == Stack::Ipv4.addresses(host.address()), "it has {addresses:?}");
    host.power_off()
}

/// The control plane is joined as Cluster API does it: the CAs' keys as files, and no certificate key.
fn ipv6_only(lab: &Lab) -> Result<()> {
    let cluster = site(lab, ClusterSpec { stack: Stack::Ipv6, ..ClusterSpec::default() })?;
    worker_returns(lab, &cluster, |spec| spec.config(&cluster.config()))?.power_off()?;

    let join_config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ncontrolPlane: {{localAPIEndpoint: {{}}}}\n\
         discovery: {{bootstrapToken: {{apiServerEndpoint: '{}', token: {}, caCertHashes: ['{}']}}}}\n\
         patches: {{directory: /etc/patches}}\n",
        cluster.endpoint(),
        cluster.token,
        cluster.pin
    );
    let mut spec = cluster.blank()?.file("/root/join.yaml", join_config);
    spec = spec
        .file("/etc/patches/kube-scheduler+merge.yaml", "metadata: {annotations: {patched: by-the-site}}");
    let pairs =
        ["ca", "front-proxy-ca", "etcd/ca"].map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    for name in pairs.as_flattened().iter().map(String::as_str).chain(["sa.key", "sa.pub"]) {
        let path = format!("/etc/kubernetes/pki/{name}");
        spec = spec.file(&path, cluster.host().read(&path)?);
    }
    let host = join_control_plane(lab, &cluster, spec, "--config /root/join.yaml")?;
    ensure_mentions(&host.read("/etc/kubernetes/manifests/kube-scheduler.yaml")?, "by-the-site")
}

fn as_kubespray_leaves_it(lab: &Lab) -> Result<()> {
    let cluster = site(lab, ClusterSpec { like_kubespray: true, ..ClusterSpec::default() })?;
    let worker = worker_returns(lab, &cluster, |spec| spec.config(&cluster.config()))?;
    let as_kube_proxy = "curl -fsS --cacert /etc/kubernetes/ssl/ca.crt https://127.0.0.1:6443/version";
    worker.sh(as_kube_proxy)?;
    worker.reboot()?;
    wait_joined(&cluster, &worker)?;
    worker.sh(as_kube_proxy)?;
    worker.agent("reset --yes")?.exits(0)?;
    worker.try_sh(as_kube_proxy)?.exits(7)?;

    // A host that kubespray prepared has a balancer of its own, as a static pod.
    worker.write("/etc/kubernetes/manifests/nginx-proxy.yml", "")?;
    join(&worker)?;
    ensure!(!worker.is_active("muster-balance")?, "the port of the site's balancer was taken");
    worker.power_off()?;

    let key = Cluster::new_certificate_key()?;
    cluster.upload_certificates(&key)?;
    let early = lab.boot(spare(&cluster, cluster.blank()?.config(&cluster.config())))?;
    let refusal = early.agent(&format!("join --control-plane --certificate-key {key} --timeout 10s"))?;
    ensure!(refusal.mentions("external etcd") && !early.exists(KUBECONFIG)?, "{refusal}");
    early.power_off()?;

    let config = cluster.config() + &with_upload(&cluster)?;
    let old = join_control_plane(lab, &cluster, cluster.blank()?.config(&config), "")?;
    ensure!(!old.exists("/etc/kubernetes/manifests/etcd.yaml")?, "it has an etcd of its own");
    old.agent("reset --yes")?.fails_with(3, "HoldsDatastore")?;
    old.power_off()?;
    let host = lab.boot(spare(&cluster, old.spec().reimaged()).config(&config).service())?;
    within(seconds(300), "the re-imaged control plane to join", || host.has_reason("Ready"))?;
    cluster.through(&host).map(drop)
}

fn anonymous_access_off_on_another_port(lab: &Lab) -> Result<()> {
    if lab.kubernetes_minor() < 32 {
        return Err(Unavailable("anonymous access cannot be kept for the probes alone".into()).into());
    }
    let cluster = site(lab, ClusterSpec { anonymous_access: false, port: 8443, ..ClusterSpec::default() })?;
    let ca = cluster.host().sh("base64 -w0 /etc/kubernetes/pki/ca.crt")?;
    let discovery = format!(
        "clusters: [{{name: a, cluster: {{server: 'https://{}', certificate-authority-data: {ca}}}}}]\n\
         users: [{{name: a, user: {{token: {}}}}}]\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]\n\
         current-context: a\n",
        cluster.endpoint(),
        cluster.token
    );
    let config = format!("discovery-file: {DISCOVERY}\n");
    let worker = worker_returns(lab, &cluster, |spec| spec.config(&config).file(DISCOVERY, &discovery))?;
    worker.sh("systemctl stop muster-agent")?;
    worker.agent("reset --yes")?.exits(0)?;
    worker.write(CONFIG_FILE, cluster.config())?;
    ensure!(worker.agent("join --timeout 3s")?.exits(1)?.mentions("ca-file"), "a pin alone is not explained");
    worker.power_off()?;

    let config = config + &with_upload(&cluster)? + "control-plane-taint: false\n";
    let spec = cluster.blank()?.config(&config).file(DISCOVERY, &discovery);
    let host = join_control_plane(lab, &cluster, spec, "--apiserver-bind-port 8443")?;
    let taints = cluster.node(host.name())?.taints();
    ensure!(!taints.iter().any(|taint| taint.contains("control-plane")), "it has {taints:?}");
    Ok(())
}
