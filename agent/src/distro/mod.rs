//! What differs between Kubernetes distributions. A distribution reads its own files, finds its
//! cluster and names the files to write or clear; the loop does the writing and the deleting.

pub mod k3s;
pub mod kubeadm;
mod talos;

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use self::k3s::K3s;
use crate::host::Host;
use crate::host::processes::Process;
use crate::host::systemd::{Invocation, Unit};
use crate::kube::{ApiError, CertificateRequest, Client};
use crate::model::{
    CaBundle, Cluster, Datastore, Distribution, Endpoint, FileChange, LocalState, Mounts, NodeType, Problem,
    Reason, Record, Secret, Settings, StateDirectory, Trust,
};

pub const PODS: &str = "/var/lib/kubelet/pods";
/// Every API server's certificate has this name, at whichever address it is reached.
pub const SERVICE_NAME: &str = "kubernetes.default.svc";

/// Talos workers are kubeadm workers with a kubelet config of their own, and RKE2 is k3s by another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distro {
    pub distribution: Distribution,
    pub node_type: NodeType,
}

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

/// Who asks which cluster for a certificate.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub cluster: &'a Cluster,
    pub name: &'a str,
    pub address: IpAddr,
}

/// All that goes into a joining node's files. Each value is decided once, for every component.
pub struct Joining<'a> {
    pub applicant: Applicant<'a>,
    pub identity: &'a Secret,
    pub runtime_socket: Option<&'a Path>,
    pub kubelet_minor: Option<u32>,
    /// The cluster's, with the node's own over it.
    pub kubelet_config: &'a Map<String, Value>,
    /// Leave the kubelet's config and flags as they are.
    pub credentials_only: bool,
    pub balanced: bool,
}

impl Distro {
    /// What the node is, if it is joined; otherwise what the settings or the host's units say.
    pub fn of(host: &Host, settings: &Settings, record: Option<&Record>, datastore: &Datastore) -> Self {
        let joined = record.filter(|record| record.name.is_some() || record.begun.is_some());
        let distribution = match (joined.map(|record| record.distribution), settings.distribution) {
            (Some(was), Some(wanted)) if !was.is_rancher() && !wanted.is_rancher() => wanted,
            (was, wanted) => was.or(wanted).or_else(|| host.rancher_product()).unwrap_or_default(),
        };
        let k3s = K3s::new(distribution, NodeType::Worker);
        let node_type = match (joined, k3s) {
            // For k3s the type picks the unit, and the wrong one could found a cluster.
            (Some(record), Some(_)) => record.node_type,
            (None, Some(k3s))
                if k3s.runs_as_agent(host) && k3s.inspect(host).is_ok_and(|seen| seen.state.present) =>
            {
                NodeType::Worker
            }
            _ if *datastore != Datastore::Absent => NodeType::ControlPlane,
            _ => settings.node_type,
        };
        Self { distribution, node_type }
    }

    pub fn k3s(self) -> Option<K3s> {
        K3s::new(self.distribution, self.node_type)
    }

    /// The unit that runs the kubelet.
    pub fn unit(self) -> &'static str {
        self.k3s().map_or(kubeadm::UNIT, K3s::unit)
    }

    pub fn inspect(self, host: &Host) -> Inspection {
        let read = self.k3s().map_or_else(|| kubeadm::inspect(host), |k3s| k3s.inspect(host));
        read.unwrap_or_else(|error| {
            let credentials = crate::model::Credentials::Unknown(error.to_string());
            Inspection {
                state: LocalState { present: true, credentials, ..LocalState::default() },
                ..Inspection::default()
            }
        })
    }

    /// A client for the Kubernetes API of the cluster that is joined at `server`.
    pub fn client(
        self,
        server: &Endpoint,
        ca: &CaBundle,
        identity: Option<&Secret>,
        name: Option<&str>,
    ) -> Result<Client, ApiError> {
        match self.k3s() {
            Some(k3s) => Client::named(&k3s.api(server), ca, identity, Some(SERVICE_NAME)),
            None => Client::named(server, ca, identity, name),
        }
    }

    /// Has the endpoint prove its CA. A secret goes out only after that.
    pub async fn contact(
        self,
        endpoint: &Endpoint,
        trust: &Trust,
        token: Option<&Secret>,
    ) -> Result<Contact, Problem> {
        match self.k3s() {
            Some(k3s) => k3s.contact(endpoint, trust, token).await,
            None => kubeadm::contact(endpoint, trust, token).await,
        }
    }

    /// Tries the token, without side effects.
    pub async fn try_token(self, contact: &Contact, token: &Secret) -> Result<(), Problem> {
        match self.k3s() {
            Some(k3s) => k3s.try_token(&contact.endpoint, &contact.ca, token).await,
            None => kubeadm::try_token(&contact.endpoint, &contact.ca, token).await,
        }
    }

    /// The node's client certificate and its key, as one PEM text.
    pub async fn certify(
        self,
        applicant: Applicant<'_>,
        token: &Secret,
        request: &mut CertificateRequest,
    ) -> Result<Secret, Problem> {
        match self.k3s() {
            Some(k3s) => k3s.certify(applicant, token, request).await,
            None => kubeadm::certify(applicant.cluster, token, request).await,
        }
    }

    /// The kubelet config that the cluster gives its nodes. Only kubeadm's give one.
    pub async fn published_config(self, client: &Client) -> Result<Map<String, Value>, ApiError> {
        match self.distribution {
            Distribution::Kubeadm => kubeadm::cluster_kubelet_config(client).await,
            _ => Ok(Map::new()),
        }
    }

    /// The config that the kubelet will run with, as far as Muster has a hand in it.
    pub fn kubelet_config(
        self,
        host: &Host,
        published: Map<String, Value>,
        settings: &Settings,
        cgroup_driver: Option<&str>,
    ) -> Map<String, Value> {
        let base = match self.distribution {
            Distribution::Kubeadm => published,
            Distribution::Talos => talos::kubelet_config(settings, cgroup_driver),
            Distribution::K3s | Distribution::Rke2 => return k3s::kubelet_config(settings),
        };
        kubeadm::fit_kubelet_config(host, base, settings)
    }

    pub fn files(self, joining: &Joining<'_>) -> io::Result<Vec<FileChange>> {
        self.k3s().map_or_else(|| kubeadm::files(joining), |k3s| k3s.files(joining))
    }

    /// What a kubelet would fail on at every start, as far as it can be put right without the cluster.
    pub fn mendings(self, host: &Host, state: &LocalState) -> io::Result<Vec<FileChange>> {
        self.k3s().map_or_else(|| kubeadm::mendings(host, state), |_| Ok(Vec::new()))
    }

    /// Whether the kubelet waits for the cluster to sign its serving certificate. k3s signs it itself.
    pub(crate) fn awaits_serving_certificate(self, host: &Host) -> bool {
        self.k3s().is_none() && kubeadm::awaits_serving_certificate(host)
    }

    /// The process that is the kubelet. RKE2 runs it as a child, and outlives it.
    pub(crate) fn kubelet_process(self, host: &Host, unit: &Unit) -> Option<Process> {
        let main = unit.main_process()?;
        if self.distribution == Distribution::Rke2 { host.child(main, "kubelet") } else { Some(main) }
    }

    pub fn server_change(self, host: &Host, server: &Endpoint) -> io::Result<FileChange> {
        self.k3s()
            .map_or_else(|| kubeadm::server_change(host, server), |k3s| k3s.change(host, "server", server))
    }

    pub fn address_change(self, host: &Host, address: IpAddr) -> io::Result<FileChange> {
        self.k3s().map_or_else(
            || kubeadm::address_change(host, address),
            |k3s| k3s.change(host, "node-ip", &address),
        )
    }

    /// The files to keep a copy of, for a person who finds that a repair was a mistake.
    pub fn credential_paths(self) -> Vec<PathBuf> {
        self.k3s().map_or_else(kubeadm::credential_paths, K3s::credential_paths)
    }

    /// What a reset deletes, in order.
    pub fn state_directories(self, host: &Host) -> io::Result<Vec<StateDirectory>> {
        let own =
            self.k3s().map_or_else(|| Ok(kubeadm::state_directories()), |k3s| k3s.state_directories(host))?;
        // CSI drivers stage volumes there, beside files of their own that stay.
        let staged = StateDirectory::new("/var/lib/kubelet/plugins", &[]).holding_mounts();
        Ok([vec![kubelet_state(), staged], own].concat())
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
    let moved =
        || products.iter().flatten().find_map(|product| product.server_files(host, units).transpose());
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

/// Only the kubelet's own entries are named: anything else in its directory, such as a CSI
/// driver's files, may be where a volume is kept.
fn kubelet_state() -> StateDirectory {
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
    StateDirectory { mounts: Mounts::BelowEntries, ..StateDirectory::new("/var/lib/kubelet", &entries) }
}

/// A kubelet config that holds only these keys.
fn partial_kubelet_config(keys: &Map<String, Value>) -> io::Result<String> {
    let mut config = keys.clone();
    config.retain(|_, value| !value.is_null());
    config.insert("apiVersion".to_owned(), "kubelet.config.k8s.io/v1beta1".into());
    config.insert("kind".to_owned(), "KubeletConfiguration".into());
    to_yaml(&config)
}

fn to_yaml(value: &impl serde::Serialize) -> io::Result<String> {
    serde_saphyr::to_string(value).map_err(io::Error::other)
}
