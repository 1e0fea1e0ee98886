//! Gets a certificate for the node's name, and with it all that a join needs. The key stays in memory.

use std::io;

use serde_json::{Map, Value};

use super::host_fault;
use super::memory::{Candidate, Memory, Polls};
use super::observe::Pass;
use super::report::step;
use crate::checks::{self, Subject, Verdict};
use crate::distro::kubeadm;
use crate::host::runtime::Runtime;
use crate::kube::{CertificateRequest, Client, Issued};
use crate::model::{
    CaBundle, Cluster, NameFacts, Problem, Reason, Record, Registration, Secret, Trust, minor_version,
};

/// What `Step::Join` works with.
pub struct Enrolment {
    pub name: String,
    pub cluster: Cluster,
    pub client: Client,
    pub identity: Secret,
    pub registration: Registration,
    pub runtime: Runtime,
    pub kubelet_minor: Option<u32>,
    pub kubelet_config: Map<String, Value>,
}

impl Pass {
    pub(super) async fn enrol(&mut self, name: &str, memory: &mut Memory) -> Result<NameFacts, Problem> {
        let Some(Ok(cluster)) = self.facts.cluster.clone() else {
            return Err(Problem::new(Reason::Joining, "the cluster has not been found yet", ""));
        };
        self.await_host(name)?;
        let mut bid = match memory.candidate.take().filter(|bid| bid.name == name && bid.ca == cluster.ca) {
            Some(bid) => bid,
            None => self.new_bid(name, &cluster)?,
        };
        let known_version = bid.kubelet_version.take();
        let version = async {
            match known_version {
                Some(version) => Ok(version),
                None => checks::kubelet_version(self.unit.as_ref().ok()).await,
            }
        };
        let bid = memory.candidate.insert(bid);
        let (kubelet_version, runtime, seen) = tokio::join!(
            version,
            self.host.runtime(self.settings.runtime_socket.as_deref()),
            self.look(&cluster, bid)
        );
        let looked = seen.as_ref().ok();
        let checks = checks::host_checks(&Subject {
            host: &self.host,
            settings: &self.settings,
            unit: self.unit.as_ref(),
            kubelet_version: &kubelet_version,
            runtime: &runtime,
            kubelet_config: looked.map(|seen| &seen.kubelet_config),
            server_version: looked.map(|seen| seen.server_version.as_str()),
        });
        checks::obstacle(&checks).map_or(Ok(()), Err)?;
        let (seen, runtime) = (seen?, runtime.map_err(|error| host_fault(&error))?);
        if seen.fresh {
            for check in checks.iter().filter(|check| check.result == Verdict::Warn) {
                tracing::warn!("warning: {}: {}. Next: {}", check.name, check.message, check.next);
            }
        }
        bid.kubelet_version = kubelet_version.ok();
        let facts = bid.polls.observe(seen.registration.clone());
        self.enrolment = Some(Enrolment {
            name: name.to_owned(),
            cluster,
            client: seen.client,
            identity: seen.identity,
            registration: seen.registration,
            runtime,
            kubelet_minor: bid.kubelet_version.as_deref().and_then(minor_version),
            kubelet_config: seen.kubelet_config,
        });
        Ok(facts)
    }

    /// What a host may still be getting while it boots.
    fn await_host(&self, name: &str) -> Result<(), Problem> {
        let waiting = |message: &str, next: &str| Err(Problem::new(Reason::WaitingForHost, message, next));
        if let Some(path) = self.settings.wait_for_files.iter().find(|path| !self.host.path(path).exists()) {
            return waiting(
                &format!("{} does not exist yet", path.display()),
                "see the set-up that makes it",
            );
        }
        let checks = [checks::name(Some(name)), checks::address(&self.settings, self.facts.address.as_ref())];
        checks
            .iter()
            .find(|check| check.result == Verdict::Fail)
            .map_or(Ok(()), |check| waiting(&check.message, &check.next))
    }

    fn new_bid(&mut self, name: &str, cluster: &Cluster) -> Result<Candidate, Problem> {
        step(format_args!("found the cluster at {}, with the CA {}", cluster.server, cluster.ca.describe()));
        if self.trust() == Trust::FirstUse {
            self.remember_ca(&cluster.ca).map_err(|error| host_fault(&error))?;
        }
        let request = CertificateRequest::new(name).map_err(|error| host_fault(&io::Error::other(error)))?;
        let (name, ca) = (name.to_owned(), cluster.ca.clone());
        Ok(Candidate { name, ca, request, identity: None, kubelet_version: None, polls: Polls::default() })
    }

    /// First use ends here, before the token is sent, whether or not the join succeeds.
    fn remember_ca(&mut self, ca: &CaBundle) -> io::Result<()> {
        let record = self.facts.record.clone().unwrap_or_else(|| self.blank_record());
        self.save(Record { ca: Some(ca.clone()), ..record })
    }

    async fn look(&self, cluster: &Cluster, bid: &mut Candidate) -> Result<Seen, Problem> {
        let (identity, fresh) = match &bid.identity {
            Some(identity) => (identity.clone(), false),
            None => (self.certify(cluster, bid).await?, true),
        };
        bid.identity = Some(identity.clone());
        let ask = async {
            let client = Client::new(&cluster.server, &cluster.ca, Some(&identity))?;
            // The Lease first: if it changes after this, the claim fails.
            let lease = client.lease(&bid.name).await?;
            let registration = Registration { lease, node: client.node(&bid.name).await?.node };
            let kubelet_config = kubeadm::kubelet_config(&self.host, &client, &self.settings).await?;
            Ok(Seen {
                server_version: client.version().await?,
                client,
                identity,
                fresh,
                registration,
                kubelet_config,
            })
        };
        ask.await.map_err(|error: crate::kube::ApiError| {
            if error.code() == Some(401) {
                // It has expired during a long wait.
                renew(bid);
            }
            error.problem(&cluster.server)
        })
    }

    async fn certify(&self, cluster: &Cluster, bid: &mut Candidate) -> Result<Secret, Problem> {
        let token = self
            .token()
            .ok_or_else(|| Problem::new(Reason::WaitingForConfig, "the settings hold no token", ""))?;
        let submit =
            async { bid.request.submit(&Client::with_token(&cluster.server, &cluster.ca, token)?).await };
        let issued = submit.await.map_err(|error| kubeadm::token_refusal(&cluster.server, &error))?;
        let object = bid.request.object_name.clone();
        match issued {
            Issued::Identity(identity) => {
                step(format_args!("got a certificate for {}", bid.name));
                Ok(identity)
            }
            Issued::Pending => Err(Problem::new(
                Reason::CsrPending,
                format!("the certificate request {object} is not signed yet"),
                format!(
                    "see that the controller manager runs, or run `kubectl certificate approve {object}`"
                ),
            )),
            // The same request is asked about again, so that a refusal does not flood the cluster.
            Issued::Denied(why) => Err(Problem::new(
                Reason::CsrPending,
                format!("the certificate request {object} was refused: {why}"),
                format!("mend the cause, then run `kubectl delete csr {object}`"),
            )),
        }
    }
}

/// What the new certificate shows.
struct Seen {
    client: Client,
    identity: Secret,
    /// The certificate came in this pass.
    fresh: bool,
    registration: Registration,
    kubelet_config: Map<String, Value>,
    server_version: String,
}

fn renew(bid: &mut Candidate) {
    if let Ok(request) = CertificateRequest::new(&bid.name) {
        (bid.request, bid.identity) = (request, None);
    }
}
