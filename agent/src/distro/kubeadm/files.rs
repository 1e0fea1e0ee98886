//! The kubelet's files, laid out so that certificate rotation and `kubeadm upgrade node` work.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::{
    BOOTSTRAP_KUBECONFIG, CA, CONFIG, FLAGS, FLAGS_VARIABLE, IDENTITY, KUBECONFIG, KUBELET, PKI, serving,
};
use crate::distro::{Applicant, Joining, SERVICE_NAME, partial_kubelet_config, to_yaml};
use crate::host::Host;
use crate::kube::{ApiError, Client};
use crate::model::{CaBundle, Endpoint, FileChange, LocalState, Secret, Settings, balancer, yaml};

const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// An upgrade writes `config.yaml` anew, so the node's own settings are also kept here.
pub(super) const DROP_INS: &str = "/var/lib/kubelet/muster.conf.d";
const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";

pub async fn cluster_kubelet_config(client: &Client) -> Result<Map<String, Value>, ApiError> {
    yaml::parse(client.system_config("kubelet-config", "kubelet").await?.as_bytes())
        .map_err(|_| ApiError::garbled())
}

/// The config fitted to this host, with the node's own settings over it.
pub fn fit_kubelet_config(
    host: &Host,
    mut config: Map<String, Value>,
    settings: &Settings,
) -> Map<String, Value> {
    // Pods cannot use systemd-resolved's stub; and a control plane's path may not exist here.
    match (config.get("resolvConf").and_then(Value::as_str), host.path(RESOLVED).exists()) {
        (None, true) => drop(config.insert("resolvConf".to_owned(), RESOLVED.into())),
        (Some(RESOLVED), false) => drop(config.remove("resolvConf")),
        _ => {}
    }
    overlay(&mut config, &settings.kubelet_config);
    config
}

fn overlay(base: &mut Map<String, Value>, over: &Map<String, Value>) {
    for (key, value) in over {
        match (base.get_mut(key), value) {
            (Some(Value::Object(base)), Value::Object(over)) => overlay(base, over),
            (_, Value::Null) => drop(base.remove(key)),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

pub fn files(joining: &Joining<'_>) -> io::Result<Vec<FileChange>> {
    let Applicant { host, cluster, .. } = joining.applicant;
    let server = if joining.balanced { balancer::endpoint()? } else { cluster.server.clone() };
    let config = if joining.credentials_only { Vec::new() } else { kubelet_files(joining)? };
    Ok([config, serving::files(joining)?, credential_files(host, &server, &cluster.ca, joining.identity)?]
        .concat())
}

/// The config and flags.
fn kubelet_files(joining: &Joining<'_>) -> io::Result<Vec<FileChange>> {
    let Joining { applicant: Applicant { settings, name, address, .. }, kubelet_minor, .. } = *joining;
    let socket = joining.runtime_socket.ok_or_else(|| io::Error::other("no container runtime answers"))?;
    let runtime = format!("unix://{}", socket.display());
    let mut config = joining.kubelet_config.clone();
    config.insert("containerRuntimeEndpoint".to_owned(), runtime.clone().into());
    let mut changes = vec![
        FileChange::Directory { path: KUBELET.into(), mode: 0o700 },
        FileChange::Directory { path: "/etc/kubernetes/manifests".into(), mode: 0o755 },
        FileChange::write(CONFIG, to_yaml(&config)?, 0o644),
        FileChange::write(
            INSTANCE_CONFIG,
            partial_kubelet_config(
                &[("containerRuntimeEndpoint".to_owned(), runtime.clone().into())].into_iter().collect(),
            )?,
            0o644,
        ),
    ];
    let mut flags = vec![format!("hostname-override={name}"), format!("node-ip={address}")];
    // Before 1.34 an upgrade knows no instance config, and would lose the socket.
    if kubelet_minor.is_none_or(|minor| minor < 34) {
        flags.push(format!("container-runtime-endpoint={runtime}"));
    }
    let labels: Vec<_> = settings.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let taints: Vec<_> = settings.taints.iter().map(ToString::to_string).collect();
    for (flag, list) in [("node-labels", labels), ("register-with-taints", taints)] {
        flags.extend((!list.is_empty()).then(|| format!("{flag}={}", list.join(","))));
    }
    // 1.29 takes this flag only with an alpha switch in its environment.
    if !settings.kubelet_config.is_empty() && kubelet_minor.is_none_or(|minor| minor >= 30) {
        changes.push(FileChange::write(
            format!("{DROP_INS}/50-role.conf"),
            partial_kubelet_config(&settings.kubelet_config)?,
            0o644,
        ));
        flags.push(format!("config-dir={DROP_INS}"));
    }
    flags.extend(settings.kubelet_args.iter().cloned());
    changes.push(FileChange::write(FLAGS, format!("{FLAGS_VARIABLE}=\"--{}\"\n", flags.join(" --")), 0o644));
    Ok(changes)
}

/// The CA, the certificate with its key, and last the kubeconfig.
pub fn credential_files(
    host: &Host,
    server: &Endpoint,
    ca: &CaBundle,
    identity: &Secret,
) -> io::Result<Vec<FileChange>> {
    let now = humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string();
    let dated = Path::new(PKI)
        .join(format!("kubelet-client-{}.pem", now.trim_end_matches('Z').replace(['T', ':'], "-")));
    let mut kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{
            "name": "default-cluster",
            "cluster": { "certificate-authority-data": BASE64_STANDARD.encode(ca.to_pem()) },
        }],
        "users": [{ "name": "default-auth", "user": { "client-certificate": IDENTITY, "client-key": IDENTITY } }],
        "contexts": [{ "name": "default-context", "context": { "cluster": "default-cluster", "user": "default-auth" } }],
        "current-context": "default-context",
    });
    point_at(&mut kubeconfig, server);
    let is_client_certificate = |path: &std::path::PathBuf| {
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("kubelet-client-"))
            && path != Path::new(IDENTITY)
    };
    let old = host.list(PKI)?.into_iter().filter(is_client_certificate).chain([BOOTSTRAP_KUBECONFIG.into()]);
    let mut changes: Vec<_> = old.map(|path| FileChange::Remove { path }).collect();
    changes.extend([
        FileChange::write(CA, ca.to_pem(), 0o644),
        FileChange::write(&dated, identity.expose(), 0o600),
        // Rotation fails if this is a regular file.
        FileChange::Link { path: IDENTITY.into(), target: dated.file_name().unwrap_or_default().into() },
        FileChange::write(KUBECONFIG, to_yaml(&kubeconfig)?, 0o600),
    ]);
    Ok(changes)
}

pub fn mendings(host: &Host, state: &LocalState) -> io::Result<Vec<FileChange>> {
    let mut changes = if state.configured { serving::clear_if_damaged(host)? } else { Vec::new() };
    // The kubeconfig holds a copy.
    if !host.exists(CA)? && host.read_value(CONFIG).is_some_and(|config| config.contains(CA)) {
        changes.extend(state.ca.as_ref().map(|ca| FileChange::write(CA, ca.to_pem(), 0o644)));
    }
    Ok(changes)
}

pub fn server_change(host: &Host, server: &Endpoint) -> io::Result<FileChange> {
    let mut kubeconfig: Value =
        yaml::parse(&host.read(KUBECONFIG)?.unwrap_or_default()).map_err(io::Error::other)?;
    point_at(&mut kubeconfig, server);
    Ok(FileChange::write(KUBECONFIG, to_yaml(&kubeconfig)?, 0o600))
}

fn point_at(kubeconfig: &mut Value, server: &Endpoint) {
    let clusters = kubeconfig.get_mut("clusters").and_then(Value::as_array_mut).into_iter().flatten();
    for cluster in clusters.filter_map(|entry| entry.get_mut("cluster")?.as_object_mut()) {
        cluster.insert("server".to_owned(), server.to_string().into());
        // A kubeadm API server's certificate does not name the balancer's address.
        if balancer::endpoint().is_ok_and(|balancer| balancer == *server) {
            cluster.insert("tls-server-name".to_owned(), SERVICE_NAME.into());
        }
    }
}

pub fn address_change(host: &Host, address: IpAddr) -> io::Result<FileChange> {
    const FLAG: &str = "--node-ip=";
    let flags = String::from_utf8_lossy(&host.read(FLAGS)?.unwrap_or_default()).into_owned();
    let changed = flags.split_once(FLAG).map(|(before, after)| {
        format!("{before}{FLAG}{address}{}", after.trim_start_matches(|c| c != ' ' && c != '"'))
    });
    Ok(FileChange::write(FLAGS, changed.unwrap_or(flags), 0o644))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cluster, Taint, TaintEffect};
    use crate::testing::{TestCa, TestHost};

    fn written(kubelet_minor: u32) -> TestHost {
        let settings = Settings {
            labels: [("pool".to_owned(), "gpu".to_owned())].into(),
            taints: vec![Taint { key: "gpu".into(), value: "true".into(), effect: TaintEffect::NoSchedule }],
            kubelet_args: vec!["max-pods=64".into()],
            kubelet_config: json!({ "maxPods": 7 }).as_object().unwrap().clone(),
            ..Settings::default()
        };
        let test = TestHost::new();
        let cluster = Cluster {
            ca: TestCa::new().bundle(),
            server: "10.0.0.100".parse().unwrap(),
            detour: false,
            peers: Vec::new(),
            answering_for: Default::default(),
            lasting_token: None,
            obstacle: None,
        };
        let joining = Joining {
            applicant: Applicant {
                host: &test.host,
                settings: &settings,
                cluster: &cluster,
                name: "w1",
                address: [10, 0, 0, 5].into(),
            },
            identity: &Secret::new(""),
            runtime_socket: Some(Path::new("/run/crio/crio.sock")),
            kubelet_minor: Some(kubelet_minor),
            kubelet_config: &settings.kubelet_config,
            credentials_only: false,
            balanced: false,
        };
        test.host.apply(&kubelet_files(&joining).unwrap()).unwrap();
        test
    }

    #[test]
    fn flags_suit_the_kubelets_version() {
        let role = "--node-labels=pool=gpu --register-with-taints=gpu=true:NoSchedule";
        let start = "KUBELET_KUBEADM_ARGS=\"--hostname-override=w1 --node-ip=10.0.0.5";
        assert_eq!(
            written(34).host.read_value(FLAGS).unwrap(),
            format!("{start} {role} --config-dir={DROP_INS} --max-pods=64\"")
        );
        assert_eq!(
            written(29).host.read_value(FLAGS).unwrap(),
            format!("{start} --container-runtime-endpoint=unix:///run/crio/crio.sock {role} --max-pods=64\"")
        );
    }

    #[test]
    fn a_new_address_changes_one_flag() {
        let test = written(34);
        let before = test.host.read_value(FLAGS).unwrap();
        test.host.apply(&[address_change(&test.host, "fd00::9".parse().unwrap()).unwrap()]).unwrap();
        assert_eq!(test.host.read_value(FLAGS).unwrap(), before.replace("10.0.0.5", "fd00::9"));
    }

    #[test]
    fn the_nodes_config_merges_into_the_clusters_by_key() {
        let object = |value: Value| value.as_object().unwrap().clone();
        let mut config =
            object(json!({ "evictionHard": { "a": "1", "b": "2" }, "clusterDNS": ["x"], "new": 1 }));
        overlay(&mut config, &object(json!({ "evictionHard": { "b": "3" }, "clusterDNS": ["y"] })));
        assert_eq!(
            json!(config),
            json!({ "evictionHard": { "a": "1", "b": "3" }, "clusterDNS": ["y"], "new": 1 })
        );
    }

    #[test]
    fn text_stays_text_for_the_kubelets_yaml_1_1_reader() {
        for text in ["on", "no", "y", "0644", "1e3", "1_000", "~", "2"] {
            assert_ne!(to_yaml(&json!({ "a": text })).unwrap(), format!("a: {text}\n"));
        }
    }
}
