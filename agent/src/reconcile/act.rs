//! Carries out a plan's steps. Each is idempotent, and a kill at any point leaves what the next pass completes.

use std::io;
use std::time::Duration;

use super::changes::announce;
use super::memory::Memory;
use super::observe::Pass;
use crate::decide::own_record;
use crate::host::systemd::Unit;
use crate::model::{
    Datastore, Endpoint, FileChange, Kubelet, Problem, Reason, Record, Standing, Step, balancer, plain_text,
};

const LONGEST_JITTER_MILLIS: u64 = 3000;

impl Pass {
    pub(super) async fn act(&mut self, what: &Step, memory: &mut Memory) -> Result<(), Problem> {
        let cause = self.cause(what);
        let member = self.member().map(|(client, name)| (client.clone(), name.to_owned()));
        let applicant =
            self.enrolment.as_ref().map(|enrolment| (enrolment.client.clone(), enrolment.name.clone()));
        if let (true, Some(cause)) = (self.carry_out(what, memory).await?, cause) {
            let speaker = applicant.filter(|_| matches!(what, Step::Join { .. })).or(member);
            announce(what, &cause, speaker.as_ref().map(|(client, name)| (client, name.as_str()))).await;
        }
        Ok(())
    }

    /// Whether the step was done.
    async fn carry_out(&mut self, what: &Step, memory: &mut Memory) -> Result<bool, Problem> {
        let done = match what {
            Step::Join { claim, repair } => return self.join(claim, *repair, memory).await,
            Step::Finish => return self.finish().await.map(|()| true),
            Step::JoinControlPlane => return self.join_control_plane().await.map(|()| true),
            Step::RemoveEtcdMember(id) => return self.remove_etcd_member(id).await.map(|()| true),
            Step::StartBalancer => {
                self.balancer_failure = start_balancer().await.err();
                Ok(())
            }
            Step::SaveRecord(_)
            | Step::RestoreClaim(_)
            | Step::PatchNode(_)
            | Step::RememberControlPlanes => {
                // A full disk makes a working node no less so, and must not save a clone's kubelet.
                let warn = |error: &io::Error| {
                    tracing::warn!("warning: could not {what}: {}", plain_text(&error.to_string()))
                };
                return Ok(self.keep_up(what).await.inspect_err(warn).is_ok());
            }
            Step::StopKubelet => {
                memory.forget_kubelet();
                self.stop_kubelet().await
            }
            Step::StartKubelet => self.restart_kubelet(None, |_| {}).await,
            Step::RestartKubelet => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..LONGEST_JITTER_MILLIS))).await;
                self.restart_kubelet(None, |record| (record.node_uid, record.last_seen) = (None, None)).await
            }
            Step::ChangeServer(server) => self.change_server(server).await,
            Step::ChangeAddress(address) => {
                let change = self.distro.address_change(&self.host, *address);
                self.restart_kubelet(Some(change), |record| {
                    record.first_address =
                        record.first_address.or(record.address).filter(|first| first != address);
                    record.address = Some(*address);
                })
                .await
            }
            Step::UseBalancer(endpoints) => return self.use_balancer(what, endpoints).await.map(|()| true),
        };
        done.map(|()| true).map_err(|error| kubelet_failed(what, &error))
    }

    /// The facts follow even if the disk does not, so that the pass does not take the step again.
    pub(super) fn save(&mut self, record: Record) -> io::Result<()> {
        self.host.save_record(self.facts.record.insert(record))
    }

    pub(super) fn blank_record(&self) -> Record {
        let (distribution, node_type) = (self.distro.distribution, self.distro.node_type);
        Record { identity: self.facts.machine.identity.clone(), distribution, node_type, ..Record::default() }
    }

    pub(super) fn own_or_blank_record(&self) -> Record {
        own_record(&self.facts).cloned().unwrap_or_else(|| self.blank_record())
    }

    pub(super) async fn stop_kubelet(&mut self) -> io::Result<()> {
        // Read anew: systemd may have restarted it since the pass began.
        let unit = Unit::read(self.distro.unit()).await?;
        unit.stop().await?;
        (self.unit, self.facts.kubelet) = (Ok(unit), Kubelet::Stopped);
        Ok(())
    }

    /// A change is made while the kubelet is stopped, so that after a kill the next pass starts it. One
    /// that may run etcd is only ever restarted.
    async fn restart_kubelet(
        &mut self,
        change: Option<io::Result<FileChange>>,
        note: impl FnOnce(&mut Record),
    ) -> io::Result<()> {
        let mut changed = Ok(());
        if let Some(change) = change.transpose()? {
            if self.facts.datastore == Datastore::Absent {
                self.stop_kubelet().await?;
            }
            changed = self.host.apply(&[change]);
        }
        let mut record = self.own_or_blank_record();
        if changed.is_ok() {
            note(&mut record);
        }
        record.kubelet_restarts = record.kubelet_restarts.after_one_more(self.facts.now);
        // A full disk must not keep it down: it is what frees space.
        let mended =
            self.distro.mendings(&self.host, &self.facts.state).and_then(|changes| self.host.apply(&changes));
        if let Err(error) =
            self.save(record).and(self.host.apply(self.token_refresh().as_slice())).and(mended)
        {
            tracing::warn!("warning: {error}");
        }
        self.start_unit(&Unit::read(self.distro.unit()).await?).await.and(changed)
    }

    /// The only place where the kubelet's unit is started.
    pub(super) async fn start_unit(&self, unit: &Unit) -> io::Result<()> {
        if self.facts.datastore == Datastore::Absent
            && self.distro.k3s().is_some_and(|k3s| k3s.would_found_a_cluster(&self.host))
        {
            return Err(io::Error::other(format!(
                "{} has no server to join, and would found a cluster",
                self.distro.unit()
            )));
        }
        unit.restart().await
    }

    /// k3s logs in anew at each start. It gets the settings' token only if they name its cluster.
    fn token_refresh(&self) -> Option<FileChange> {
        let was_tried = self.facts.cluster.iter().flatten().any(|cluster| cluster.obstacle.is_none());
        let ca = self.facts.state.ca.as_ref()?;
        let same_cluster = self.loaded.trust.names(ca).unwrap_or(was_tried);
        self.distro.k3s()?.token_refresh(&self.host, self.token().filter(|_| same_cluster)?)
    }

    async fn change_server(&mut self, server: &Endpoint) -> io::Result<()> {
        let detour = self.facts.cluster.iter().flatten().any(|cluster| cluster.detour);
        let change = self.distro.server_change(&self.host, server);
        self.restart_kubelet(Some(change), |record| (record.detour, record.balancer) = (detour, Vec::new()))
            .await?;
        Unit::read(balancer::UNIT).await?.retire().await
    }

    /// The balancer first, so that one which cannot start leaves the kubelet as it is.
    async fn use_balancer(&mut self, what: &Step, endpoints: &[Endpoint]) -> Result<(), Problem> {
        let failed = |error| kubelet_failed(what, &error);
        let before = self.own_or_blank_record();
        self.save(Record { balancer: endpoints.to_vec(), detour: false, ..before.clone() })
            .map_err(failed)?;
        if let Err(problem) = start_balancer().await {
            if before.balancer.is_empty() {
                self.save(before).map_err(failed)?;
                Unit::read(balancer::UNIT).await.map_err(failed)?.retire().await.map_err(failed)?;
            }
            return Err(problem);
        }
        let change = balancer::endpoint().and_then(|server| self.distro.server_change(&self.host, &server));
        self.restart_kubelet(Some(change), |_| {}).await.map_err(failed)
    }

    async fn keep_up(&mut self, what: &Step) -> io::Result<()> {
        if let Step::SaveRecord(record) = what {
            let was_begun = self.facts.record.as_ref().is_some_and(|old| old.begun.is_some());
            self.save(*record.clone())?;
            return if was_begun && record.begun.is_none() { self.host.unstage() } else { Ok(()) };
        }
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
}

fn kubelet_failed(what: &Step, error: &io::Error) -> Problem {
    Problem::new(Reason::KubeletFailed, format!("could not {what}: {error}"), "run `muster-agent doctor`")
}

pub(super) async fn start_balancer() -> Result<(), Problem> {
    let failed = |cause: String| {
        let next =
            format!("read `journalctl -u {}`, and see that {} is free", balancer::UNIT, balancer::ADDRESS);
        Problem::new(Reason::BalancerFailed, format!("the local balancer does not start: {cause}"), next)
    };
    let unit = Unit::read(balancer::UNIT).await.map_err(|error| failed(error.to_string()))?;
    let Err(error) = unit.start().await else { return Ok(()) };
    Err(failed(unit.last_words().await.unwrap_or_else(|| error.to_string())))
}
