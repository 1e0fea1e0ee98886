//! What differs between Kubernetes distributions, each behind one trait.

mod backend;
mod deprecated;
pub mod k3s;
pub mod kubeadm;
pub(crate) mod runtime;
mod spec;
mod survey;
mod talos;
#[cfg(test)]
mod tests;

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

pub(crate) use self::backend::{Backend, Candidate, Changes, Issuer, Layout, PodRuntime};
pub use self::deprecated::*;
use self::k3s::K3s;
use self::kubeadm::Kubeadm;
pub(crate) use self::spec::{Baseline, Format, KUBELET_CONFIG, Keys, ManagedFile, NodeSpec, YAML};
pub use self::survey::Survey;
use crate::host::Host;
use crate::host::invocation::Invocation;
use crate::model::{
    CaBundle, Cluster, Credentials, Datastore, Distribution, Endpoint, LocalState, Mounts, NodeType, Phase,
    Problem, Reason, Record, Secret, Settings, StateDirectory, Trust,
};
use crate::net::http::Reply;

pub const PODS: &str = "/var/lib/kubelet/pods";
/// Every API server's certificate has this name, at whichever address it is reached.
pub const SERVICE_NAME: &str = "kubernetes.default.svc";
pub(crate) const HOW_TO_RETIRE: &str = "to retire a control-plane host, run `systemctl disable --now muster-agent`, \
                                        then `kubeadm reset` or the uninstall script of k3s or RKE2";
/// What a kubelet that protects the kernel's defaults insists on.
pub const PROTECTED_SYSCTLS: &[(&str, &str)] = &[
    ("kernel.keys.root_maxbytes", "25000000"),
    ("kernel.keys.root_maxkeys", "1000000"),
    ("kernel.panic", "10"),
    ("kernel.panic_on_oops", "1"),
    ("vm.overcommit_memory", "1"),
    ("vm.panic_on_oom", "0"),
];

/// The kubelet's files, and the credentials in them if they parse.
#[derive(Debug, Default)]
pub struct Inspection {
    pub state: LocalState,
    pub identity: Option<Secret>,
    /// A name that the server's certificate may have in place of its address.
    pub server_name: Option<String>,
    /// A balancer on this host, which may reach the cluster when `state.server` does not.
    pub local_server: Option<Endpoint>,
}

/// An endpoint that has proved its CA.
#[derive(Clone, Debug)]
pub struct Contact {
    pub endpoint: Endpoint,
    pub peer: Option<IpAddr>,
    pub ca: CaBundle,
    /// The endpoint that the cluster wants its nodes to use.
    pub advertised: Option<Endpoint>,
    /// The token in the form to keep on the node, where the distribution needs it at each start.
    pub lasting_token: Option<Secret>,
    /// Why the token is known not to work, if so.
    pub token_problem: Option<Problem>,
}

impl Contact {
    fn new(endpoint: &Endpoint, reply: &Reply, ca: CaBundle) -> Self {
        let (endpoint, peer) = (endpoint.clone(), reply.peer);
        Self { endpoint, peer, ca, advertised: None, lasting_token: None, token_problem: None }
    }
}

/// Who asks which cluster for a certificate.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub cluster: &'a Cluster,
    pub name: &'a str,
    pub address: IpAddr,
}

pub(crate) fn backend(distribution: Distribution, node_type: NodeType) -> Arc<dyn Backend> {
    match distribution {
        Distribution::Kubeadm | Distribution::Talos => Arc::new(Kubeadm { distribution, node_type }),
        Distribution::K3s | Distribution::Rke2 => Arc::new(K3s::new(distribution, node_type)),
    }
}

/// What the node is, if it is joined; otherwise what the settings or the host's units say.
pub(crate) fn detect(
    host: &Host,
    settings: &Settings,
    record: Option<&Record>,
    datastore: &Datastore,
) -> Arc<dyn Backend> {
    let joined = record.filter(|record| record.name.is_some() || record.phase() == Phase::Resetting);
    let distribution = match (joined.map(|record| record.distribution), settings.distribution) {
        (Some(was), Some(wanted)) if !was.is_rancher() && !wanted.is_rancher() => wanted,
        (was, wanted) => was.or(wanted).or_else(|| host.rancher_product()).unwrap_or_default(),
    };
    // The wrong unit could found a cluster.
    let picks_unit = distribution.quirks().unit_is_control_plane();
    let node_type = match joined {
        Some(record) if picks_unit => record.node_type,
        None if picks_unit && K3s::new(distribution, NodeType::Worker).is_joined_agent(host) => {
            NodeType::Worker
        }
        _ if *datastore != Datastore::Absent => NodeType::ControlPlane,
        _ => settings.node_type,
    };
    backend(distribution, node_type)
}

impl From<io::Error> for Inspection {
    /// What cannot be read is neither missing nor damaged.
    fn from(error: io::Error) -> Self {
        let credentials = Credentials::Unknown(error.to_string());
        Self { state: LocalState { present: true, credentials, ..LocalState::default() }, ..Self::default() }
    }
}

/// Whether the host holds a cluster's data, as far as its files tell.
pub fn datastore(host: &Host) -> Datastore {
    Datastore::of(evidence_of_data(host, &[]))
}

/// What shows that it does, wherever a unit may have put the data.
pub(crate) async fn find_datastore(host: &Host) -> io::Result<Option<String>> {
    evidence_of_data(host, &host.invocations(&["k3s", "rke2"]).await?)
}

fn evidence_of_data(host: &Host, units: &[Invocation]) -> io::Result<Option<String>> {
    let products =
        [Distribution::K3s, Distribution::Rke2].map(|product| K3s::new(product, NodeType::ControlPlane));
    let moved = || products.iter().find_map(|product| product.server_files(host, units).transpose());
    match host.datastore_evidence()? {
        None => Ok(moved().transpose()?.map(|path| format!("{} exists", path.display()))),
        found => Ok(found),
    }
}

/// `ca` is as the distribution's own tools would show it.
pub fn untrusted_ca(endpoint: &Endpoint, ca: &str, trust: &Trust, next: &str) -> Problem {
    let why =
        if *trust == Trust::Unset { "and the settings name no CA" } else { "which is not the trusted one" };
    Problem::new(Reason::CaMismatch, format!("{endpoint} shows the CA {ca}, {why}"), next)
}

/// What a reset deletes, in order. Of the kubelet's directory only its own entries are named: anything
/// else there, such as a CSI driver's files, may be where a volume is kept.
pub(crate) fn state_to_clear(backend: &dyn Backend, host: &Host) -> io::Result<Vec<StateDirectory>> {
    let entries = [
        "pods",
        "plugins/kubernetes.io",
        "plugins_registry",
        "device-plugins",
        "pod-resources",
        "image_manager",
        "actuated_pods_state",
        "allocated_pods_state",
        "cpu_manager_state",
        "dra_manager_state",
        "graceful_node_shutdown_state",
        "memory_manager_state",
        "pod_status_manager_state",
    ];
    let kubelet =
        StateDirectory { mounts: Mounts::BelowEntries, ..StateDirectory::new("/var/lib/kubelet", &entries) };
    // CSI drivers stage volumes there, beside files of their own that stay.
    let staged = StateDirectory::new("/var/lib/kubelet/plugins", &[]).holding_mounts();
    Ok([vec![kubelet, staged], backend.state_directories(host)?].concat())
}

/// What the node's files say now, as a config document.
pub(crate) fn settings_in_files(
    backend: &dyn Backend,
    host: &Host,
    settings: &Settings,
) -> io::Result<serde_json::Value> {
    let spec = backend.render(settings, &Default::default());
    spec.foresee(host, &spec).map(|(current, _)| current)
}

/// A kubelet config that holds only these keys; none, if there are none.
fn partial_kubelet_config(mut keys: Keys) -> Keys {
    if !keys.is_empty() {
        keys.retain(|_, value| !value.is_null());
        keys.insert("apiVersion".to_owned(), "kubelet.config.k8s.io/v1beta1".into());
        keys.insert("kind".to_owned(), "KubeletConfiguration".into());
    }
    keys
}

fn to_yaml(value: &impl serde::Serialize) -> io::Result<String> {
    serde_saphyr::to_string(value).map_err(io::Error::other)
}
