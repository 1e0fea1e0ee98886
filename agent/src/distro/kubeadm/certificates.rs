//! The certificates of a control plane: those that all share, and those that kubeadm makes for each.

use std::collections::BTreeMap;
use std::io;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::cluster_config::ClusterConfig;
use super::control_plane::Admission;
use super::token::refusal;
use crate::host::Host;
use crate::kube::Client;
use crate::model::{CaBundle, Problem, Reason, Result, Secret};

const UPLOAD: &str = "on a control-plane node run `kubeadm init phase upload-certs --upload-certs`, \
                      and set certificate-key to the key that it prints";
const SHARED: [&str; 6] =
    ["ca.crt", "ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key"];
const SHARED_BY_ETCD: [&str; 2] = ["etcd/ca.crt", "etcd/ca.key"];
/// kubeadm does not write them in one step, and stops at a damaged one.
const OWN: [&str; 3] = ["apiserver", "apiserver-kubelet-client", "front-proxy-client"];
/// With an external etcd, files of these names are the site's.
const OWN_FOR_ETCD: [&str; 4] =
    ["apiserver-etcd-client", "etcd/healthcheck-client", "etcd/peer", "etcd/server"];

type Files = BTreeMap<String, Secret>;

impl Admission<'_> {
    /// The files that `kubeadm init --upload-certs` left in the cluster, by name.
    pub async fn shared_certificates(&self) -> Result<Files> {
        let lacking =
            || Problem::new(Reason::WaitingForConfig, "a control-plane node needs certificate-key", UPLOAD);
        let key = self.certificate_key.ok_or_else(lacking)?;
        let read = async {
            Client::for_bootstrap(self.server, self.ca, self.token)?.system_secret("kubeadm-certs").await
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

    /// The same, or without a key those that were copied to the host, as Cluster API does.
    pub(super) async fn certificates(&self, host: &Host, config: &ClusterConfig) -> Result<Files> {
        let directory = config.certificates_directory();
        if self.certificate_key.is_some() || !host.exists(directory.join("ca.key"))? {
            let files = self.shared_certificates().await?;
            if config.names_external_etcd_ca() && !files.contains_key("external-etcd-ca.crt") {
                let next = "upload them again, and give kubeadm the cluster's own file with --config";
                return Err(Problem::new(
                    Reason::ControlPlaneFailed,
                    "the uploaded certificates lack those for the external etcd",
                    next,
                ));
            }
            return Ok(files);
        }
        let next = format!("copy it from a control-plane node; or {UPLOAD}");
        let unfit = |name: &str, why: &str| {
            Problem::new(Reason::WaitingForHost, format!("{} {why}", directory.join(name).display()), &next)
        };
        let mut files = Files::new();
        for name in
            SHARED.into_iter().chain(SHARED_BY_ETCD.into_iter().filter(|_| !config.has_external_etcd()))
        {
            let text = host.read_text(directory.join(name))?.ok_or_else(|| unfit(name, "is absent"))?;
            files.insert(name.replace('/', "-"), Secret::new(text));
        }
        let ca = files.get("ca.crt").and_then(|pem| CaBundle::from_pem(pem.expose().as_bytes()).ok());
        let is_clusters = ca.is_some_and(|ca| ca.shares_a_key_with(self.ca));
        is_clusters.then_some(files).ok_or_else(|| unfit("ca.crt", "is not this cluster's CA"))
    }
}

/// The control plane's pods see only that directory, so a link out of it would lead nowhere.
pub fn copy_linked_ca(host: &Host, config: &ClusterConfig) -> io::Result<()> {
    let path = config.certificates_directory().join("ca.crt");
    let linked = if host.path(&path).is_symlink() { host.read(&path)? } else { None };
    linked.map_or(Ok(()), |pem| host.write(&path, pem, 0o644))
}

pub fn remove_own(host: &Host, config: &ClusterConfig) -> io::Result<()> {
    let names = OWN.into_iter().chain(OWN_FOR_ETCD.into_iter().filter(|_| !config.has_external_etcd()));
    let pairs = names.flat_map(|name| {
        ["crt", "key"].map(|end| config.certificates_directory().join(format!("{name}.{end}")))
    });
    let kubeconfigs = ["admin", "controller-manager", "scheduler"]
        .map(|name| format!("/etc/kubernetes/{name}.conf").into());
    pairs.chain(kubeconfigs).try_for_each(|path| host.remove(path))
}

/// AES-256-GCM, with the nonce first.
fn unseal(key: &Secret, mut sealed: Vec<u8>) -> Option<Secret> {
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &hex::decode(key.expose()).ok()?).ok()?);
    let (nonce, body) = sealed.split_at_mut_checked(NONCE_LEN)?;
    let plain = key.open_in_place(Nonce::try_assume_unique_for_key(nonce).ok()?, Aad::empty(), body).ok()?;
    Some(Secret::new(String::from_utf8_lossy(plain)))
}
