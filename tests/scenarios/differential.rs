//! Real `kubeadm join` on one host and Muster on another, from the same input.

use anyhow::{Context, Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{
    Cluster, Host, HostSpec, Lab, Network, Stack, WAIVED_CHECKS, eventually, runtime, scenario,
};
use serde_json::{Value, json};

use crate::support::*;

pub const SCENARIOS: &[Scenario] =
    &[scenario!(the_same_input_gives_the_same_node).long(), scenario!(every_flag_of_kubeadm_join_is_known)];

/// Where the two may differ, and why.
const DIFFERENCES: &[(&str, &str)] = &[
    ("/annotations/muster.dev~1labels", "Muster lists the labels that it may remove later"),
    ("/annotations/muster.dev~1taints", "and the taints that the Node was given"),
];

/// Two spellings of one path, since /var/run is a link to /run.
const SAME_SOCKET: (&str, &str) = ("unix:///var/run/", "unix:///run/");

const BY_TOKEN: &str =
    "discovery: {bootstrapToken: {apiServerEndpoint: '@SERVER', token: @TOKEN, caCertHashes: [@PIN]}}";
const FILES: &[(&str, &str)] = &[
    (
        "/root/discovery.conf",
        "clusters: [{name: '', cluster: {server: 'https://@SERVER', certificate-authority-data: @CA}}]",
    ),
    (
        "/root/patches/kubeletconfiguration0.yaml",
        "maxPods: 70\nevictionHard: {memory.available: 50Mi}\n---\npodsPerCore: 40",
    ),
    (
        "/root/patches/kubeletconfiguration1+merge.json",
        r#"{"maxPods": 71, "evictionHard": {"imagefs.available": "1Mi"}}"#,
    ),
    ("/root/patches/kubeletconfiguration2+json.yaml", "- {op: add, path: /clusterDNS/-, value: 10.96.0.11}"),
    ("/root/patches/etcd.yaml", "metadata: {annotations: {for: control-planes}}"),
    ("/root/patches/README.md", "no patch"),
];

/// The arguments after `join`, and the rest of the JoinConfiguration at `/root/join.yaml`.
fn cases() -> Vec<(&'static str, String)> {
    let line = |arguments| (arguments, String::new());
    let file = |text: String| ("--config /root/join.yaml", text);
    vec![
        line("@SERVER --token @TOKEN --discovery-token-ca-cert-hash @PIN"),
        line(
            "@SERVER --discovery-token @TOKEN --tls-bootstrap-token @TOKEN --discovery-token-unsafe-skip-ca-verification \
             --node-name @HOST-named --cri-socket unix:///run/@RUNTIME/@RUNTIME.sock --v=2 --patches /root/patches",
        ),
        line("--discovery-file /root/discovery.conf --tls-bootstrap-token @TOKEN"),
        line("--discovery-file /root/admin.conf"),
        file(format!(
            "apiVersion: kubeadm.k8s.io/v1beta3\n{BY_TOKEN}\nnodeRegistration:\n  \
             taints: [{{key: gpu, value: 'on', effect: NoSchedule}}]\n  kubeletExtraArgs:\n    \
             {{node-labels: 'pool=gpu,rack=1', max-pods: '64', node-ip: '@IPV6,@IPV4', root-dir: /var/lib/kubelet}}"
        )),
        // As Cluster API writes it.
        file(
            "apiVersion: kubeadm.k8s.io/v1beta4\npatches: {directory: /root/patches}\n\
             discovery: {file: {kubeConfigPath: /root/discovery.conf}, tlsBootstrapToken: @TOKEN}\n\
             timeouts: {tlsBootstrap: 5m0s}\nnodeRegistration:\n  name: '@HOST'\n  imagePullPolicy: IfNotPresent\n  \
             taints: [{key: node.cluster.x-k8s.io/uninitialized, effect: NoSchedule}]\n  kubeletExtraArgs:\n    \
             [{name: cloud-provider, value: external}, {name: provider-id, value: 'lab://@HOST'}]"
                .into(),
        ),
        file(format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\n{BY_TOKEN}\n\
             nodeRegistration: {{kubeletExtraArgs: [{{name: node-ip, value: '::'}}]}}"
        )),
    ]
}

fn the_same_input_gives_the_same_node(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let blank = || cluster.blank().map(|spec| spec.stack(Stack::Dual).cni());
    let (theirs, ours) = (lab.boot(blank()?.kubeadm())?, lab.boot(blank()?)?);
    for (arguments, rest) in cases() {
        let arguments = format!("join {arguments} --ignore-preflight-errors {}", WAIVED_CHECKS.join(","));
        let joined = |host: &Host, program: &str, reset: &str| -> Result<Value> {
            let fill = filler(&cluster, host)?;
            FILES.iter().try_for_each(|(path, text)| host.write(path, fill(text)))?;
            host.write("/root/admin.conf", cluster.host().read("/etc/kubernetes/admin.conf")?)?;
            host.write("/root/join.yaml", fill(&format!("kind: JoinConfiguration\n{rest}")))?;
            host.sh(&format!("{program} {}", fill(&arguments)))?;
            let name = host.name().to_owned() + if arguments.contains("-named") { "-named" } else { "" };
            let seen = describe(&cluster, host, &name)?;
            host.sh(reset)?;
            cluster.delete_node(&name)?;
            Ok(seen)
        };
        let (expected, mut found) = std::thread::scope(|scope| {
            let expected = scope.spawn(|| joined(&theirs, "kubeadm", "kubeadm reset --force"));
            let found =
                joined(&ours, "muster-agent", "muster-agent reset --yes; rm /var/lib/muster/flags.json");
            anyhow::Ok((expected.join().ok().context("it panicked")??, found?))
        })?;
        for (pointer, _why) in DIFFERENCES {
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            found
                .pointer_mut(parent)
                .and_then(Value::as_object_mut)
                .map(|map| map.remove(&key.replace("~1", "/")));
        }
        ensure_same(
            &format!("from kubeadm to Muster, `{arguments}` {rest}"),
            &format!("{expected:#}"),
            &format!("{found:#}"),
        )?;
    }
    Ok(())
}

fn filler(cluster: &Cluster, host: &Host) -> Result<impl Fn(&str) -> String + use<>> {
    let values = [
        ("@SERVER", cluster.endpoint()),
        ("@TOKEN", cluster.token.to_string()),
        ("@PIN", cluster.pin.clone()),
        ("@CA", cluster.host().sh("base64 -w0 /etc/kubernetes/pki/ca.crt")?),
        ("@HOST", host.name().to_owned()),
        ("@RUNTIME", runtime::name().to_owned()),
        ("@IPV4", host.address().to_string()),
        ("@IPV6", Network::ipv6(host.address()).to_string()),
    ];
    Ok(move |text: &str| values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(mark, value)))
}

/// The Node and the kubelet's effective config, with marks for what is the host's own.
fn describe(cluster: &Cluster, host: &Host, name: &str) -> Result<Value> {
    let node = eventually("the Node to lose the taint of its start", || {
        let node = cluster.wait_ready_as(host, name)?;
        ensure!(!node.taints().iter().any(|taint| taint.contains("not-ready")), "it has not");
        Ok(node)
    })?;
    // Asked on the host, since a Node may have no address that the API server reaches.
    let ask = "for part in client-certificate client-key; do sed -n \"s/.*$part-data: //p\" /root/admin.conf | base64 -d; done >/root/admin.pem
               curl -fsSk --cert /root/admin.pem https://localhost:10250/configz";
    // A kubelet with a new certificate drops its connections, and with them any request that it is authorizing.
    let config = eventually("the kubelet to show its config", || host.sh(ask))?;
    let seen = json!({
        "addresses": node.0["status"]["addresses"],
        "labels": node.0["metadata"]["labels"],
        "annotations": node.0["metadata"]["annotations"],
        "taints": node.0["spec"]["taints"],
        "providerID": node.0["spec"]["providerID"],
        "config": serde_json::from_str::<Value>(&config)?,
    });
    let text = seen
        .to_string()
        .replace(SAME_SOCKET.0, SAME_SOCKET.1)
        .replace(&Network::ipv6(host.address()).to_string(), "@IPV6");
    Ok(serde_json::from_str(
        &text.replace(&host.address().to_string(), "@IPV4").replace(host.name(), "@HOST"),
    )?)
}

/// Each is taken, or refused in words of Muster's own.
fn every_flag_of_kubeadm_join_is_known(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?.kubeadm())?;
    let help = host.sh("kubeadm join --help")?;
    let (_, listing) = help.split_once("\nFlags:").context("kubeadm lists no flags")?;
    let flags = listing
        .lines()
        .filter_map(|line| line.split_whitespace().take(2).find(|word| word.starts_with("--")));
    let flags: Vec<_> = flags.filter(|flag| *flag != "--help").collect();
    ensure!(flags.len() > 15, "only {flags:?} were found");
    for flag in flags {
        let value = if ["--control-plane", "--dry-run"].contains(&flag) { "" } else { "=1" };
        // No server is named, and the network has none to discover.
        let joined = host.agent(&format!("join {flag}{value} --timeout 1s"))?;
        let imported = host.agent(&format!("config import 'kubeadm join 127.0.0.1:1 {flag}{value}'"))?;
        ensure!(
            !joined.mentions("unexpected argument") && !imported.mentions("no such flag"),
            "{joined}\n{imported}"
        );
    }
    Ok(())
}
