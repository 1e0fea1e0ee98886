//! Turns a joined node into a control-plane node, by running kubeadm.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::cluster_config::ClusterConfig;
use super::token::refusal;
use super::{MANIFESTS, certificates};
use crate::distro::to_yaml;
use crate::host::{Host, output_of, run_holding};
use crate::kube::Client;
use crate::model::versions;
use crate::model::{API_PORT, CaBundle, Endpoint, Problem, Reason, Record, Secret, Settings, minor_version};

/// On a tmpfs, and only while kubeadm runs: it holds the token and the certificate key.
const JOIN_CONFIG: &str = "/run/muster/kubeadm-join.yaml";
/// The same. With the token in this file, kubeadm needs no anonymous access to the cluster.
const DISCOVERY: &str = "/run/muster/kubeadm-discovery.conf";
const DEADLINE: Duration = Duration::from_secs(600);

/// The cluster that is joined, and the secrets to join it with.
pub struct Admission<'a> {
    pub server: &'a Endpoint,
    pub ca: &'a CaBundle,
    pub token: &'a Secret,
    pub certificate_key: Option<&'a Secret>,
}

impl Admission<'_> {
    /// Runs kubeadm's control-plane phases. Running them again completes an interrupted run.
    pub async fn join(&self, host: &Host, record: &Record) -> Result<(), Problem> {
        self.join_as(host, record, &Settings::default()).await.map(drop)
    }

    /// Gives the node's own API server, if its kubelet is to use that.
    pub(crate) async fn join_as(
        &self,
        host: &Host,
        record: &Record,
        settings: &Settings,
    ) -> Result<Option<Endpoint>, Problem> {
        let hide = |cause: String| {
            self.certificate_key.iter().fold(cause, |cause, key| cause.replace(key.expose(), "[hidden]"))
        };
        let next = "it is tried again; see `journalctl -u kubelet` for etcd's start";
        let failed =
            |error: io::Error| Problem::new(Reason::ControlPlaneFailed, hide(error.to_string()), next);
        // It lives on in kubeadm, so that one left by a killed agent is waited for.
        let lock = host.lock_kubeadm().await.map_err(failed)?;
        let read =
            async { ClusterConfig::read(&Client::for_bootstrap(self.server, self.ca, self.token)?).await };
        let cluster = read.await.map_err(|error| refusal(self.server, &error))?;
        // kubeadm writes it after every certificate and kubeconfig.
        let last_manifest = if cluster.has_external_etcd() { "kube-scheduler" } else { "etcd" };
        let prepared = host.exists(format!("{MANIFESTS}/{last_manifest}.yaml")).map_err(failed)?;
        if !prepared {
            self.certificates(host, &cluster).await?;
            certificates::remove_own(host, &cluster).map_err(failed)?;
            certificates::copy_linked_ca(host, &cluster).map_err(failed)?;
        }
        let minor = minor_version(&version().await.map_err(failed)?).unwrap_or(u32::MAX);
        // The kubelet is joined already, and kubeadm's preflight would object to just that.
        let wait = if minor >= versions::KUBEADM_V1BETA4 { ",kubelet-wait-bootstrap" } else { "" };
        let skipped = format!("--skip-phases=preflight,kubelet-start{wait}");
        let config = self.join_config(record, settings, minor, prepared).map_err(failed)?;
        // Also when `join --timeout` cuts the run short.
        let _secrets = Removed(host);
        host.write(JOIN_CONFIG, config, 0o600).map_err(failed)?;
        host.write(DISCOVERY, self.kubeconfig().map_err(failed)?, 0o600).map_err(failed)?;
        run_holding(lock, "kubeadm", &["join", "--config", JOIN_CONFIG, &skipped], DEADLINE)
            .await
            .map_err(failed)?;
        let own = settings.api_address.or(record.address).filter(|_| cluster.uses_local_api(minor));
        Ok(own.and_then(|ip| {
            SocketAddr::new(ip, settings.api_port.unwrap_or(API_PORT)).to_string().parse().ok()
        }))
    }

    fn kubeconfig(&self) -> io::Result<String> {
        let cluster = json!({ "server": self.server, "certificate-authority-data": BASE64_STANDARD.encode(self.ca.to_pem()) });
        let pem = BASE64_STANDARD.encode(self.token.expose());
        let user = match self.token.is_identity() {
            true => json!({ "client-certificate-data": pem, "client-key-data": pem }),
            false => json!({ "token": self.token.expose() }),
        };
        to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "kubernetes", "cluster": cluster }],
            "users": [{ "name": "token", "user": user }],
            "contexts": [{ "name": "join", "context": { "cluster": "kubernetes", "user": "token" } }],
            "current-context": "join",
        }))
    }

    fn join_config(
        &self,
        record: &Record,
        settings: &Settings,
        minor: u32,
        prepared: bool,
    ) -> io::Result<String> {
        let mut config = json!({
            "apiVersion": if minor >= versions::KUBEADM_V1BETA4 { "kubeadm.k8s.io/v1beta4" } else { "kubeadm.k8s.io/v1beta3" },
            "kind": "JoinConfiguration",
            "discovery": { "file": { "kubeConfigPath": DISCOVERY } },
            "nodeRegistration": {
                "name": record.name,
                "criSocket": record.runtime_socket.as_ref().map(|socket| format!("unix://{}", socket.display())),
            },
            "controlPlane": { "localAPIEndpoint": { "advertiseAddress": settings.api_address.or(record.address) } },
        });
        if !self.token.is_identity() {
            config["discovery"]["tlsBootstrapToken"] = self.token.expose().into();
        }
        if let Some(port) = settings.api_port {
            config["controlPlane"]["localAPIEndpoint"]["bindPort"] = port.into();
        }
        if settings.control_plane_taint == Some(false) {
            config["nodeRegistration"]["taints"] = json!([]);
        }
        if let Some(directory) = &settings.patches {
            config["patches"] = json!({ "directory": directory.to_string_lossy() });
        }
        // Once the certificates are here, the upload may expire.
        if let Some(key) = self.certificate_key.filter(|_| !prepared) {
            config["controlPlane"]["certificateKey"] = key.expose().into();
        }
        to_yaml(&config)
    }
}

/// Removes kubeadm's config when it is dropped.
struct Removed<'a>(&'a Host);

impl Drop for Removed<'_> {
    fn drop(&mut self) {
        for error in [JOIN_CONFIG, DISCOVERY].into_iter().filter_map(|path| self.0.remove(path).err()) {
            tracing::warn!("warning: {error}");
        }
    }
}

/// The check of kubeadm's preflight that is about the cluster: without a shared endpoint, a second
/// etcd member would only double the ways to lose quorum.
pub async fn require_shared_endpoint(client: &Client) -> Result<(), Problem> {
    joinable_config(client).await.map(drop)
}

pub(super) async fn joinable_config(client: &Client) -> Result<ClusterConfig, Problem> {
    let text = client.system_config("kubeadm-config", "ClusterConfiguration").await;
    let config = ClusterConfig::parse(&text.map_err(|error| error.problem(client.endpoint()))?);
    let message = "the cluster has no controlPlaneEndpoint, so it can have only one control-plane node";
    let next = "give it a VIP or load balancer as controlPlaneEndpoint first";
    config
        .has_shared_endpoint()
        .then_some(config)
        .ok_or_else(|| Problem::new(Reason::ControlPlaneFailed, message, next))
}

pub async fn version() -> io::Result<String> {
    Ok(output_of("kubeadm", &["version", "--output=short"], Duration::from_secs(60)).await?.trim().to_owned())
}
