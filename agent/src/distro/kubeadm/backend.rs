//! kubeadm and Talos, as the loop sees them.

use std::io;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use itertools::Itertools;
use serde_json::Value;

use super::cluster_config::{ClusterConfig, unserved_proxy_port};
use super::control_plane::{Admission, joinable_config};
use super::etcd::Etcd;
use super::token::{self, BootstrapToken};
use super::{
    CA, CERTIFICATES, CONFIG, FLAGS, FLAGS_VARIABLE, IDENTITY, KUBECONFIG, KUBELET, MANIFESTS, credentials,
    discovery, inspect, render, serving,
};
use crate::distro::{
    Applicant, Backend, Candidate, Changes, Contact, Inspection, Issuer, Keys, Layout, NodeSpec, YAML, talos,
};
use crate::host::Host;
use crate::host::invocation::Flag;
use crate::host::systemd::Unit;
use crate::kube::{ApiError, Client};
use crate::model::{
    Cluster, Distribution, Endpoint, Environment, Family, FileChange, NodeType, Problem, Reason, Record,
    Result, Secret, Settings, StaleMember, StateDirectory, Trust,
};

pub(crate) struct Kubeadm {
    pub distribution: Distribution,
    pub node_type: NodeType,
}

impl Kubeadm {
    fn patched_config(&self, settings: &Settings, environment: &Environment) -> (Keys, Option<String>) {
        let base = match self.distribution {
            Distribution::Talos => talos::kubelet_config(settings, environment.cgroup_driver.as_deref()),
            _ => environment.published_config.clone(),
        };
        render::kubelet_config(base, settings, environment)
    }
}

#[async_trait]
impl Backend for Kubeadm {
    fn distribution(&self) -> Distribution {
        self.distribution
    }

    fn node_type(&self) -> NodeType {
        self.node_type
    }

    fn unit(&self) -> &'static str {
        "kubelet.service"
    }

    fn inspect(&self, host: &Host) -> io::Result<Inspection> {
        inspect::inspect(host)
    }

    fn awaited_certificate(&self, host: &Host) -> Option<&'static str> {
        serving::awaited_certificate(host)
    }

    fn check_unit(&self, unit: &Unit, _: Option<&str>, _: &Settings) -> Result {
        let reads_flags = unit.invocation.environment_files.iter().any(|path| path == Path::new(FLAGS));
        (reads_flags && unit.command().contains(FLAGS_VARIABLE)).then_some(()).ok_or_else(|| {
            let message =
                format!("{} does not pass ${FLAGS_VARIABLE} from {FLAGS} to the kubelet", self.unit());
            let next =
                "install Muster's kubelet.service.d/05-muster-flags.conf, and run `systemctl daemon-reload`";
            Problem::new(Reason::HostNotReady, message, next)
        })
    }

    fn site_flags(&self, host: &Host, unit: &Unit) -> Option<io::Result<Vec<Flag>>> {
        let (before, _) = unit.command().split_once(FLAGS_VARIABLE)?;
        // Muster's come later, and win.
        let is_outranked = |flag: &Flag| {
            flag.file.is_none() && render::OWN_FLAGS.contains(&&*flag.name) && before.contains(&flag.name)
        };
        let is_sites = |flag: &Flag| flag.file.as_deref() != Some(Path::new(FLAGS)) && !is_outranked(flag);
        Some(unit.invocation.flags(host).map(|flags| flags.into_iter().filter(is_sites).collect()))
    }

    async fn layout(&self, applicant: Applicant<'_>, token: &Secret) -> Result<Layout> {
        let Applicant { host, settings, cluster, .. } = applicant;
        if self.distribution == Distribution::Talos {
            // Each is from one of the subnets of its Services.
            let families = settings.cluster_dns.iter().map(|ip| Family::of(*ip)).unique().collect();
            return Ok(Layout { families, balancer_port: None });
        }
        let ask = async {
            let client = Client::for_bootstrap(&cluster.server, &cluster.ca, token)?;
            let families = ClusterConfig::read(&client).await?.families();
            Ok(Layout { families, balancer_port: unserved_proxy_port(host, &client).await? })
        };
        ask.await.map_err(|error| token::refusal(&cluster.server, &error))
    }

    async fn contact(&self, endpoint: &Endpoint, trust: &Trust, token: Option<&Secret>) -> Result<Contact> {
        discovery::contact(endpoint, trust, token).await
    }

    async fn try_token(&self, contact: &Contact, token: &Secret) -> Result {
        token::try_token(&contact.endpoint, &contact.ca, token).await
    }

    fn issuer(&self, token: Secret) -> Box<dyn Issuer> {
        Box::new(BootstrapToken(token))
    }

    async fn published_config(&self, client: &Client) -> Result<Keys, ApiError> {
        if self.distribution == Distribution::Talos {
            return Ok(Keys::new());
        }
        (YAML.read)(client.system_config("kubelet-config", "kubelet").await?.as_bytes())
            .map_err(|_| ApiError::garbled())
    }

    async fn networks(&self, client: &Client) -> Result<Vec<String>, ApiError> {
        let (config, addresses) = (ClusterConfig::read(client).await?, client.api_service_addresses().await?);
        Ok(config.subnets().map(|subnet| subnet.to_string()).chain(addresses).collect())
    }

    fn kubelet_config(&self, settings: &Settings, environment: &Environment) -> Keys {
        self.patched_config(settings, environment).0
    }

    fn patch_failure(&self, settings: &Settings, environment: &Environment) -> Option<String> {
        self.patched_config(settings, environment).1
    }

    fn render(&self, settings: &Settings, environment: &Environment) -> NodeSpec {
        render::render(self.kubelet_config(settings, environment), settings, environment)
    }

    fn prepare(&self, _: &Host, _: &Settings) -> Changes {
        let directory = |(path, mode): (&str, u32)| FileChange::Directory { path: path.into(), mode };
        [(KUBELET, 0o700), (MANIFESTS, 0o755)].map(directory).into()
    }

    fn credentials(&self, node: Applicant<'_>, identity: &Secret, server: &Endpoint) -> io::Result<Changes> {
        credentials::files(node.host, server, &node.cluster.ca, identity)
    }

    fn before_start(&self, host: &Host, _: Option<&Secret>) -> io::Result<Changes> {
        let state = self.inspect(host)?.state;
        let mut changes = Vec::new();
        if let Some(name) = state.name.filter(|_| state.configured) {
            changes = serving::self_signed_if_needed(host, &name)?;
        }
        let config =
            Value::from(host.read(CONFIG)?.and_then(|bytes| (YAML.read)(&bytes).ok()).unwrap_or_default());
        let expected = config["authentication"]["x509"]["clientCAFile"].as_str().map(Path::new);
        let Some(expected) = expected.filter(|path| is_clusters_ca(path)) else { return Ok(changes) };
        // The kubeconfig holds a copy.
        if !host.exists(CA)? {
            changes.extend(state.ca.map(|ca| FileChange::write(CA, ca.to_pem(), 0o644)));
        }
        // The cluster has another `certificatesDir`. A link cannot outlast the CA, as a copy would.
        if expected != Path::new(CA) && !host.exists(expected)? {
            changes.push(FileChange::Link { path: expected.into(), target: CA.into() });
        }
        Ok(changes)
    }

    fn credential_paths(&self) -> Vec<PathBuf> {
        [KUBECONFIG, IDENTITY, CA].map(PathBuf::from).into()
    }

    fn state_directories(&self, _: &Host) -> io::Result<Vec<StateDirectory>> {
        let kubelet = ["muster.conf.d", "instance-config.yaml", "config.yaml", "kubeadm-flags.env", "pki"];
        Ok(vec![
            StateDirectory::new(KUBELET, &kubelet),
            StateDirectory::new("/etc/kubernetes", &["kubelet.conf", "bootstrap-kubelet.conf"]),
            StateDirectory::new(CERTIFICATES, &["ca.crt"]),
        ])
    }

    async fn find_old_member(&self, candidate: Candidate<'_>) -> Result<Option<StaleMember>> {
        let Some(etcd) = etcd(candidate).await? else { return Ok(None) };
        let Applicant { settings, name, address, .. } = candidate.applicant;
        etcd.stale_member(name, settings.api_address.unwrap_or(address)).await
    }

    async fn remove_old_member(&self, candidate: Candidate<'_>, id: &str) -> Result {
        let Some(etcd) = etcd(candidate).await? else { return Ok(()) };
        etcd.remove(id).await
    }

    async fn promote(
        &self,
        host: &Host,
        settings: &Settings,
        record: &Record,
        token: &Secret,
    ) -> Result<Option<Endpoint>> {
        let state = self.inspect(host).unwrap_or_else(Inspection::from).state;
        let (Some(server), Some(ca)) = (&state.server, &state.ca) else {
            let message = format!("{KUBECONFIG} is gone");
            return Err(Problem::new(Reason::ControlPlaneFailed, message, "it is tried again"));
        };
        let certificate_key = settings.certificate_key.as_ref();
        Admission { server, ca, token, certificate_key }.join_as(host, record, settings).await
    }
}

/// As kubeadm names it. Any other file is the site's own CA for the kubelet's clients.
fn is_clusters_ca(path: &Path) -> bool {
    path.starts_with("/etc/kubernetes") && path.ends_with("ca.crt") && !path.iter().any(|part| part == "..")
}

async fn etcd(Candidate { applicant, client, token }: Candidate<'_>) -> Result<Option<Etcd>> {
    let (Cluster { server, ca, .. }, certificate_key) =
        (applicant.cluster, applicant.settings.certificate_key.as_ref());
    let config = joinable_config(client).await?;
    let certificates =
        Admission { server, ca, token, certificate_key }.certificates(applicant.host, &config).await?;
    Etcd::new(&certificates, &client.control_planes().await.map_err(|error| error.problem(server))?)
}
