//! k3s and RKE2, as the loop sees them.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::supervisor::Login;
use super::{API_PORT, FLANNEL_INTERFACE, K3s, RUNTIME_SOCKET, files};
use crate::distro::{
    Applicant, Backend, Candidate, Changes, Contact, Inspection, Issuer, Keys, Layout, NodeSpec, PodRuntime,
    SERVICE_NAME,
};
use crate::host::processes::Process;
use crate::host::systemd::Unit;
use crate::host::{Host, store};
use crate::kube::{ApiError, Client};
use crate::model::versions;
use crate::model::{
    CaBundle, Cluster, Distribution, Endpoint, Environment, K10Hash, NodeIp, NodePatch, NodeType, Problem,
    Reason, Result, Secret, Settings, StaleMember, StateDirectory, Trust, minor_version,
};

#[async_trait]
impl Backend for K3s {
    fn distribution(&self) -> Distribution {
        if self.is_rke2() { Distribution::Rke2 } else { Distribution::K3s }
    }

    fn node_type(&self) -> NodeType {
        if self.is_server { NodeType::ControlPlane } else { NodeType::Worker }
    }

    fn unit(&self) -> &'static str {
        match (&self.is_rke2(), self.is_server) {
            (false, false) => "k3s-agent.service",
            (false, true) => "k3s.service",
            (true, false) => "rke2-agent.service",
            (true, true) => "rke2-server.service",
        }
    }

    fn inspect(&self, host: &Host) -> io::Result<Inspection> {
        self.read_state(host)
    }

    /// RKE2 runs it as a child, and outlives it.
    fn kubelet_process(&self, host: &Host, unit: &Unit) -> Option<Process> {
        if self.is_rke2() { host.child(unit.main_process()?, "kubelet") } else { unit.main_process() }
    }

    fn pod_runtime(&self, host: &Host, socket: Option<PathBuf>) -> io::Result<PodRuntime> {
        Ok(match self.outside_runtime(host)?.or(socket) {
            _ if self.uses_docker(host)? => PodRuntime::Docker,
            Some(socket) if socket != Path::new(RUNTIME_SOCKET) => PodRuntime::Separate(Some(socket)),
            _ => PodRuntime::Bundled(RUNTIME_SOCKET),
        })
    }

    fn own_image_store(&self, host: &Host, settings: &Settings) -> Option<(PathBuf, bool)> {
        let snapshotter = self.value_in_force(host, settings, "snapshotter");
        Some((self.agent_file("containerd"), snapshotter.is_none_or(|name| name == "overlayfs")))
    }

    fn check_site(&self, host: &Host, unit: &Unit) -> Result {
        self.refuse_overrides(host, unit.command())
    }

    fn check_unit(&self, _: &Unit, version: Option<&str>, settings: &Settings) -> Result {
        let too_old = version.filter(|version| {
            !settings.kubelet_config.is_empty()
                && minor_version(version) < Some(versions::K3S_KUBELET_DROP_INS)
        });
        too_old.map_or(Ok(()), |version| {
            let message = format!("{version} reads no kubelet config files");
            Err(Problem::new(Reason::HostNotReady, message, "use kubelet-args, or v1.32 or later"))
        })
    }

    fn default_node_ip(&self, host: &Host, settings: &Settings) -> Option<NodeIp> {
        let interface = self.value_in_force(host, settings, FLANNEL_INTERFACE)?;
        // A placeholder follows from the address, and cannot choose it.
        Some(NodeIp::Interface(
            interface.as_str().filter(|name| !name.is_empty() && !name.contains('{'))?.to_owned(),
        ))
    }

    /// RKE2's pod network is set up by a chart.
    fn follows_default_route(&self, host: &Host, settings: &Settings) -> bool {
        let is_set = |key| self.value_in_force(host, settings, key).is_some();
        !self.is_rke2() && ![FLANNEL_INTERFACE, "vpn-auth", "vpn-auth-file"].into_iter().any(is_set)
    }

    fn site_config(&self, host: &Host) -> Keys {
        let files = self.config_files(host).unwrap_or_default().into_iter();
        files.filter(|(path, _)| *path != self.drop_in()).flat_map(|(_, keys)| keys).collect()
    }

    fn adapt(&self, settings: &mut Settings) {
        K3s::adapt(*self, settings);
    }

    async fn contact(&self, endpoint: &Endpoint, trust: &Trust, token: Option<&Secret>) -> Result<Contact> {
        self.contact_supervisor(endpoint, trust, token).await
    }

    async fn try_token(&self, contact: &Contact, token: &Secret) -> Result {
        self.log_in(&contact.endpoint, &contact.ca, token).await
    }

    async fn layout(&self, applicant: Applicant<'_>, token: &Secret) -> Result<Layout> {
        let own = self.agent_token(applicant.host, applicant.settings);
        let families = self.families(applicant.cluster, own.as_ref().unwrap_or(token)).await?;
        Ok(Layout { families, balancer_port: None })
    }

    async fn api_servers(&self, cluster: &Cluster, token: &Secret) -> Vec<Endpoint> {
        self.listed_api_servers(cluster, token).await.unwrap_or_default()
    }

    fn issuer(&self, token: Secret) -> Box<dyn Issuer> {
        Box::new(Login(*self, token))
    }

    fn client(
        &self,
        server: &Endpoint,
        ca: &CaBundle,
        identity: Option<&Secret>,
        _: Option<&str>,
    ) -> Result<Client, ApiError> {
        let api = if self.is_rke2() { server.with_port(API_PORT) } else { server.clone() };
        Client::named(&api, ca, identity, Some(SERVICE_NAME))
    }

    fn kubelet_config(&self, settings: &Settings, _: &Environment) -> Keys {
        files::kubelet_config(settings)
    }

    fn render(&self, settings: &Settings, environment: &Environment) -> NodeSpec {
        self.drop_ins(settings, environment)
    }

    fn prepare(&self, host: &Host, settings: &Settings) -> Changes {
        [vec![self.agent_directory()], self.sysctls(host, settings)].concat()
    }

    fn credentials(&self, applicant: Applicant<'_>, identity: &Secret, _: &Endpoint) -> io::Result<Changes> {
        self.credential_files(applicant, identity)
    }

    fn before_start(&self, host: &Host, token: Option<&Secret>) -> io::Result<Changes> {
        Ok(Vec::from_iter(token.and_then(|token| self.token_refresh(host, token))))
    }

    fn start_config(&self) -> Option<PathBuf> {
        Some(self.drop_in())
    }

    fn relabel(&self, host: &Host, patch: &NodePatch) -> io::Result<Changes> {
        self.relabelled(host, patch).map(Vec::from_iter)
    }

    fn repin(&self, host: &Host, hash: &K10Hash) -> Changes {
        Vec::from_iter(
            self.stored_token(host).map(|token| self.token_change(&token.pinned_to(hash, self.user()))),
        )
    }

    fn is_removed_server(&self, host: &Host) -> bool {
        self.is_server && host.exists(self.server_file("db/etcd/tombstone")).unwrap_or(false)
    }

    fn would_found_cluster(&self, host: &Host) -> bool {
        self.would_found_a_cluster(host)
    }

    fn credential_paths(&self) -> Vec<PathBuf> {
        ["client-kubelet.crt", "client-kubelet.key", "server-ca.crt"].map(|name| self.agent_file(name)).into()
    }

    fn secret_files(&self) -> Vec<PathBuf> {
        let of_server = ["token", "agent-token"].map(|name| self.server_file(name));
        [[self.token_file(), super::PASSWORD.into()], of_server].concat()
    }

    /// The binary, images, `storage`, the user's config and the node password all stay.
    fn state_directories(&self, host: &Host) -> io::Result<Vec<StateDirectory>> {
        let is_pods = |name: &PathBuf| name.to_string_lossy().starts_with("cni-");
        let namespaces = host.names_in("/run/netns")?.into_iter();
        let own = ["etc/kubelet.conf.d/50-muster.conf", "pod-manifests/kube-proxy.yaml"].map(PathBuf::from);
        Ok(vec![
            StateDirectory::new("/run/k3s", &["containerd"]).holding_mounts(),
            StateDirectory::of("/run/netns", namespaces.filter(is_pods).collect()).of_mounts(),
            StateDirectory::of(self.agent_file(""), [self.agent_state(host)?, own.into()].concat()),
            StateDirectory::new(self.etc(""), &["config.yaml.d/50-muster.yaml", "muster-token"]),
            StateDirectory::new(store::DIRECTORY, &["node.pem"]),
        ])
    }

    async fn find_old_member(&self, candidate: Candidate<'_>) -> Result<Option<StaleMember>> {
        self.stale_member(candidate.applicant, candidate.token).await
    }
}
