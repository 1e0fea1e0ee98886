//! Carries out a plan's steps. Each is idempotent, and a kill at any point leaves what the next pass completes.

use std::io;
use std::time::Duration;

use super::enrol::Enrolment;
use super::memory::Memory;
use super::observe::Pass;
use super::report::step;
use super::{host_fault, reset};
use crate::decide::own_record;
use crate::distro::{Joining, kubeadm};
use crate::host::systemd::Unit;
use crate::kube::ApiError;
use crate::model::{Begun, Claim, FileChange, Kubelet, Problem, Reason, Record, Repair, Standing, Step};

const LONGEST_JITTER_MILLIS: u64 = 3000;

impl Pass {
    pub(super) async fn act(&mut self, what: Step, memory: &mut Memory) -> Result<(), Problem> {
        let done = match &what {
            Step::Join { claim, repair } => return self.join(claim, *repair, memory).await,
            Step::Finish => return self.finish().await,
            Step::SaveRecord(record) => {
                return self.save(*record.clone()).map_err(|error| host_fault(&error));
            }
            Step::RestoreClaim(_) | Step::PatchNode(_) | Step::RememberControlPlanes => {
                // Upkeep that fails does not make a working node any less so; the next pass tries again.
                if let Err(error) = self.keep_up(&what).await {
                    tracing::warn!(
                        "warning: could not {what}: {}",
                        crate::model::plain_text(&error.to_string())
                    );
                }
                return Ok(());
            }
            Step::StopKubelet => self.stop_kubelet().await,
            Step::StartKubelet => self.restart_kubelet(None, |_| {}).await,
            Step::RestartKubelet => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_JITTER_MILLIS))).await;
                self.restart_kubelet(None, |_| {}).await
            }
            Step::ChangeServer(server) => {
                let detour = self.facts.cluster.iter().flatten().any(|cluster| cluster.detour);
                let change = kubeadm::server_change(&self.host, server);
                self.restart_kubelet(Some(change), |record| record.detour = detour).await
            }
            Step::ChangeAddress(address) => {
                let change = kubeadm::address_change(&self.host, *address);
                self.restart_kubelet(Some(change), |record| record.address = Some(*address)).await
            }
        };
        done.map_err(|error| {
            Problem::new(
                Reason::KubeletFailed,
                format!("could not {what}: {error}"),
                "run `muster-agent doctor`",
            )
        })?;
        step(format_args!("done: {what}"));
        Ok(())
    }

    pub(super) fn save(&mut self, record: Record) -> io::Result<()> {
        self.host.save_record(&record)?;
        self.facts.record = Some(record);
        Ok(())
    }

    pub(super) fn blank_record(&self) -> Record {
        Record { identity: self.facts.machine.identity.clone(), ..Record::default() }
    }

    fn own_or_blank_record(&self) -> Record {
        own_record(&self.facts).cloned().unwrap_or_else(|| self.blank_record())
    }

    pub(super) async fn stop_kubelet(&mut self) -> io::Result<()> {
        // Read anew: systemd may have restarted it since the pass began.
        let unit = Unit::read(kubeadm::UNIT).await?;
        unit.stop().await?;
        (self.unit, self.facts.kubelet) = (Ok(unit), Kubelet::Stopped);
        Ok(())
    }

    /// A change is made while the kubelet is stopped, so that after a kill the next pass starts it.
    async fn restart_kubelet(
        &mut self,
        change: Option<io::Result<FileChange>>,
        note: impl FnOnce(&mut Record),
    ) -> io::Result<()> {
        if let Some(change) = change.transpose()? {
            self.stop_kubelet().await?;
            self.host.apply(&[change])?;
        }
        let mut record = self.own_or_blank_record();
        note(&mut record);
        record.kubelet_restarts = record.kubelet_restarts.after_one_more(self.facts.now);
        self.save(record)?;
        Unit::read(kubeadm::UNIT).await?.restart().await
    }

    async fn keep_up(&mut self, what: &Step) -> io::Result<()> {
        let (Some((client, name)), Some(Standing::Accepted(seen))) = (self.member(), &self.facts.standing)
        else {
            return Ok(());
        };
        match what {
            Step::RestoreClaim(claim) => {
                client.claim(name, seen, claim).await.map(drop).map_err(io::Error::other)
            }
            Step::PatchNode(patch) => client.patch_node(name, patch).await.map_err(io::Error::other),
            _ => {
                let found = client.control_planes().await;
                let mut record = self.own_or_blank_record();
                // Also after a failure, so that a cluster which refuses is not asked at every pass.
                record.control_planes_at = self.facts.now;
                if let Some(found) = found.as_ref().ok().filter(|found| !found.is_empty()) {
                    record.control_planes.clone_from(found);
                }
                self.save(record)?;
                found.map(drop).map_err(io::Error::other)
            }
        }
    }

    async fn join(&mut self, claim: &Claim, repair: Repair, memory: &mut Memory) -> Result<(), Problem> {
        let Some(enrolment) = self.enrolment.take() else { return Ok(()) };
        let Enrolment { client, name, registration, cluster, .. } = &enrolment;
        let won = client.claim(name, registration, claim).await;
        if !won.map_err(|error: ApiError| error.problem(&cluster.server))? {
            return Ok(());
        }
        step(format_args!("claimed the name {name}"));
        self.begin_join(&enrolment, claim, repair).map_err(|error| host_fault(&error))?;
        (memory.candidate, memory.watch) = (None, None);
        self.finish().await
    }

    /// Puts the new files and the intent on disk, before anything old is touched.
    fn begin_join(&mut self, enrolment: &Enrolment, claim: &Claim, repair: Repair) -> io::Result<()> {
        let Enrolment { name, cluster, identity, runtime, .. } = enrolment;
        let old = self.facts.record.clone().unwrap_or_default();
        let mut record = Record {
            claim_id: Some(claim.id.clone()),
            name: Some(name.clone()),
            node_uid: enrolment.registration.node.as_ref().map(|node| node.uid.clone()),
            ca: Some(cluster.ca.clone()),
            detour: cluster.detour,
            begun: Some(Begun { reset: repair == Repair::Reset, install: true }),
            repairs: old.repairs.after_one_more(self.facts.now),
            address: old.address,
            runtime_socket: old.runtime_socket,
            cni_configs_before: old.cni_configs_before,
            ..self.blank_record()
        };
        if repair != Repair::Reset {
            record.control_planes = old.control_planes;
        }
        if !self.facts.state.present {
            record.cni_configs_before = Some(self.host.cni_configs()?);
            record.repairs = old.repairs;
        }
        let mut files = Vec::new();
        if repair != Repair::Credentials {
            let address =
                self.facts.address.as_ref().ok_or_else(|| io::Error::other("the node has no address"))?.ip;
            (record.address, record.runtime_socket) = (Some(address), Some(runtime.socket.clone()));
            files = kubeadm::kubelet_files(&Joining {
                settings: &self.settings,
                name,
                address,
                runtime_socket: &runtime.socket,
                kubelet_minor: enrolment.kubelet_minor,
                kubelet_config: &enrolment.kubelet_config,
            })?;
        }
        files.extend(kubeadm::credential_files(&self.host, &cluster.server, &cluster.ca, identity)?);
        reset::set_aside(&self.host)?;
        self.host.stage(files)?;
        self.save(record)
    }

    /// Row 1, and the second half of every join and reset.
    pub(super) async fn finish(&mut self) -> Result<(), Problem> {
        let fault = |error: io::Error| host_fault(&error);
        let mut record = self.own_or_blank_record();
        let Some(begun) = record.begun else { return Ok(()) };
        if begun.reset {
            self.stop_kubelet().await.map_err(|error| reset::blocked(&error))?;
            let socket = self.loaded.runtime_socket.as_deref().or(record.runtime_socket.as_deref());
            reset::clear(&self.host, &record, socket).await.map_err(|error| reset::blocked(&error))?;
            record.cni_configs_before = Some(self.host.cni_configs().map_err(fault)?);
            record.begun = Some(Begun { reset: false, ..begun });
            self.save(record.clone()).map_err(fault)?;
        } else {
            self.stop_kubelet().await.map_err(fault)?;
        }
        // If the files are gone they were applied, or else the next pass finds credentials missing.
        if let Some(files) = self.host.staged().map_err(fault)?.filter(|_| begun.install) {
            self.host.apply(&files).map_err(fault)?;
            step(format_args!("wrote the kubelet's files"));
        }
        self.host.unstage().map_err(fault)?;
        let unit = self.unit.as_ref().map_err(host_fault)?.clone();
        if !begun.install {
            unit.disable().await.map_err(fault)?;
        }
        self.save(Record { begun: None, ..record }).map_err(fault)?;
        if begun.install {
            unit.restart().await.map_err(fault)?;
            step(format_args!("started the kubelet"));
        }
        Ok(())
    }
}
