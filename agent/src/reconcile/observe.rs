//! The facts of one pass, and its record. Gathering them changes neither the host nor the cluster.

use std::io;
use std::sync::Arc;

use super::enrol::{self, Enrolment};
use super::memory::Memory;
use super::{access, address, converge, drift, host_fault, layout, locate, pod_start, pods, start_config};
use crate::config;
use crate::decide::{conditions, have_conditions_held, is_disowned, own_record, present_name};
use crate::distro::{Backend, Inspection, Layout, Survey, find_datastore};
use crate::host::Host;
use crate::host::families::Choice;
use crate::host::processes::Process;
use crate::host::systemd::Unit;
use crate::kube::Client;
use crate::model::{
    Access, Credentials, Datastore, Facts, Kubelet, Machine, Problem, Question, Record, Request, Settings,
    balancer,
};

/// Tells which distribution, and which type of node, a host is or is to be.
pub type Detect = fn(&Host, &Settings, Option<&Record>, &Datastore) -> Arc<dyn Backend>;

/// The facts, and the handles that gathering them gave.
pub struct Pass {
    pub host: Host,
    pub backend: Arc<dyn Backend>,
    /// As loaded; `settings` also has the node's address filled in, once that is known.
    pub loaded: Settings,
    pub settings: Settings,
    pub facts: Facts,
    pub unit: io::Result<Unit>,
    /// Why nothing can be decided, if so.
    pub host_fault: Option<Problem>,
    /// With the kubelet's own credentials, once they were accepted.
    pub client: Option<Client>,
    /// Taken while the certificate was waited for.
    pub survey: Option<Survey>,
    pub enrolment: Option<Enrolment>,
    pub kubelet: Option<Process>,
    pub awaited_certificate: Option<&'static str>,
    /// Why the balancer that the kubelet goes through did not start.
    pub balancer_failure: Option<Problem>,
    /// All but its state, which is in the facts.
    pub inspection: Inspection,
    pub layout: Layout,
    /// The facts have a copy of both.
    pub addresses: Choice,
}

impl Pass {
    /// Reads all that needs no network.
    pub async fn begin(host: &Host, detect: Detect, mut settings: Settings, request: Request) -> Self {
        let (record, addresses, datastore) =
            (host.record(), host.system.addresses(), find_datastore(host).await);
        let (is_datastore_in_doubt, datastore) = (datastore.is_err(), Datastore::of(datastore));
        let (unreadable_record, record) = (record.as_ref().err().map(host_fault), record.unwrap_or_default());
        let backend = detect(host, &settings, record.as_ref(), &datastore);
        backend.adapt(&mut settings);
        let unit = host.unit(backend.unit()).await;
        let kubelet = unit.as_ref().map_or_else(|error| Kubelet::Unknown(error.to_string()), Unit::activity);
        let process = unit.as_ref().ok().and_then(|unit| backend.kubelet_process(host, unit));
        let clock = host.system.now();
        let balancer_stopped = record.as_ref().is_some_and(|record| !record.balancer.is_empty())
            && host.unit(balancer::UNIT).await.is_ok_and(|unit| unit.activity() == Kubelet::Stopped);
        let mut inspection = backend.inspect(host).unwrap_or_else(Inspection::from);
        let mut state = std::mem::take(&mut inspection.state);
        let wrote_config = record.as_ref().is_some_and(|record| record.address.is_some());
        if wrote_config && !state.configured && kubelet == Kubelet::Stopped && inspection.identity.is_some() {
            state.credentials = Credentials::Corrupt("the kubelet's config or flags are gone".to_owned());
        }
        let host_fault = addresses.as_ref().err().map(host_fault);
        let awaited_certificate = process.and_then(|_| backend.awaited_certificate(host));
        let is_changing = record.as_ref().is_some_and(|record| record.change.is_some());
        let mut facts = Facts {
            can_roll_back: is_changing && !matches!(host.rollback(), Ok(None)),
            apply_runs: is_changing && host.apply_runs(),
            pause: host.pause(),
            request,
            now: clock.as_secs(),
            distribution: backend.distribution(),
            node_type: backend.node_type(),
            machine: Machine {
                identity: host.identity(),
                system_uuid: host.system_uuid(),
                boot_id: host.boot_id(),
                hostname: host.hostname(),
                addresses: addresses.unwrap_or_default(),
                single_addresses: host.system.single_addresses(),
                ..Machine::default()
            },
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
            awaits_serving_certificate: awaited_certificate.is_some(),
            unreadable_record,
            is_datastore_in_doubt,
            is_removed_server: backend.is_removed_server(host),
            ..Facts::default()
        };
        if let Some(conditions) =
            conditions(&settings, &facts).filter(|it| !it.is_empty() && !have_conditions_held(&facts))
        {
            facts.awaited = host.unmet(conditions).await;
        }
        Self {
            host: host.clone(),
            backend,
            loaded: settings.clone(),
            settings,
            facts,
            unit,
            host_fault,
            client: None,
            survey: None,
            enrolment: None,
            kubelet: process,
            awaited_certificate,
            balancer_failure: None,
            inspection,
            layout: Layout::default(),
            addresses: Choice::default(),
        }
    }

    pub async fn answer(&mut self, question: &Question, memory: &mut Memory) {
        match question {
            Question::Standing => {
                let (access, client) = access::ask(self, memory).await;
                if let Access::Accepted(registration) = &access {
                    self.set_addresses(address::of_member(self, registration).await);
                    self.facts.accepted_for = Some(memory.accepted.observe(true));
                }
                (self.facts.standing, self.client) = (Some(access), client);
                self.facts.has_lost_start_config = start_config::is_lost(self);
                pod_start::look(self, memory).await;
            }
            Question::Cluster => {
                let found = locate::locate(self, memory).await;
                let is_own = |ca| self.member().is_some() && self.facts.state.ca.as_ref() == Some(ca);
                if let Some(cluster) = found.as_ref().ok().filter(|cluster| !is_own(&cluster.ca)) {
                    layout::follow(self, cluster, memory);
                }
                self.facts.cluster = Some(found);
            }
            // The step before has got no certificate.
            Question::Name(_) if matches!(self.facts.name, Some(Err(_))) => {}
            Question::Name(_) => self.facts.name = Some(enrol::look(self, memory).await),
            Question::Drift => self.facts.drift = Some(drift::look(self, &mut memory.drift).await),
            Question::Slot => {}
            Question::Workloads => self.facts.workloads = Some(pods::of_cluster(self).await),
            Question::Pods => self.facts.pods = Some(pods::running(self).await),
            Question::Inputs => self.facts.inputs = Some(converge::present_inputs(self, memory).await),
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

    /// Whether the unit now runs another process than the one that the facts tell of.
    pub async fn has_new_kubelet(&self) -> bool {
        let id = |unit: &io::Result<Unit>| Some(unit.as_ref().ok()?.main_process()?.id);
        id(&self.host.unit(self.backend.unit()).await).is_some_and(|now| Some(now) != id(&self.unit))
    }

    pub fn set_addresses(&mut self, addresses: Choice) {
        self.settings = config::place(self.loaded.clone(), addresses.first.as_ref());
        (self.facts.address, self.facts.second_address) = (addresses.first.clone(), addresses.second.clone());
        self.addresses = addresses;
    }

    /// The client and name to speak as this node with, if the node is this machine.
    pub fn member(&self) -> Option<(&Client, &str)> {
        let client = self.client.as_ref().filter(|_| !is_disowned(&self.facts))?;
        Some((client, self.facts.state.name.as_deref()?))
    }

    pub fn blank_record(&self) -> Record {
        let Facts { distribution, node_type, .. } = self.facts;
        Record { identity: self.facts.machine.identity.clone(), distribution, node_type, ..Record::default() }
    }

    /// This machine's, or else a blank one.
    pub fn record(&self) -> Record {
        own_record(&self.facts).cloned().unwrap_or_else(|| self.blank_record())
    }

    /// The facts follow even if the disk does not, so that the pass does not take the step again.
    pub fn save(&mut self, record: Record) -> io::Result<()> {
        let was_changing_files =
            self.facts.record.as_ref().is_some_and(|old| old.phase().is_changing_files());
        if was_changing_files && !record.phase().is_changing_files() {
            // First, so that no key is left behind. Without them the next pass finds the files in place, or missing.
            self.host.unstage()?;
        }
        self.host.save_record(self.facts.record.insert(record))
    }
}
