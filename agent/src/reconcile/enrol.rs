//! Gets a certificate for the node's name, and with it all that a join needs. The key stays in memory.

use std::io;

use serde_json::{Map, Value};

use super::host_fault;
use super::memory::{Candidate, Memory, Polls};
use super::observe::Pass;
use super::report::step;
use crate::checks::{self, Survey, Verdict};
use crate::distro::Applicant;
use crate::distro::kubeadm::control_plane::{Admission, require_shared_endpoint};
use crate::distro::kubeadm::etcd::Etcd;
use crate::host::stamp::stamped_version;
use crate::host::systemd::Unit;
use crate::kube::{ApiError, CertificateRequest, Client};
use crate::model::{
    CaBundle, Cluster, NameFacts, NodeType, Problem, Reason, Record, Registration, Secret, StaleMember, Trust,
};

/// What the steps that follow work with.
pub struct Enrolment {
    pub name: String,
    pub cluster: Cluster,
    pub client: Client,
    pub identity: Secret,
    pub registration: Registration,
    pub survey: Survey,
    pub kubelet_config: Map<String, Value>,
    pub etcd: Option<Etcd>,
}

/// What a new certificate shows of the cluster.
struct Seen {
    client: Client,
    identity: Secret,
    registration: Registration,
    kubelet_config: Map<String, Value>,
    server_version: String,
}

impl Pass {
    pub(super) async fn enrol(&mut self, name: &str, memory: &mut Memory) -> Result<NameFacts, Problem> {
        let Some(Ok(cluster)) = self.facts.cluster.clone() else {
            return Err(Problem::new(Reason::Joining, "the cluster has not been found yet", ""));
        };
        // Where new credentials may be all that is needed, it is for the decision to say what a fault bears on.
        let may_keep_config =
            self.facts.state.configured && self.facts.state.present && self.distro.k3s().is_none();
        let mut host_problem = None;
        let mut note = |result: Result<(), Problem>| match result {
            Err(problem) if may_keep_config => {
                host_problem.get_or_insert(problem);
                Ok(())
            }
            other => other,
        };
        note(self.await_files())?;
        let address = self.await_host(name)?;
        let bid = match memory.candidate.take().filter(|bid| bid.name == name && bid.cluster.ca == cluster.ca)
        {
            Some(bid) => Candidate { cluster: cluster.clone(), sought: self.sought(), ..bid },
            None => self.new_bid(name, &cluster)?,
        };
        let bid = memory.candidate.insert(bid);
        let applicant =
            Applicant { host: &self.host, settings: &self.settings, cluster: &cluster, name, address };
        let is_first = bid.identity.is_none();
        let program = self.unit.as_ref().ok().and_then(Unit::program).filter(|_| self.distro.k3s().is_none());
        let version = bid.version.take().or_else(|| stamped_version(program?));
        let survey = Survey::take(&self.host, self.distro, &self.settings, self.unit.as_ref().ok(), version);
        let (survey, seen) = if self.distro.k3s().is_some() {
            // Asking stores the node password, so a host that cannot work must not ask.
            let survey = survey.await;
            self.check_host(&survey, None, None, false)?;
            (survey, self.look(applicant, bid).await)
        } else {
            tokio::join!(survey, self.look(applicant, bid))
        };
        let seen = seen.map(|mut seen| {
            seen.kubelet_config = self.distro.kubelet_config(
                &self.host,
                seen.kubelet_config,
                &self.settings,
                survey.cgroup_driver(),
            );
            seen
        });
        let (config, version) =
            seen.as_ref().ok().map(|seen| (&seen.kubelet_config, seen.server_version.as_str())).unzip();
        note(self.check_host(&survey, config, version, is_first && seen.is_ok()))?;
        bid.version = survey.version.as_ref().ok().cloned();
        let Seen { client, identity, registration, kubelet_config, .. } = seen?;
        let (etcd, stale_member) = self.look_at_etcd(applicant, &client).await?;
        let name = name.to_owned();
        let facts = NameFacts {
            stale_member,
            name: name.clone(),
            host_problem,
            ..bid.polls.observe(registration.clone())
        };
        self.enrolment =
            Some(Enrolment { name, cluster, client, identity, registration, survey, kubelet_config, etcd });
        Ok(facts)
    }

    fn check_host(
        &self,
        survey: &Survey,
        config: Option<&Map<String, Value>>,
        version: Option<&str>,
        warn: bool,
    ) -> Result<(), Problem> {
        let checks = checks::host_checks(&self.subject(survey, config, version));
        for check in checks.iter().filter(|check| warn && check.result == Verdict::Warn) {
            tracing::warn!("warning: {}: {}. Next: {}", check.name, check.message, check.next);
        }
        checks::obstacle(&checks).map_or(Ok(()), Err)
    }

    fn await_files(&self) -> Result<(), Problem> {
        let Some(path) = self.settings.wait_for_files.iter().find(|path| !self.host.path(path).exists())
        else {
            return Ok(());
        };
        let message = format!("{} does not exist yet", path.display());
        Err(Problem::new(Reason::WaitingForHost, message, "see the set-up that makes it"))
    }

    /// Waits for what a host may still be getting while it boots, and gives the node's address.
    fn await_host(&self, name: &str) -> Result<std::net::IpAddr, Problem> {
        let waiting = |message: &str, next: &str| Problem::new(Reason::WaitingForHost, message, next);
        if let (Some(k3s), Ok(unit)) = (self.distro.k3s(), &self.unit) {
            k3s.refuse_overrides(&self.host, unit.command())?;
        }
        let (name, address) =
            (checks::name(Some(name)), checks::address(&self.settings, self.facts.address.as_ref()));
        if name.result == Verdict::Fail {
            return Err(waiting(&name.message, &name.next));
        }
        self.facts
            .address
            .as_ref()
            .map(|address| address.ip)
            .ok_or_else(|| waiting(&address.message, &address.next))
    }

    fn new_bid(&mut self, name: &str, cluster: &Cluster) -> Result<Candidate, Problem> {
        step(format_args!("found the cluster at {}, with the CA {}", cluster.server, cluster.ca.describe()));
        if self.trust() == Trust::FirstUse {
            self.remember_ca(&cluster.ca).map_err(|error| host_fault(&error))?;
        }
        let request = CertificateRequest::new(name).map_err(|error| host_fault(&io::Error::other(error)))?;
        let (name, cluster, sought) = (name.to_owned(), cluster.clone(), self.sought());
        Ok(Candidate {
            name,
            cluster,
            sought,
            request,
            identity: None,
            version: None,
            polls: Polls::default(),
        })
    }

    /// First use ends here, before the token is sent, whether or not the join succeeds.
    fn remember_ca(&mut self, ca: &CaBundle) -> io::Result<()> {
        let record = self.facts.record.clone().unwrap_or_else(|| self.blank_record());
        self.save(Record { ca: Some(ca.clone()), ..record })
    }

    pub(super) fn required_token(&self) -> Result<&Secret, Problem> {
        let lacking =
            || Problem::new(Reason::WaitingForConfig, "the settings hold no token, or no pin", "set both");
        self.token().ok_or_else(lacking)
    }

    /// Gets the certificate, unless the bid has it, and asks the cluster with it.
    async fn look(&self, applicant: Applicant<'_>, bid: &mut Candidate) -> Result<Seen, Problem> {
        let Applicant { cluster, name, .. } = applicant;
        let identity = match &bid.identity {
            Some(identity) => identity.clone(),
            None => {
                let identity =
                    self.distro.certify(applicant, self.required_token()?, &mut bid.request).await?;
                step(format_args!("got a certificate for {name}"));
                bid.identity.insert(identity).clone()
            }
        };
        let ask = async {
            let client = self.distro.client(&cluster.server, &cluster.ca, Some(&identity), None)?;
            let (kubelet_config, server_version) =
                (self.distro.published_config(&client).await?, client.version().await?);
            // The Lease first: if it changes after this, the claim fails.
            let lease = client.lease(name).await?;
            let registration =
                Registration { lease, node: client.node(name).await?.node, ..Registration::default() };
            Ok(Seen { client, identity, registration, kubelet_config, server_version })
        };
        ask.await.map_err(|error: ApiError| {
            // The certificate may expire during a long wait.
            if let (Some(401), Ok(request)) = (error.code(), CertificateRequest::new(name)) {
                (bid.request, bid.identity) = (request, None);
            }
            error.problem(&cluster.server)
        })
    }

    async fn look_at_etcd(
        &self,
        applicant: Applicant<'_>,
        client: &Client,
    ) -> Result<(Option<Etcd>, Option<StaleMember>), Problem> {
        if self.distro.node_type == NodeType::Worker {
            return Ok((None, None));
        }
        let (Applicant { cluster, name, address, .. }, token) = (applicant, self.required_token()?);
        if let Some(k3s) = self.distro.k3s() {
            return Ok((None, k3s.stale_member(applicant, token).await?));
        }
        require_shared_endpoint(client).await?;
        let certificate_key = self.settings.certificate_key.as_ref();
        let certificates = Admission { server: &cluster.server, ca: &cluster.ca, token, certificate_key }
            .shared_certificates()
            .await?;
        let control_planes = client.control_planes().await.map_err(|error| error.problem(&cluster.server))?;
        let Some(etcd) = Etcd::new(&certificates, &control_planes)? else { return Ok((None, None)) };
        let stale = etcd.stale_member(name, address).await?;
        Ok((Some(etcd), stale))
    }
}
