//! k3s and RKE2. They join by themselves once given a config, so Muster checks first all that
//! would make them loop for ever, writes a drop-in, and starts the unit without waiting for it.

mod config;
mod data;
mod files;
mod inspect;
mod site;
mod supervisor;

use std::io;
use std::path::PathBuf;

pub use files::{PROTECTED_SYSCTLS, kubelet_config};

use crate::host::{Host, store};
use crate::model::{Distribution, Endpoint, K3sToken, NodeType, Settings, StateDirectory, Token, Trust};

/// Both products run their own containerd here.
pub const RUNTIME_SOCKET: &str = "/run/k3s/containerd/containerd.sock";
const PASSWORD: &str = "/etc/rancher/node/password";
/// The certificate that Muster got, for looking at the node until the unit has fetched its own.
const OWN_IDENTITY: &str = "/var/lib/muster/node.pem";
const RKE2_SUPERVISOR_PORT: u16 = 9345;
const API_PORT: u16 = 6443;

#[derive(Clone, Copy, Debug)]
pub struct K3s {
    /// `k3s` or `rke2`, as in paths and headers.
    product: &'static str,
    is_server: bool,
}

impl K3s {
    pub(super) fn new(distribution: Distribution, node_type: NodeType) -> Option<Self> {
        let product = match distribution {
            Distribution::K3s => "k3s",
            Distribution::Rke2 => "rke2",
            Distribution::Kubeadm | Distribution::Talos => return None,
        };
        Some(Self { product, is_server: node_type == NodeType::ControlPlane })
    }

    fn is_rke2(self) -> bool {
        self.product == "rke2"
    }

    pub(super) fn unit(self) -> &'static str {
        match (self.is_rke2(), self.is_server) {
            (false, false) => "k3s-agent.service",
            (false, true) => "k3s.service",
            (true, false) => "rke2-agent.service",
            (true, true) => "rke2-server.service",
        }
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

    pub(super) fn api(self, supervisor: &Endpoint) -> Endpoint {
        if self.is_rke2() { supervisor.with_port(API_PORT) } else { supervisor.clone() }
    }

    fn etc(self, name: &str) -> PathBuf {
        format!("/etc/rancher/{}/{name}", self.product).into()
    }

    fn agent_file(self, name: &str) -> PathBuf {
        format!("/var/lib/rancher/{}/agent/{name}", self.product).into()
    }

    fn drop_in(self) -> PathBuf {
        self.etc("config.yaml.d/50-muster.yaml")
    }

    fn token_file(self) -> PathBuf {
        self.etc("muster-token")
    }

    pub(super) fn credential_paths(self) -> Vec<PathBuf> {
        ["client-kubelet.crt", "client-kubelet.key", "server-ca.crt"].map(|name| self.agent_file(name)).into()
    }

    /// What ties the agent to one cluster, relative to its directory. The server list would go stale
    /// behind an unchanged VIP.
    fn agent_state(self, host: &Host) -> io::Result<Vec<PathBuf>> {
        let is_credential = |path: &PathBuf| {
            path.extension().is_some_and(|end| ["crt", "key", "kubeconfig"].iter().any(|known| end == *known))
        };
        let credentials = host.list(self.agent_file(""))?.into_iter().filter(is_credential);
        let lists = ["agent", "api-server-agent"]
            .map(|kind| format!("etc/{}-{kind}-load-balancer.json", self.product).into());
        Ok(credentials.filter_map(|path| path.file_name().map(PathBuf::from)).chain(lists).collect())
    }

    /// The binary, images, `storage`, the user's config and the node password all stay.
    pub(super) fn state_directories(self, host: &Host) -> io::Result<Vec<StateDirectory>> {
        let is_pods = |name: &PathBuf| name.to_string_lossy().starts_with("cni-");
        let namespaces =
            host.list("/run/netns")?.into_iter().filter_map(|path| path.file_name().map(PathBuf::from));
        let mut agent = self.agent_state(host)?;
        agent.extend(
            ["etc/kubelet.conf.d/50-muster.conf", "pod-manifests/kube-proxy.yaml"].map(PathBuf::from),
        );
        Ok(vec![
            StateDirectory::new("/run/k3s", &["containerd"]).holding_mounts(),
            StateDirectory::of("/run/netns", namespaces.filter(is_pods).collect()).of_mounts(),
            StateDirectory::of(self.agent_file(""), agent),
            StateDirectory::new(self.etc(""), &["config.yaml.d/50-muster.yaml", "muster-token"]),
            StateDirectory::new(store::DIRECTORY, &["node.pem"]),
        ])
    }
}
