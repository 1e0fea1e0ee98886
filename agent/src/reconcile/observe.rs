//! Gathers the facts of one pass. Nothing here changes the host or the cluster.

use std::io;
use std::net::IpAddr;
use std::time::SystemTime;

use tokio::net::lookup_host;

use super::enrol::Enrolment;
use super::host_fault;
use super::memory::Memory;
use crate::config;
use crate::decide::{node_name, own_record};
use crate::distro::kubeadm;
use crate::host::Host;
use crate::host::addresses::{self, Route};
use crate::host::systemd::Unit;
use crate::kube::{ApiError, Client};
use crate::model::{
    Credentials, Endpoint, Facts, Identity, Kubelet, Machine, NodeAddress, Outcome, Problem, Question,
    Reason, Registration, Request, Secret, Settings, Standing, Status, plain_text,
};
use crate::net::http::{CONNECT_DEADLINE, Failure};

/// The facts, and the handles that gathering them gave.
pub struct Pass {
    pub host: Host,
    /// As loaded; `settings` also has the node's address filled in, once that is known.
    pub loaded: Settings,
    pub settings: Settings,
    pub facts: Facts,
    pub unit: io::Result<Unit>,
    /// Why nothing can be decided, if so.
    pub blindness: Option<Problem>,
    /// With the kubelet's own credentials, once they were accepted.
    pub client: Option<Client>,
    pub enrolment: Option<Enrolment>,
    credentials: Option<Secret>,
}

pub fn identity(host: &Host) -> Identity {
    Identity::new(host.system_uuid().as_deref(), host.serial().as_deref(), &host.permanent_macs())
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Pass {
    /// Reads all that needs no network.
    pub async fn begin(host: &Host, settings: Settings, request: Request) -> Self {
        let unit = Unit::read(kubeadm::UNIT).await;
        let kubelet = unit.as_ref().map_or_else(|error| Kubelet::Unknown(error.to_string()), Unit::activity);
        let mut inspection = kubeadm::inspect(host);
        let (record, addresses) = (host.record(), addresses::all());
        let blindness = record.as_ref().err().or(addresses.as_ref().err()).map(host_fault);
        let record = record.unwrap_or_default();
        let wrote_config = record.as_ref().is_some_and(|record| record.address.is_some());
        if wrote_config
            && !inspection.state.configured
            && kubelet == Kubelet::Stopped
            && inspection.identity.is_some()
        {
            inspection.state.credentials =
                Credentials::Corrupt("the kubelet's config or flags are gone".to_owned());
        }
        let machine = Machine {
            identity: identity(host),
            system_uuid: host.system_uuid(),
            boot_id: host.boot_id(),
            hostname: host.hostname(),
            addresses: addresses.unwrap_or_default(),
            spare_claim_id: spare_claim_id(),
        };
        let (now, state, datastore) = (unix_time(), inspection.state, host.datastore());
        Self {
            host: host.clone(),
            loaded: settings.clone(),
            settings,
            facts: Facts { request, now, machine, record, state, kubelet, datastore, ..Facts::default() },
            unit,
            blindness,
            client: None,
            enrolment: None,
            credentials: inspection.identity,
        }
    }

    pub async fn answer(&mut self, question: &Question, memory: &mut Memory) {
        match question {
            Question::Standing => self.facts.standing = Some(self.standing(memory).await),
            Question::Cluster => self.facts.cluster = Some(self.locate(memory).await),
            Question::Name(name) => self.facts.name = Some(self.enrol(name, memory).await),
        }
    }

    async fn standing(&mut self, memory: &mut Memory) -> Standing {
        let state = &self.facts.state;
        let (Some(server), Some(name), Some(ca)) =
            (state.server.clone(), state.name.clone(), state.ca.clone())
        else {
            return Standing::Unclear(host_fault(&io::Error::other(
                "the kubelet's kubeconfig is incomplete",
            )));
        };
        let key = (server.clone(), name.clone(), ca.clone());
        let watch = memory.watch.take().filter(|(opened_for, watch)| *opened_for == key && watch.is_live());
        let ask = async {
            // A new client each pass, so that a name is resolved anew.
            let client = Client::new(&server, &ca, self.credentials.as_ref())?;
            let lease = client.lease(&name).await?;
            let watch = match watch {
                Some((_, watch)) => watch,
                None => client.node(&name).await?,
            };
            Ok::<_, ApiError>((client, lease, watch))
        };
        let answer = ask.await;
        let error = answer.as_ref().err();
        let refused_for = memory.refused.observe(error.is_some_and(|error| error.code() == Some(401)));
        let silent_for =
            memory.silent.observe(matches!(error, Some(ApiError::Transport(Failure::Silent(_)))));
        match answer {
            Ok((client, lease, watch)) => {
                let registration = Registration { node: watch.node.clone(), lease };
                (self.client, memory.watch) = (Some(client), Some((key, watch)));
                self.keep_or_choose_address(&server, &registration).await;
                Standing::Accepted(Box::new(registration))
            }
            Err(error) if error.code() == Some(401) => Standing::Refused(refused_for),
            Err(ApiError::Transport(Failure::OtherCa)) => Standing::OtherCa,
            Err(error @ ApiError::Transport(Failure::Silent(_))) => {
                Standing::Silent(silent_for, error.problem(&server))
            }
            Err(error) => Standing::Unclear(error.problem(&server)),
        }
    }

    /// A joined node keeps its address for as long as the host has it.
    async fn keep_or_choose_address(&mut self, server: &Endpoint, registration: &Registration) {
        let recorded = own_record(&self.facts).and_then(|record| record.address);
        let reported = registration.node.iter().flat_map(|node| node.internal_addresses.iter().copied());
        let held = |ip: IpAddr| self.facts.machine.addresses.iter().find(|address| address.ip == ip).cloned();
        let address = match recorded.map_or_else(|| reported.filter_map(held).next(), held) {
            Some(address) => Some(address),
            None => {
                let found =
                    tokio::time::timeout(CONNECT_DEADLINE, lookup_host((server.host(), server.port()))).await;
                let peers: Vec<_> = found.into_iter().flatten().flatten().map(|peer| peer.ip()).collect();
                self.choose_address(&peers)
            }
        };
        self.set_address(address);
    }

    /// `peers` are the control plane's addresses, the one in use first.
    pub fn choose_address(&self, peers: &[IpAddr]) -> Option<NodeAddress> {
        let route = Route {
            source: peers.iter().find_map(|peer| addresses::source_for(*peer)),
            servers: peers.to_vec(),
            default_interface: self.host.default_route_interface(),
        };
        addresses::choose(&self.facts.machine.addresses, self.loaded.node_ip.as_ref(), &route)
    }

    pub fn set_address(&mut self, address: Option<NodeAddress>) {
        self.settings = config::place(self.loaded.clone(), address.as_ref());
        self.facts.address = address;
    }

    /// The client and name to speak as this node with, if the node is this machine.
    pub fn member(&self) -> Option<(&Client, &str)> {
        let client = self.client.as_ref().filter(|_| !crate::decide::is_disowned(&self.facts))?;
        Some((client, self.facts.state.name.as_deref()?))
    }

    /// Adds the kubelet's own account of why it stops.
    pub async fn with_last_words(&self, mut outcome: Outcome) -> Outcome {
        if let (Reason::KubeletFailed, Kubelet::Stopped, Ok(unit)) =
            (outcome.why.reason, &self.facts.kubelet, &self.unit)
            && let Some(words) = unit.last_words().await
        {
            outcome.why.message = format!("{}: {}", outcome.why.message, plain_text(&words));
        }
        outcome
    }

    pub fn status(&self, outcome: &Outcome) -> Status {
        let name = self.member().map(|(_, name)| name).or(node_name(&self.settings, &self.facts));
        let ours = self.facts.cluster.iter().flatten().map(|cluster| &cluster.server).next();
        let in_use = self.member().map(|(client, _)| client.endpoint());
        let server = in_use.or(ours).or(self.settings.servers.first()).or(self.facts.state.server.as_ref());
        Status {
            node: name.map(plain_text),
            role: self.settings.role.as_deref().map(plain_text),
            server: server.map(ToString::to_string),
            ..outcome.clone().into()
        }
    }
}

/// The same for every pass of a process, so that a claim whose answer was lost is known again.
fn spare_claim_id() -> String {
    static ID: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        // Clones that boot alike would seed any weaker generator alike.
        let mut bytes = fastrand::u64(..).to_ne_bytes();
        let _ = aws_lc_rs::rand::fill(&mut bytes);
        hex::encode(bytes)
    });
    ID.clone()
}
