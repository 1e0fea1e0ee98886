//! Gathers the facts of one pass. Nothing here changes the host or the cluster.

use std::io;
use std::net::IpAddr;
use std::time::SystemTime;

use tokio::net::lookup_host;

use super::enrol::Enrolment;
use super::host_fault;
use super::memory::Memory;
use super::pods;
use crate::checks::{Subject, Survey};
use crate::config;
use crate::decide::{node_name, own_record, own_server, present_name, usable_addresses};
use crate::distro::{Distro, Inspection};
use crate::host::Host;
use crate::host::addresses::{self, Route};
use crate::host::processes::Process;
use crate::host::systemd::Unit;
use crate::kube::{ApiError, Client};
use crate::model::{
    Credentials, Datastore, Endpoint, Facts, Kubelet, Machine, NodeAddress, Outcome, Problem, Question,
    Reason, Registration, Request, Settings, Standing, Status, balancer, plain_text,
};
use crate::net::http::{CONNECT_DEADLINE, Failure};

/// The facts, and the handles that gathering them gave.
pub struct Pass {
    pub host: Host,
    pub distro: Distro,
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
    pub kubelet: Option<Process>,
    /// Why the balancer that the kubelet goes through did not start.
    pub balancer_failure: Option<Problem>,
    /// All but its state, which is in the facts.
    inspection: Inspection,
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Pass {
    /// Reads all that needs no network.
    pub async fn begin(host: &Host, mut settings: Settings, request: Request) -> Self {
        let (record, addresses, datastore) =
            (host.record(), addresses::all(), crate::distro::find_datastore(host).await);
        let (is_datastore_in_doubt, datastore) = (datastore.is_err(), Datastore::of(datastore));
        let blindness = addresses.as_ref().err().map(host_fault);
        let unreadable_record = record.as_ref().err().map(host_fault);
        let record = record.unwrap_or_default();
        let distro = Distro::of(host, &settings, record.as_ref(), &datastore);
        if let Some(k3s) = distro.k3s() {
            k3s.adapt(&mut settings);
        }
        let unit = Unit::read(distro.unit()).await;
        let kubelet = unit.as_ref().map_or_else(|error| Kubelet::Unknown(error.to_string()), Unit::activity);
        let process = unit.as_ref().ok().and_then(|unit| distro.kubelet_process(host, unit));
        let clock = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let balancer_stopped = record.as_ref().is_some_and(|record| !record.balancer.is_empty())
            && Unit::read(balancer::UNIT).await.is_ok_and(|unit| unit.activity() == Kubelet::Stopped);
        let mut inspection = distro.inspect(host);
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
            identity: host.identity(),
            system_uuid: host.system_uuid(),
            boot_id: host.boot_id(),
            hostname: host.hostname(),
            addresses: addresses.unwrap_or_default(),
            spare_claim_id: spare_claim_id(),
            single_addresses: addresses::single(),
        };
        let (now, state) = (clock.as_secs(), std::mem::take(&mut inspection.state));
        let Distro { distribution, node_type } = distro;
        Self {
            host: host.clone(),
            distro,
            loaded: settings.clone(),
            settings,
            facts: Facts {
                request,
                now,
                distribution,
                node_type,
                machine,
                record,
                state,
                kubelet,
                datastore,
                balancer_stopped,
                // After the unit was read: a tool that stopped it is still running, or is done.
                rival: host.conflicting_tool(),
                clock,
                kubelet_process: process.map(|process| process.age),
                kubelet_crashed: unit.as_ref().is_ok_and(Unit::has_crashed),
                awaits_serving_certificate: process.is_some() && distro.awaits_serving_certificate(host),
                unreadable_record,
                is_datastore_in_doubt,
                ..Facts::default()
            },
            unit,
            blindness,
            client: None,
            enrolment: None,
            kubelet: process,
            balancer_failure: None,
            inspection,
        }
    }

    pub async fn answer(&mut self, question: &Question, memory: &mut Memory) {
        match question {
            Question::Standing => self.facts.standing = Some(self.standing(memory).await),
            Question::Cluster => self.facts.cluster = Some(self.locate(memory).await),
            Question::Name(name) => self.facts.name = Some(self.enrol(name, memory).await),
            Question::Pods => self.facts.pods = Some(pods::running(self).await),
        }
        let Some(Ok(cluster)) = &self.facts.cluster else { return };
        // Remembered, so that a wait for another name does not ask for two certificates in turn.
        if let Some(Ok(seen)) = &self.facts.name
            && present_name(&self.facts) == Some(&seen.name)
        {
            memory.present_node = Some((cluster.ca.clone(), seen.registration.node.clone()));
        }
        self.facts.present_node =
            memory.present_node.clone().filter(|(ca, _)| *ca == cluster.ca).map(|(_, node)| node);
    }

    async fn standing(&mut self, memory: &mut Memory) -> Standing {
        // With damaged credentials the request is anonymous, and still shows whose cluster is there.
        let facts = &self.facts;
        let ca = facts.state.ca.clone().or_else(|| facts.record.as_ref()?.ca.clone());
        let name = facts.state.name.as_deref().or(present_name(facts)).map(str::to_owned);
        let (Some(server), Some(name), Some(ca)) = (own_server(facts).cloned(), name, ca) else {
            return Standing::Unclear(host_fault(&io::Error::other(
                "the kubelet's kubeconfig is incomplete",
            )));
        };
        let key = (server.clone(), name.clone(), ca.clone());
        let watch = memory.watch.take().filter(|(opened_for, watch)| *opened_for == key && watch.is_live());
        let Inspection { identity, server_name, local_server, .. } = &self.inspection;
        let ask = async {
            let lease_at = async |server: &Endpoint| {
                // A new client each pass, so that a name is resolved anew.
                let client = self.distro.client(server, &ca, identity.as_ref(), server_name.as_deref())?;
                Ok::<_, ApiError>((client.lease(&name).await?, client))
            };
            let (lease, client) = match (lease_at(&server).await, local_server) {
                (Err(silence @ ApiError::Transport(Failure::Silent(_))), Some(local)) => {
                    lease_at(local).await.or(Err(silence))?
                }
                (answer, _) => answer?,
            };
            let watch = match watch {
                Some((_, watch)) => watch,
                None => client.node(&name).await?,
            };
            Ok::<_, ApiError>((client, lease, watch))
        };
        let answer = ask.await;
        let error = answer.as_ref().err();
        let is_anonymous = identity.is_none();
        let is_refusal =
            |error: &ApiError| error.code() == Some(401) || (is_anonymous && error.code() == Some(403));
        let refused_for = memory.refused.observe(error.is_some_and(is_refusal));
        let silent_for =
            memory.silent.observe(matches!(error, Some(ApiError::Transport(Failure::Silent(_)))));
        match answer {
            Ok(_) if is_anonymous => Standing::Refused(refused_for),
            Ok((client, lease, watch)) => {
                let (node, version) = (watch.node.clone(), watch.version().to_owned());
                let deleted = match (&node, &watch.deleted, self.last_seen_version(memory)) {
                    (None, None, Some(since)) => client.deletion_since(&name, since).await,
                    _ => watch.deleted.clone(),
                };
                let registration = Registration { node, lease, deleted, version };
                (self.client, memory.watch) = (Some(client), Some((key, watch)));
                self.keep_or_choose_address(&server, &registration).await;
                Standing::Accepted(Box::new(registration))
            }
            Err(error) if is_refusal(&error) => Standing::Refused(refused_for),
            Err(ApiError::Transport(Failure::OtherCa)) => Standing::OtherCa,
            Err(error @ ApiError::Transport(Failure::Silent(_))) => {
                Standing::Silent(silent_for, error.problem(&server))
            }
            Err(error) => Standing::Unclear(error.problem(&server)),
        }
    }

    fn last_seen_version<'a>(&'a self, memory: &'a Memory) -> Option<&'a str> {
        let seen = own_record(&self.facts)?.last_seen.as_ref()?;
        memory
            .lost_version
            .as_deref()
            .or(seen.version.as_deref())
            .filter(|_| seen.boot_id == self.facts.machine.boot_id)
    }

    /// A joined node keeps its address for as long as the host has it.
    async fn keep_or_choose_address(&mut self, server: &Endpoint, registration: &Registration) {
        let recorded = own_record(&self.facts).and_then(|record| record.address);
        let reported = registration.node.iter().flat_map(|node| node.internal_addresses.iter().copied());
        let held = |ip: IpAddr| self.facts.machine.addresses.iter().find(|address| address.ip == ip).cloned();
        let address = match recorded.map_or_else(|| reported.filter_map(held).next(), held) {
            Some(address) => Some(address),
            None => {
                let behind_balancer = own_record(&self.facts).and_then(|record| record.balancer.first());
                let server = behind_balancer.unwrap_or(server);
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
        addresses::choose(&usable_addresses(&self.loaded, &self.facts), self.loaded.node_ip.as_ref(), &route)
    }

    pub fn set_address(&mut self, address: Option<NodeAddress>) {
        self.settings = config::place(self.loaded.clone(), address.as_ref());
        self.facts.address = address;
    }

    pub fn subject<'a>(
        &'a self,
        survey: &'a Survey,
        kubelet_config: Option<&'a serde_json::Map<String, serde_json::Value>>,
        server_version: Option<&'a str>,
    ) -> Subject<'a> {
        let (host, settings, unit, distro) = (&self.host, &self.settings, self.unit.as_ref(), self.distro);
        Subject { host, settings, unit, distro, survey, kubelet_config, server_version }
    }

    /// The client and name to speak as this node with, if the node is this machine.
    pub fn member(&self) -> Option<(&Client, &str)> {
        let client = self.client.as_ref().filter(|_| !crate::decide::is_disowned(&self.facts))?;
        Some((client, self.facts.state.name.as_deref()?))
    }

    /// Adds what is worth a process or a request only once something is wrong.
    pub async fn with_details(&self, mut outcome: Outcome, memory: &mut Memory) -> Outcome {
        if let Some(failure) = &self.balancer_failure {
            outcome.why = failure.clone();
        }
        match (outcome.why.reason, &self.unit, self.member()) {
            (Reason::KubeletFailed, Ok(unit), _) if self.facts.kubelet_stopped_for.is_none() => {
                if self.facts.kubelet == Kubelet::Stopped || self.distro.k3s().is_some() {
                    memory.last_words = unit.last_words().await;
                }
                if let Some(words) = &memory.last_words {
                    outcome.why.message = format!("{}: {}", outcome.why.message, plain_text(words));
                }
            }
            (Reason::ServingCertificatePending, _, Some((client, name))) => {
                let process = self.kubelet.map(|process| process.id);
                if memory.serving_request.as_ref().is_none_or(|(asked_for, _)| *asked_for != process) {
                    memory.serving_request =
                        Some((process, client.serving_request(name).await.ok().flatten()));
                }
                if let Some((_, Some(request))) = &memory.serving_request {
                    let request = plain_text(request);
                    outcome.why.next =
                        format!("run `kubectl certificate approve {request}`, or install an approver");
                }
            }
            _ => {}
        }
        outcome
    }

    pub fn status(&self, outcome: &Outcome) -> Status {
        let name = self
            .member()
            .map(|(_, name)| name)
            .or(present_name(&self.facts))
            .or(node_name(&self.settings, &self.facts));
        let ours = self.facts.cluster.iter().flatten().map(|cluster| &cluster.server).next();
        let in_use = self.member().and(self.facts.state.server.as_ref());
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
