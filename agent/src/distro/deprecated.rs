//! The interface from before `Backend`, as wrappers around it.

#![allow(deprecated)]

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::k3s::K3s;
use super::{Applicant, Backend, Contact, Inspection, Survey};
use crate::host::Host;
use crate::host::systemd::Unit;
use crate::kube::{ApiError, CertificateRequest, Client};
use crate::model::{
    CaBundle, Datastore, Distribution, Endpoint, Environment, FileChange, LocalState, NodeAddress, NodeType,
    Problem, Record, Secret, Settings, StateDirectory, Trust, balancer,
};

#[deprecated = "the loop chooses the distribution itself; use `reconcile::Agent`"]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distro {
    pub distribution: Distribution,
    pub node_type: NodeType,
}

/// All that goes into a joining node's files. Each value is decided once, for every component.
#[deprecated = "only `Distro::files` takes it"]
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
    pub fn of(host: &Host, settings: &Settings, record: Option<&Record>, datastore: &Datastore) -> Self {
        let backend = super::detect(host, settings, record, datastore);
        Self { distribution: backend.distribution(), node_type: backend.node_type() }
    }

    pub(crate) fn backend(self) -> Arc<dyn Backend> {
        super::backend(self.distribution, self.node_type)
    }

    pub fn k3s(self) -> Option<K3s> {
        self.distribution.is_rancher().then(|| K3s::new(self.distribution, self.node_type))
    }

    pub fn unit(self) -> &'static str {
        self.backend().unit()
    }

    pub fn inspect(self, host: &Host) -> Inspection {
        self.backend().inspect(host).unwrap_or_else(Inspection::from)
    }

    pub fn client(
        self,
        server: &Endpoint,
        ca: &CaBundle,
        identity: Option<&Secret>,
        name: Option<&str>,
    ) -> Result<Client, ApiError> {
        self.backend().client(server, ca, identity, name)
    }

    pub async fn contact(
        self,
        endpoint: &Endpoint,
        trust: &Trust,
        token: Option<&Secret>,
    ) -> Result<Contact, Problem> {
        self.backend().contact(endpoint, trust, token).await
    }

    pub async fn try_token(self, contact: &Contact, token: &Secret) -> Result<(), Problem> {
        self.backend().try_token(contact, token).await
    }

    pub async fn certify(
        self,
        applicant: Applicant<'_>,
        token: &Secret,
        request: &mut CertificateRequest,
    ) -> Result<Secret, Problem> {
        self.backend().issuer(token.clone()).issue(applicant, request).await
    }

    pub async fn published_config(self, client: &Client) -> Result<Map<String, Value>, ApiError> {
        self.backend().published_config(client).await
    }

    pub fn kubelet_config(
        self,
        host: &Host,
        published: Map<String, Value>,
        settings: &Settings,
        cgroup_driver: Option<&str>,
    ) -> Map<String, Value> {
        let environment = Environment {
            published_config: published,
            cgroup_driver: cgroup_driver.map(str::to_owned),
            has_systemd_resolved: host.path(super::kubeadm::RESOLVED).exists(),
            ..Environment::default()
        };
        self.backend().kubelet_config(settings, &environment)
    }

    pub fn files(self, joining: &Joining<'_>) -> io::Result<Vec<FileChange>> {
        let (Applicant { host, settings, cluster, name, address }, backend) =
            (joining.applicant, self.backend());
        let server = if joining.balanced { balancer::endpoint()? } else { cluster.server.clone() };
        let credentials = backend.credentials(joining.applicant, joining.identity, &server)?;
        if joining.credentials_only && self.k3s().is_none() {
            return Ok(credentials);
        }
        let environment = Environment {
            name: Some(name.to_owned()),
            server: Some(server),
            runtime_socket: joining.runtime_socket.map(Into::into),
            cgroup_driver: joining
                .kubelet_config
                .get("cgroupDriver")
                .and_then(Value::as_str)
                .map(str::to_owned),
            kubelet_minor: joining.kubelet_minor,
            has_systemd_resolved: host.path(super::kubeadm::RESOLVED).exists(),
            published_config: joining.kubelet_config.clone(),
            ..at(address)
        };
        Ok([
            backend.prepare(host, settings),
            backend.render(settings, &environment).except(&credentials).install(host, &Default::default())?,
            credentials,
        ]
        .concat())
    }

    pub fn mendings(self, host: &Host, _state: &LocalState) -> io::Result<Vec<FileChange>> {
        self.backend().before_start(host, None)
    }

    pub fn server_change(self, host: &Host, server: &Endpoint) -> io::Result<FileChange> {
        self.change(host, &Environment { server: Some(server.clone()), ..Environment::default() })
    }

    pub fn address_change(self, host: &Host, address: IpAddr) -> io::Result<FileChange> {
        self.change(host, &at(address))
    }

    fn change(self, host: &Host, wanted: &Environment) -> io::Result<FileChange> {
        let render = |environment| self.backend().render(&Settings::default(), environment);
        let nothing = FileChange::Directory { path: "/".into(), mode: 0o755 };
        Ok(render(wanted)
            .update(host, &render(&Environment::default()), super::Baseline::Guessed)?
            .pop()
            .unwrap_or(nothing))
    }

    pub fn credential_paths(self) -> Vec<PathBuf> {
        self.backend().credential_paths()
    }

    pub fn state_directories(self, host: &Host) -> io::Result<Vec<StateDirectory>> {
        super::state_to_clear(&*self.backend(), host)
    }
}

fn at(ip: IpAddr) -> Environment {
    Environment { address: Some(NodeAddress { ip, interface: String::new() }), ..Environment::default() }
}

impl Survey {
    #[deprecated = "the loop surveys the host itself"]
    pub async fn take(
        host: &Host,
        distro: Distro,
        settings: &Settings,
        unit: Option<&Unit>,
        known_version: Option<String>,
    ) -> Self {
        Self::of(host, &*distro.backend(), settings, unit, known_version).await
    }
}
