//! What the loop needs of a distribution.

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;

use super::{Applicant, Contact, Inspection, Keys, NodeSpec};
use crate::host::Host;
use crate::host::invocation::Flag;
use crate::host::processes::Process;
use crate::host::systemd::Unit;
use crate::kube::{ApiError, CertificateRequest, Client};
use crate::model::{
    CaBundle, Cluster, Distribution, Endpoint, Environment, Family, FileChange, K10Hash, NodeIp, NodePatch,
    NodeType, Record, Result, Secret, Settings, StaleMember, StateDirectory, Trust,
};

pub(crate) type Changes = Vec<FileChange>;

/// Signs a node's key.
#[async_trait]
pub(crate) trait Issuer: Send + Sync {
    /// The node's client certificate and its key, as one PEM text.
    async fn issue(&self, applicant: Applicant<'_>, request: &mut CertificateRequest) -> Result<Secret>;
}

/// A host that is to be a control plane, and has its node's certificate.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub applicant: Applicant<'a>,
    pub client: &'a Client,
    pub token: &'a Secret,
}

/// What a cluster expects of a node that joins it.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    /// The primary one first. Empty if the cluster does not tell.
    pub families: Vec<Family>,
    /// Its pods look for the API on this port of each node's loopback address, and nothing else will serve it.
    pub balancer_port: Option<u16>,
}

/// Where a node's pods run.
pub(crate) enum PodRuntime {
    /// At this socket, or else at a usual one.
    Separate(Option<PathBuf>),
    /// It stops with the kubelet's unit, and leaves its shims running.
    Bundled(&'static str),
    Docker,
}

/// One distribution, for one type of node. It names the files to write or clear; the loop does that.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn distribution(&self) -> Distribution;
    fn node_type(&self) -> NodeType;
    /// The unit that runs the kubelet.
    fn unit(&self) -> &'static str;

    fn inspect(&self, host: &Host) -> io::Result<Inspection>;

    fn kubelet_process(&self, _host: &Host, unit: &Unit) -> Option<Process> {
        unit.main_process()
    }

    /// The file of the serving certificate, if the kubelet waits for the cluster to sign one.
    fn awaited_certificate(&self, _host: &Host) -> Option<&'static str> {
        None
    }

    fn pod_runtime(&self, _host: &Host, socket: Option<PathBuf>) -> io::Result<PodRuntime> {
        Ok(PodRuntime::Separate(socket))
    }

    /// Where a bundled runtime keeps its images, and whether it does so as overlay mounts.
    fn own_image_store(&self, _host: &Host, _settings: &Settings) -> Option<(PathBuf, bool)> {
        None
    }

    /// Refuses a host whose own files would undo Muster's.
    fn check_site(&self, _host: &Host, _unit: &Unit) -> Result {
        Ok(())
    }

    /// Refuses a unit, or a version of its program, that would not read Muster's files.
    fn check_unit(&self, _unit: &Unit, _version: Option<&str>, _settings: &Settings) -> Result {
        Ok(())
    }

    /// The flags that the kubelet would get besides Muster's. `None` where the unit runs another program.
    fn site_flags(&self, _host: &Host, _unit: &Unit) -> Option<io::Result<Vec<Flag>>> {
        None
    }

    /// What the distribution's own config says in place of `node-ip`.
    fn default_node_ip(&self, _host: &Host, _settings: &Settings) -> Option<NodeIp> {
        None
    }

    /// Whether its own pod network would take the default route's interface, whatever the node's address.
    fn follows_default_route(&self, _host: &Host, _settings: &Settings) -> bool {
        false
    }

    /// The keys that the site's own files give the distribution.
    fn site_config(&self, _host: &Host) -> Keys {
        Keys::new()
    }

    /// Reads the settings as this distribution means them.
    fn adapt(&self, _settings: &mut Settings) {}

    /// Has the endpoint prove its CA. A secret goes out only after that.
    async fn contact(&self, endpoint: &Endpoint, trust: &Trust, token: Option<&Secret>) -> Result<Contact>;

    /// Without side effects.
    async fn try_token(&self, contact: &Contact, token: &Secret) -> Result;

    async fn layout(&self, _applicant: Applicant<'_>, _token: &Secret) -> Result<Layout> {
        Ok(Layout::default())
    }

    fn issuer(&self, token: Secret) -> Box<dyn Issuer>;

    /// Where the Kubernetes API is, for a cluster that is joined at an address which may have none.
    async fn api_servers(&self, _cluster: &Cluster, _token: &Secret) -> Vec<Endpoint> {
        Vec::new()
    }

    /// For the Kubernetes API of the cluster that is joined at `server`.
    fn client(
        &self,
        server: &Endpoint,
        ca: &CaBundle,
        identity: Option<&Secret>,
        server_name: Option<&str>,
    ) -> Result<Client, ApiError> {
        Client::named(server, ca, identity, server_name)
    }

    /// The kubelet config that the cluster gives its nodes.
    async fn published_config(&self, _client: &Client) -> Result<Keys, ApiError> {
        Ok(Keys::new())
    }

    /// The ranges of its Services and pods, as far as a node may know them.
    async fn networks(&self, client: &Client) -> Result<Vec<String>, ApiError> {
        client.api_service_addresses().await
    }

    /// The config that the kubelet will run with, as far as Muster has a hand in it.
    fn kubelet_config(&self, settings: &Settings, _environment: &Environment) -> Keys {
        settings.kubelet_config.clone()
    }

    /// Why a patch is left out of that config, if one is.
    fn patch_failure(&self, _settings: &Settings, _environment: &Environment) -> Option<String> {
        None
    }

    /// All that Muster owns on the node, but for its credentials. Pure.
    fn render(&self, settings: &Settings, environment: &Environment) -> NodeSpec;

    /// What else the host needs for the rendered files to work.
    fn prepare(&self, _host: &Host, _settings: &Settings) -> Changes {
        Vec::new()
    }

    /// Puts `identity` in place of any earlier one. The kubelet will use `server`.
    fn credentials(&self, node: Applicant<'_>, identity: &Secret, server: &Endpoint) -> io::Result<Changes>;

    /// What the kubelet would fail on at this start, as far as that can be put right without the cluster.
    fn before_start(&self, _host: &Host, _token: Option<&Secret>) -> io::Result<Changes> {
        Ok(Vec::new())
    }

    /// The rendered file that says which cluster the unit joins at each start, and as which node.
    fn start_config(&self) -> Option<PathBuf> {
        None
    }

    /// Keeps the next start from undoing this patch to the Node.
    fn relabel(&self, _host: &Host, _patch: &NodePatch) -> io::Result<Changes> {
        Ok(Vec::new())
    }

    /// Gives the token that the unit starts with the hash of a rotated CA.
    fn repin(&self, _host: &Host, _hash: &K10Hash) -> Changes {
        Vec::new()
    }

    /// Whether this is a server that its datastore has removed. A start would set its data aside.
    fn is_removed_server(&self, _host: &Host) -> bool {
        false
    }

    /// Whether the unit, started now, would make a cluster of its own.
    fn would_found_cluster(&self, _host: &Host) -> bool {
        false
    }

    /// The files to keep a copy of, for a person who finds that a repair was a mistake.
    fn credential_paths(&self) -> Vec<PathBuf>;

    /// Files that each hold one secret, which its unit might log.
    fn secret_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What a reset deletes besides the kubelet's own state, in order.
    fn state_directories(&self, host: &Host) -> io::Result<Vec<StateDirectory>>;

    /// The etcd member that an earlier life of this control-plane host has left.
    async fn find_old_member(&self, _candidate: Candidate<'_>) -> Result<Option<StaleMember>> {
        Ok(None)
    }

    async fn remove_old_member(&self, _candidate: Candidate<'_>, _id: &str) -> Result {
        Ok(())
    }

    /// Runs the `control_plane_tool` of the distribution's quirks on the joined node. Gives the server
    /// that its kubelet is to use from then on, if that is another.
    async fn promote(
        &self,
        _host: &Host,
        _: &Settings,
        _: &Record,
        _token: &Secret,
    ) -> Result<Option<Endpoint>> {
        Ok(None)
    }
}
