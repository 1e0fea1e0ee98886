//! k3s and RKE2. They join by themselves once given a config, so Muster checks first all that
//! would make them loop for ever, writes a drop-in, and starts the unit without waiting for it.

mod backend;
mod config;
mod data;
mod files;
mod inspect;
mod site;
mod supervisor;
mod token_file;

use std::io;
use std::path::PathBuf;

pub use files::kubelet_config;

pub use super::PROTECTED_SYSCTLS;
use crate::host::Host;
use crate::model::{
    API_PORT, Distribution, K3sToken, NodeType, RKE2_SUPERVISOR_PORT, Settings, Token, Trust,
};

/// Both products run their own containerd here.
pub const RUNTIME_SOCKET: &str = "/run/k3s/containerd/containerd.sock";
const PASSWORD: &str = "/etc/rancher/node/password";
/// The certificate that Muster got, for looking at the node until the unit has fetched its own.
const OWN_IDENTITY: &str = "/var/lib/muster/node.pem";
const FLANNEL_INTERFACE: &str = "flannel-iface";

#[derive(Clone, Copy, Debug)]
pub struct K3s {
    /// `k3s` or `rke2`, as in paths and headers.
    product: &'static str,
    is_server: bool,
}

impl K3s {
    pub(super) fn new(distribution: Distribution, node_type: NodeType) -> Self {
        let product = if distribution == Distribution::Rke2 { "rke2" } else { "k3s" };
        Self { product, is_server: node_type == NodeType::ControlPlane }
    }

    fn is_rke2(self) -> bool {
        self.product == "rke2"
    }

    /// Takes the pin out of a `K10` token, and gives RKE2 its supervisor's port where the API's was meant.
    pub fn adapt(self, settings: &mut Settings) {
        if let (Token::Given(token), Trust::Unset | Trust::FirstUse) = (&settings.token, &settings.trust)
            && let Ok(K3sToken { hash: Some(hash), .. }) = K3sToken::parse(token.expose())
        {
            settings.trust = Trust::K10(hash);
        }
        for server in settings.servers.iter_mut().filter(|server| self.is_rke2() && server.port() == API_PORT)
        {
            *server = server.with_port(RKE2_SUPERVISOR_PORT);
        }
    }

    fn etc(self, name: &str) -> PathBuf {
        format!("/etc/rancher/{}/{name}", self.product).into()
    }

    fn agent_file(self, name: &str) -> PathBuf {
        format!("/var/lib/rancher/{}/agent/{name}", self.product).into()
    }

    fn server_file(self, name: &str) -> PathBuf {
        format!("/var/lib/rancher/{}/server/{name}", self.product).into()
    }

    fn drop_in(self) -> PathBuf {
        self.etc("config.yaml.d/50-muster.yaml")
    }

    fn token_file(self) -> PathBuf {
        self.etc("muster-token")
    }

    /// What ties the agent to one cluster, relative to its directory. The server list would go stale
    /// behind an unchanged VIP.
    fn agent_state(self, host: &Host) -> io::Result<Vec<PathBuf>> {
        let is_credential = |path: &PathBuf| {
            path.extension().is_some_and(|end| ["crt", "key", "kubeconfig"].iter().any(|known| end == *known))
        };
        let credentials = host.names_in(self.agent_file(""))?.into_iter().filter(is_credential);
        let lists = ["agent", "api-server-agent"]
            .map(|kind| format!("etc/{}-{kind}-load-balancer.json", self.product).into());
        Ok(credentials.chain(lists).collect())
    }
}
