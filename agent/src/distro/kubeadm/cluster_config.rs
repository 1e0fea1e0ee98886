//! What a kubeadm cluster says about its own shape.

use std::path::{Path, PathBuf};

use ipnet::IpNet;
use itertools::Itertools;
use serde_json::Value;

use crate::distro::YAML;
use crate::host::Host;
use crate::kube::{ApiError, Client, Kubeconfig};
use crate::model::{Family, versions};

/// How the static pods are named that kubespray balances with.
const SITE_BALANCERS: [&str; 2] = ["nginx-proxy", "haproxy"];

/// The ClusterConfiguration. One that may not be read counts as kubeadm's defaults.
pub struct ClusterConfig(Value);

impl ClusterConfig {
    pub async fn read(client: &Client) -> Result<Self, ApiError> {
        let text = if_published(client, "kubeadm-config", "ClusterConfiguration").await?;
        Ok(Self::parse(&text))
    }

    pub fn parse(text: &str) -> Self {
        Self((YAML.read)(text.as_bytes()).unwrap_or_default().into())
    }

    /// Those of its Services, then those of its pods.
    pub fn subnets(&self) -> impl Iterator<Item = IpNet> {
        let lists =
            ["serviceSubnet", "podSubnet"].into_iter().filter_map(|key| self.0["networking"][key].as_str());
        lists.flat_map(|list| list.split(',')).filter_map(|subnet| subnet.trim().parse().ok())
    }

    pub fn families(&self) -> Vec<Family> {
        self.subnets().map(|subnet| Family::of(subnet.addr())).unique().collect()
    }

    pub fn certificates_directory(&self) -> PathBuf {
        let named = self.0["certificatesDir"].as_str().filter(|path| path.starts_with('/'));
        named.unwrap_or(super::CERTIFICATES).into()
    }

    pub fn has_external_etcd(&self) -> bool {
        self.0["etcd"]["external"].is_object()
    }

    pub fn names_external_etcd_ca(&self) -> bool {
        self.0["etcd"]["external"]["caFile"].as_str().is_some_and(|path| !path.is_empty())
    }

    pub fn has_shared_endpoint(&self) -> bool {
        self.0["controlPlaneEndpoint"].as_str().is_some_and(|endpoint| !endpoint.is_empty())
    }

    /// Whether a control plane's kubelet uses its own API server, so that an upgrade never shows it an older one.
    pub fn uses_local_api(&self, kubeadm_minor: u32) -> bool {
        let gate = self.0["featureGates"]["ControlPlaneKubeletLocalMode"].as_bool();
        gate.unwrap_or(kubeadm_minor >= versions::LOCAL_API_SERVER)
    }
}

/// The loopback port at which kube-proxy looks for the API, unless the host brings a balancer for it.
pub async fn unserved_proxy_port(host: &Host, client: &Client) -> Result<Option<u16>, ApiError> {
    let is_balancer =
        |name: &PathBuf| SITE_BALANCERS.iter().any(|start| name.to_string_lossy().starts_with(start));
    if host.names_in(super::MANIFESTS).unwrap_or_default().iter().any(is_balancer) {
        return Ok(None);
    }
    let text = if_published(client, "kube-proxy", "kubeconfig.conf").await?;
    let server = Kubeconfig::parse(text.as_bytes(), Path::new("/")).ok().map(|kubeconfig| kubeconfig.server);
    Ok(server.filter(|server| server.is_local_only()).map(|server| server.port()))
}

/// Empty if it is not.
async fn if_published(client: &Client, name: &str, key: &str) -> Result<String, ApiError> {
    match client.system_entries(name).await {
        Err(error) if error.code() == Some(403) => Ok(String::new()),
        entries => Ok(entries?.0.remove(key).unwrap_or_default()),
    }
}
