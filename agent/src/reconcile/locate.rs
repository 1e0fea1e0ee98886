//! Finds the cluster that the settings name, among all the addresses that it may have.

use std::time::{Duration, Instant};

use super::memory::Memory;
use super::observe::Pass;
use crate::decide::own_record;
use crate::distro::{Contact, untrusted_ca};
use crate::kube::Client;
use crate::model::{CaBundle, Cluster, Credentials, Endpoint, Problem, Reason, Record, Secret, Token, Trust};
use crate::net::race::race;

/// The least time that the cluster's own endpoint gets to answer, once another has.
const SECOND_CHANCE: Duration = Duration::from_millis(500);

impl Pass {
    pub(super) async fn locate(&mut self, memory: &mut Memory) -> Result<Cluster, Problem> {
        // An open watch on the certificate request shows that the cluster is still there.
        let found = match memory.awaited_bid().filter(|bid| bid.sought == self.sought()) {
            Some(bid) => Ok(bid.cluster.clone()),
            None => self.find_cluster().await,
        };
        let answering_for = memory.answering.observe(found.is_ok());
        let mut cluster = Cluster { answering_for, ..found? };
        if memory.candidate.as_ref().is_some_and(|bid| bid.identity.is_some() && bid.cluster.ca == cluster.ca)
        {
            // The token has done its work, and may expire while the name is waited for.
            cluster.obstacle = cluster.obstacle.filter(|problem| problem.reason != Reason::TokenRejected);
        }
        if self.client.is_none()
            || self.facts.state.ca.as_ref() != Some(&cluster.ca)
            || crate::decide::is_disowned(&self.facts)
        {
            // A repair keeps the node's address, whatever node-ip has come to say.
            let is_same_cluster =
                |record: &&Record| record.ca.as_ref().is_some_and(|ca| ca.shares_a_key_with(&cluster.ca));
            let recorded =
                own_record(&self.facts).filter(|_| self.facts.state.present).filter(is_same_cluster);
            let addresses = &self.facts.machine.addresses;
            let kept = addresses
                .iter()
                .find(|address| recorded.is_some_and(|record| record.address == Some(address.ip)));
            self.set_address(kept.cloned().or_else(|| self.choose_address(&cluster.peers)));
        }
        Ok(cluster)
    }

    async fn find_cluster(&self) -> Result<Cluster, Problem> {
        if let (Some(problem), Credentials::Missing) =
            (&self.loaded.incomplete, &self.facts.state.credentials)
        {
            return Err(problem.clone());
        }
        let (named, trust) = self.sought();
        if named.is_empty() {
            let next = "set server, a token and ca-cert-hash in /etc/muster/config.yaml, or pass them to `muster-agent join`";
            return Err(Problem::new(
                Reason::WaitingForConfig,
                "no server is configured, and none was discovered",
                next,
            ));
        }
        let mut endpoints = named.clone();
        endpoints
            .extend(self.remembered(&trust).iter().filter(|endpoint| !named.contains(endpoint)).cloned());
        let began = Instant::now();
        let attempts = endpoints.iter().map(|endpoint| self.distro.contact(endpoint, &trust, self.token()));
        // What is wrong with a remembered address is not for the user to mend.
        let contact = race(attempts.collect()).await.map_err(|problems| worst(&problems[..named.len()]))?;
        let server = settle_on_server(&contact, began.elapsed()).await;
        let wanted =
            contact.advertised.as_ref().filter(|own| named.contains(own) || !named.contains(&server));
        let literals = named.iter().chain(&contact.advertised).filter_map(Endpoint::ip);
        Ok(Cluster {
            detour: wanted.is_some_and(|own| *own != server && !own.is_local_only()),
            server,
            peers: contact.peer.into_iter().chain(literals).collect(),
            answering_for: Duration::ZERO,
            obstacle: self.lack_of_secrets(&contact).or(contact.token_problem),
            lasting_token: contact.lasting_token,
            ca: contact.ca,
        })
    }

    pub(super) fn sought(&self) -> (Vec<Endpoint>, Trust) {
        (self.named_endpoints(), self.trust())
    }

    /// A node whose settings name no address still knows the one that its kubelet uses.
    pub(super) fn named_endpoints(&self) -> Vec<Endpoint> {
        match (self.loaded.servers.as_slice(), &self.facts.record) {
            ([], Some(record)) if !record.balancer.is_empty() => record.balancer.clone(),
            ([], _) => self.facts.state.server.iter().cloned().collect(),
            (servers, _) => servers.to_vec(),
        }
    }

    /// Without a pin, the CA that this node already has is the only one that it follows.
    pub(super) fn trust(&self) -> Trust {
        let known =
            self.facts.state.ca.as_ref().or(self.facts.record.as_ref().and_then(|record| record.ca.as_ref()));
        match (&self.loaded.trust, known) {
            (Trust::Unset | Trust::FirstUse, Some(ca)) => Trust::Pins(ca.pins()),
            (trust, _) => trust.clone(),
        }
    }

    /// The token, if the settings say whom to trust with it.
    pub(super) fn token(&self) -> Option<&Secret> {
        match (&self.loaded.token, &self.loaded.trust) {
            (Token::Given(token), trust) if *trust != Trust::Unset => Some(token),
            _ => None,
        }
    }

    fn remembered(&self, trust: &Trust) -> &[Endpoint] {
        // k3s remembers its servers itself.
        let same_cluster = |ca: &CaBundle| trust.names(ca) == Some(true) && self.distro.k3s().is_none();
        let record = self.facts.record.as_ref().filter(|record| record.ca.as_ref().is_some_and(same_cluster));
        record.map(|record| record.control_planes.as_slice()).unwrap_or_default()
    }

    fn lack_of_secrets(&self, Contact { endpoint, ca, .. }: &Contact) -> Option<Problem> {
        let waiting = |message: String| {
            Some(Problem::new(Reason::WaitingForConfig, message, "set token or token-file"))
        };
        match (&self.loaded.token, &self.loaded.trust) {
            (Token::Unset, _) => {
                waiting("the node needs a certificate, and the settings hold no token".to_owned())
            }
            (Token::Awaited(path), _) => {
                waiting(format!("the token file {} is absent or empty", path.display()))
            }
            (Token::Given(_), Trust::Unset) => Some(untrusted_ca(
                endpoint,
                &ca.describe(),
                &Trust::Unset,
                "if that is your cluster's, set ca-cert-hash to it",
            )),
            (Token::Given(_), _) => None,
        }
    }
}

/// The cluster's own endpoint, as kubeadm would use, unless this node cannot reach it.
async fn settle_on_server(contact: &Contact, took: Duration) -> Endpoint {
    let Some(own) =
        contact.advertised.as_ref().filter(|own| **own != contact.endpoint && !own.is_local_only())
    else {
        return contact.endpoint.clone();
    };
    let probe = async { Client::new(own, &contact.ca, None)?.fetch("/version").await };
    match tokio::time::timeout(SECOND_CHANCE.max(took), probe).await {
        Ok(Ok(reply)) if reply.status < 500 => own.clone(),
        _ => contact.endpoint.clone(),
    }
}

/// Every endpoint's trouble, under the reason of one that answered, if any did.
fn worst(problems: &[Problem]) -> Problem {
    let telling =
        problems.iter().find(|problem| problem.reason != Reason::ServerUnreachable).or(problems.first());
    let message = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join("; ");
    let (reason, next) =
        telling.map_or((Reason::ServerUnreachable, ""), |problem| (problem.reason, &problem.next));
    Problem {
        retry_after: problems.iter().filter_map(|problem| problem.retry_after).max(),
        ..Problem::new(reason, message, next)
    }
}
