//! Turns a joined node into a control-plane node, by running kubeadm.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::token::refusal;
use crate::distro::to_yaml;
use crate::host::{Host, output_of, run_holding};
use crate::kube::Client;
use crate::model::versions;
use crate::model::{CaBundle, Endpoint, Problem, Reason, Record, Secret, Settings, minor_version};

/// On a tmpfs, and only while kubeadm runs: it holds the token and the certificate key.
const JOIN_CONFIG: &str = "/run/muster/kubeadm-join.yaml";
/// The same. With the token in this file, kubeadm needs no anonymous access to the cluster.
const DISCOVERY: &str = "/run/muster/kubeadm-discovery.conf";
/// kubeadm writes it after every certificate and kubeconfig.
const ETCD_MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";
const DEADLINE: Duration = Duration::from_secs(600);
const UPLOAD: &str = "on a control-plane node run `kubeadm init phase upload-certs --upload-certs`, \
                      and set certificate-key to the key that it prints";
/// What kubeadm makes for one node. It does not write them in one step, and stops at a damaged one.
const OWN_CERTIFICATES: &[&str] = &[
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "front-proxy-client",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
];

/// The cluster that is joined, and the secrets to join it with.
pub struct Admission<'a> {
    pub server: &'a Endpoint,
    pub ca: &'a CaBundle,
    pub token: &'a Secret,
    pub certificate_key: Option<&'a Secret>,
}

impl Admission<'_> {
    /// The files that `kubeadm init --upload-certs` left in the cluster, by name.
    pub async fn shared_certificates(&self) -> Result<BTreeMap<String, Secret>, Problem> {
        let lacking =
            || Problem::new(Reason::WaitingForConfig, "a control-plane node needs certificate-key", UPLOAD);
        let key = self.certificate_key.ok_or_else(lacking)?;
        let read = async {
            Client::with_token(self.server, self.ca, self.token)?.system_secret("kubeadm-certs").await
        };
        let sealed = read.await.map_err(|error| match error.code() {
            // Without an upload there is no role that allows reading it either.
            Some(403 | 404) => Problem::new(
                Reason::CertificateKeyExpired,
                "the cluster holds no uploaded certificates; they last two hours",
                UPLOAD,
            ),
            _ => refusal(self.server, &error),
        })?;
        let sealed = sealed.into_iter().filter(|(_, bytes)| !bytes.is_empty());
        sealed.map(|(name, bytes)| Some((name, unseal(key, bytes)?))).collect::<Option<_>>().ok_or_else(|| {
            let message = "certificate-key does not open the uploaded certificates; each upload has a key of its own";
            Problem::new(Reason::CertificateKeyRejected, message, UPLOAD)
        })
    }

    /// Runs kubeadm's control-plane phases. Running them again completes an interrupted run.
    pub async fn join(&self, host: &Host, record: &Record) -> Result<(), Problem> {
        self.join_as(host, record, &Settings::default()).await
    }

    pub(crate) async fn join_as(
        &self,
        host: &Host,
        record: &Record,
        settings: &Settings,
    ) -> Result<(), Problem> {
        let hide = |cause: String| {
            self.certificate_key.iter().fold(cause, |cause, key| cause.replace(key.expose(), "[hidden]"))
        };
        let next = "it is tried again; see `journalctl -u kubelet` for etcd's start";
        let failed =
            |error: io::Error| Problem::new(Reason::ControlPlaneFailed, hide(error.to_string()), next);
        // It lives on in kubeadm, so that one left by a killed agent is waited for.
        let lock = host.lock_kubeadm().await.map_err(failed)?;
        let prepared = host.exists(ETCD_MANIFEST).map_err(failed)?;
        if prepared {
            super::token::try_token(self.server, self.ca, self.token).await?;
        } else {
            self.shared_certificates().await?;
            remove_own_certificates(host).map_err(failed)?;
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
            .map_err(failed)
    }

    fn kubeconfig(&self) -> io::Result<String> {
        let cluster = json!({ "server": self.server, "certificate-authority-data": BASE64_STANDARD.encode(self.ca.to_pem()) });
        to_yaml(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": "kubernetes", "cluster": cluster }],
            "users": [{ "name": "token", "user": { "token": self.token.expose() } }],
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
            "discovery": { "file": { "kubeConfigPath": DISCOVERY }, "tlsBootstrapToken": self.token.expose() },
            "nodeRegistration": {
                "name": record.name,
                "criSocket": record.runtime_socket.as_ref().map(|socket| format!("unix://{}", socket.display())),
            },
            "controlPlane": { "localAPIEndpoint": { "advertiseAddress": record.address } },
        });
        if let Some(port) = settings.api_port {
            config["controlPlane"]["localAPIEndpoint"]["bindPort"] = port.into();
        }
        if settings.control_plane_taint == Some(false) {
            config["nodeRegistration"]["taints"] = json!([]);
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
    let text = client.system_config("kubeadm-config", "ClusterConfiguration").await;
    let text = text.map_err(|error| error.problem(client.endpoint()))?;
    let config: serde_json::Value = crate::model::yaml::parse(text.as_bytes()).unwrap_or_default();
    let is_shared = config["controlPlaneEndpoint"].as_str().is_some_and(|endpoint| !endpoint.is_empty());
    let message = "the cluster has no controlPlaneEndpoint, so it can have only one control-plane node";
    let next = "give it a VIP or load balancer as controlPlaneEndpoint first";
    if is_shared { Ok(()) } else { Err(Problem::new(Reason::ControlPlaneFailed, message, next)) }
}

pub async fn version() -> io::Result<String> {
    Ok(output_of("kubeadm", &["version", "--output=short"], Duration::from_secs(60)).await?.trim().to_owned())
}

fn remove_own_certificates(host: &Host) -> io::Result<()> {
    let pairs =
        OWN_CERTIFICATES.iter().flat_map(|name| ["crt", "key"].map(|end| format!("pki/{name}.{end}")));
    let kubeconfigs = ["admin", "controller-manager", "scheduler"].map(|name| format!("{name}.conf"));
    pairs.chain(kubeconfigs).try_for_each(|path| host.remove(format!("/etc/kubernetes/{path}")))
}

/// AES-256-GCM, with the nonce first.
fn unseal(key: &Secret, mut sealed: Vec<u8>) -> Option<Secret> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &hex::decode(key.expose()).ok()?).ok()?);
    let (nonce, body) = sealed.split_at_mut_checked(NONCE_LEN)?;
    let plain = key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::empty(), body).ok()?;
    Some(Secret::new(String::from_utf8_lossy(plain)))
}
