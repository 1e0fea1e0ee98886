//! Joins: wins the name, records the intent with the new files, and only then touches what is there.

use std::io;

use super::act::start_balancer;
use super::enrol::Enrolment;
use super::memory::Memory;
use super::observe::Pass;
use super::report::step;
use super::{host_fault, reset};
use crate::decide::{abandoned, assignment, balancer_endpoints, is_disowned};
use crate::distro::kubeadm::control_plane::Admission;
use crate::distro::{Applicant, Joining, find_datastore};
use crate::host::systemd::Unit;
use crate::model::{Begun, Claim, Kubelet, NodeType, Problem, Record, Repair, balancer, minor_version};

impl Pass {
    pub(super) async fn join(
        &mut self,
        claim: &Claim,
        repair: Repair,
        memory: &mut Memory,
    ) -> Result<bool, Problem> {
        let Some(enrolment) = self.enrolment.take() else { return Ok(false) };
        let Enrolment { client, name, registration, cluster, .. } = &enrolment;
        if !client.claim(name, registration, claim).await.map_err(|error| error.problem(&cluster.server))? {
            return Ok(false);
        }
        step(format_args!("claimed the name {name}"));
        self.begin_join(&enrolment, claim, repair).map_err(|error| host_fault(&error))?;
        (memory.candidate, memory.watch, memory.present_node) = (None, None, None);
        memory.forget_kubelet();
        self.finish().await.map(|()| true)
    }

    fn begin_join(&mut self, enrolment: &Enrolment, claim: &Claim, repair: Repair) -> io::Result<()> {
        let Enrolment { name, cluster, identity, survey, kubelet_config, .. } = enrolment;
        let address = claim.address.ok_or_else(|| io::Error::other("the node has no address"))?;
        let old = self.facts.record.clone().unwrap_or_default();
        let (is_k3s, blank) = (self.distro.k3s().is_some(), !self.facts.state.present);
        let keep_running = repair == Repair::CredentialFiles;
        let credentials_only = (repair == Repair::Credentials || keep_running) && !is_k3s;
        let is_same_node = !blank && repair != Repair::Reset && !is_disowned(&self.facts);
        let balanced = balancer::is_wanted(&self.settings, self.distro.distribution, self.distro.node_type)
            .filter(|_| !credentials_only)
            .unwrap_or(!old.balancer.is_empty());
        let runtime_socket = survey.runtime_socket();
        let control_plane = self.distro.node_type == NodeType::ControlPlane && !is_k3s;
        let record = Record {
            claim_id: Some(claim.id.clone()),
            name: Some(name.clone()),
            node_uid: enrolment.registration.node.as_ref().map(|node| node.uid.clone()),
            ca: Some(cluster.ca.clone()),
            address: if credentials_only { old.address } else { Some(address) },
            runtime_socket: if credentials_only {
                old.runtime_socket
            } else {
                runtime_socket.map(Into::into)
            },
            cni_configs_before: if blank { Some(self.host.cni_configs()?) } else { old.cni_configs_before },
            control_planes: if repair == Repair::Reset { Vec::new() } else { old.control_planes },
            balancer: if balanced { balancer_endpoints(&self.settings, &cluster.server) } else { Vec::new() },
            detour: cluster.detour && !balanced,
            begun: Some(Begun { reset: repair == Repair::Reset, install: true, control_plane, keep_running }),
            claimed_at: claim.at,
            server: Some(cluster.server.clone()),
            alive_beside: if is_same_node { old.alive_beside } else { Vec::new() },
            first_address: old.first_address.filter(|first| is_same_node && *first != address),
            floating_addresses: old.floating_addresses.filter(|_| is_same_node),
            assignment: if is_same_node { old.assignment } else { assignment(&self.settings, &self.facts) },
            repairs: if blank { old.repairs } else { old.repairs.after_one_more(self.facts.now) },
            ..self.blank_record()
        };
        let files = self.distro.files(&Joining {
            applicant: Applicant { host: &self.host, settings: &self.settings, cluster, name, address },
            identity,
            runtime_socket,
            kubelet_minor: survey.version.as_deref().ok().and_then(minor_version),
            kubelet_config,
            credentials_only,
            balanced,
        })?;
        reset::set_aside(self)?;
        self.host.stage(files)?;
        self.save(record)
    }

    /// Row 1, and the second half of every join and reset.
    pub(super) async fn finish(&mut self) -> Result<(), Problem> {
        let fault = |error: io::Error| host_fault(&error);
        let mut record = self.own_or_blank_record();
        let Some(begun) = record.begun else { return Ok(()) };
        if begun.reset {
            if let Err(problem) = self.reset(&record).await {
                if matches!(find_datastore(&self.host).await, Ok(Some(_))) {
                    self.abandon(&record).await.map_err(fault)?;
                }
                return Err(problem);
            }
            record.cni_configs_before = Some(self.host.cni_configs().map_err(fault)?);
            record.begun = Some(Begun { reset: false, ..begun });
            self.save(record.clone()).map_err(fault)?;
        }
        if !begun.keep_running {
            self.stop_kubelet().await.map_err(fault)?;
        }
        // If the files are gone they were applied, or else the next pass finds credentials missing.
        if let Some(files) = self.host.staged().map_err(fault)?.filter(|_| begun.install) {
            self.host.apply(&files).map_err(fault)?;
            step(format_args!("wrote the files for {}", self.distro.unit()));
        }
        self.host.unstage().map_err(fault)?;
        let rest = begun.control_plane.then_some(Begun { control_plane: true, ..Begun::default() });
        let balanced = !record.balancer.is_empty();
        self.save(Record { begun: rest, ..record }).map_err(fault)?;
        if balanced {
            start_balancer().await?;
        }
        if begun.install && !begun.keep_running {
            self.start_unit(self.unit.as_ref().map_err(host_fault)?).await.map_err(fault)?;
            step(format_args!("started {}", self.distro.unit()));
        }
        Ok(())
    }

    async fn reset(&mut self, record: &Record) -> Result<(), Problem> {
        // The decision may be minutes old: a certificate and a name were waited for since.
        reset::refuse_datastore(&self.host).await?;
        let stop = async {
            self.stop_kubelet().await?;
            // Before its config goes: a k3s server that starts without one founds a cluster.
            self.unit.as_ref().map_err(|error| io::Error::other(error.to_string()))?.disable().await?;
            Unit::read(balancer::UNIT).await?.retire().await
        };
        stop.await.map_err(|error| reset::blocked(&error))?;
        reset::clear(&self.host, self.distro, record, &self.loaded).await
    }

    /// A datastore has turned up, so the host gets its kubelet back.
    async fn abandon(&mut self, record: &Record) -> io::Result<()> {
        self.save(abandoned(record))?;
        self.host.unstage()?;
        if self.facts.kubelet == Kubelet::Stopped && self.facts.state.configured {
            self.start_unit(&Unit::read(self.distro.unit()).await?).await?;
        }
        Ok(())
    }

    pub(super) async fn join_control_plane(&mut self) -> Result<(), Problem> {
        let record = self.own_or_blank_record();
        let (Some(server), Some(ca)) = (&self.facts.state.server, &self.facts.state.ca) else {
            return Ok(());
        };
        if let (Kubelet::Stopped, Ok(unit)) = (&self.facts.kubelet, &self.unit) {
            self.start_unit(unit).await.map_err(|error| host_fault(&error))?;
        }
        self.loaded.incomplete.clone().map_or(Ok(()), Err)?;
        let certificate_key = self.loaded.certificate_key.as_ref();
        Admission { server, ca, token: self.required_token()?, certificate_key }
            .join(&self.host, &record)
            .await?;
        step(format_args!("kubeadm has made this a control-plane node"));
        self.save(Record { begun: None, ..record }).map_err(|error| host_fault(&error))
    }

    pub(super) async fn remove_etcd_member(&mut self, id: &str) -> Result<(), Problem> {
        let Some(etcd) = self.enrolment.take().and_then(|enrolment| enrolment.etcd) else { return Ok(()) };
        etcd.remove(id).await
    }
}
