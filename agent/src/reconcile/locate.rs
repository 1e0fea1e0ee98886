//! Finds the cluster that the settings name, among all the addresses that it may have.

use std::time::Duration;

use tokio::time::Instant;

use super::memory::Memory;
use super::observe::Pass;
use crate::decide::known_ca;
use crate::distro::{Backend, Contact, untrusted_ca};
use crate::kube::Client;
use crate::model::{
    Balancing, CaBundle, Cluster, Credentials, Endpoint, Facts, Problem, Reason, Secret, Settings, Token,
    Trust,
};
use crate::net::race::race;

/// The least time that the cluster's own endpoint gets to answer, once another has.
const SECOND_CHANCE: Duration = Duration::from_millis(500);

/// Where a cluster is looked for, and how it is known.
#[derive(Clone, PartialEq)]
pub struct Search {
    pub endpoints: Vec<Endpoint>,
    pub trust: Trust,
}

impl Search {
    pub fn new(settings: &Settings, facts: &Facts) -> Self {
        // A node whose settings name no address still knows the one that its kubelet uses.
        let endpoints = match (settings.servers.as_slice(), &facts.record) {
            ([], Some(record)) if !record.balancer.is_empty() => record.balancer.clone(),
            ([], _) => facts.state.server.iter().cloned().collect(),
            (servers, _) => servers.to_vec(),
        };
        // Without a pin, the CA that this node already has is the only one that it follows.
        let trust = match (&settings.trust, known_ca(facts)) {
            (Trust::Unset | Trust::FirstUse, Some(ca)) => Trust::Pins(ca.pins()),
            (trust, _) => trust.clone(),
        };
        Self { endpoints, trust }
    }
}

/// The token, if the settings say whom to trust with it.
pub fn token(settings: &Settings) -> Result<&Secret, Problem> {
    match (&settings.token, &settings.trust) {
        (Token::Given(token), trust) if *trust != Trust::Unset => Ok(token),
        _ => Err(Problem::new(
            Reason::WaitingForConfig,
            "a join needs a token and a pin",
            "set token-file and ca-cert-hash",
        )),
    }
}

pub async fn locate(
    Pass { backend, loaded, facts, .. }: &Pass,
    memory: &mut Memory,
) -> Result<Cluster, Problem> {
    let search = Search::new(loaded, facts);
    // An open watch on the certificate request shows that the cluster is still there.
    let found = match memory.awaited_application().filter(|application| application.search == search) {
        Some(application) => Ok(application.cluster.clone()),
        None => find(&**backend, loaded, facts, search).await,
    };
    let answering_for = memory.answering.observe(found.is_ok());
    let mut cluster = Cluster { answering_for, ..found? };
    if memory.application.as_ref().is_some_and(|own| own.identity.is_some() && own.cluster.ca == cluster.ca) {
        // The token has done its work, and may expire while the name is waited for.
        cluster.obstacle = cluster.obstacle.filter(|problem| problem.reason != Reason::TokenRejected);
    }
    Ok(cluster)
}

async fn find(
    backend: &dyn Backend,
    settings: &Settings,
    facts: &Facts,
    search: Search,
) -> Result<Cluster, Problem> {
    if let (Some(problem), Credentials::Missing) = (&settings.incomplete, &facts.state.credentials) {
        return Err(problem.clone());
    }
    let Search { endpoints: named, trust } = search;
    if named.is_empty() {
        let next = "set server, a token and ca-cert-hash in /etc/muster/config.yaml, or pass them to `muster-agent join`";
        return Err(Problem::new(
            Reason::WaitingForConfig,
            "no server is configured, and none was discovered",
            next,
        ));
    }
    let mut endpoints = named.clone();
    endpoints.extend(remembered(facts, &trust).iter().filter(|endpoint| !named.contains(endpoint)).cloned());
    let began = Instant::now();
    let attempts = endpoints.iter().map(|endpoint| backend.contact(endpoint, &trust, token(settings).ok()));
    // What is wrong with a remembered address is not for the user to correct.
    let contact = race(attempts.collect()).await.map_err(|problems| worst(&problems[..named.len()]))?;
    let server = settle_on_server(&contact, began.elapsed()).await;
    let wanted = contact.advertised.as_ref().filter(|own| named.contains(own) || !named.contains(&server));
    let literals = named.iter().chain(&contact.advertised).filter_map(Endpoint::ip);
    Ok(Cluster {
        detour: wanted.is_some_and(|own| *own != server && !own.is_local_only()),
        server,
        peers: contact.peer.into_iter().chain(literals).collect(),
        answering_for: Duration::ZERO,
        obstacle: lack_of_secrets(settings, &contact).or(contact.token_problem),
        lasting_token: contact.lasting_token,
        ca: contact.ca,
    })
}

fn remembered<'a>(facts: &'a Facts, trust: &Trust) -> &'a [Endpoint] {
    let same_cluster =
        |ca: &CaBundle| trust.names(ca) == Some(true) && facts.quirks().balancing != Balancing::BuiltIn;
    let record = facts.record.as_ref().filter(|record| record.ca.as_ref().is_some_and(same_cluster));
    record.map(|record| record.control_planes.as_slice()).unwrap_or_default()
}

fn lack_of_secrets(settings: &Settings, Contact { endpoint, ca, .. }: &Contact) -> Option<Problem> {
    let waiting =
        |message: String| Some(Problem::new(Reason::WaitingForConfig, message, "set token or token-file"));
    match (&settings.token, &settings.trust) {
        (Token::Unset, _) => {
            waiting("the node needs a certificate, and the settings hold no token".to_owned())
        }
        (Token::Awaited(path), _) => waiting(format!("the token file {} is absent or empty", path.display())),
        (Token::Given(_), Trust::Unset) => Some(untrusted_ca(
            endpoint,
            &ca.describe(),
            &Trust::Unset,
            "if that is your cluster's, set ca-cert-hash to it",
        )),
        (Token::Given(_), _) => None,
    }
}

/// The cluster's own endpoint, unless this node cannot reach it.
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
