//! Finds the cluster that the settings name, among all the addresses that it may have.

use std::time::Duration;

use tokio::time::Instant;

use super::memory::Memory;
use super::observe::Pass;
use crate::decide::known_ca;
use crate::distro::{Contact, untrusted_ca};
use crate::kube::Client;
use crate::model::{
    Balancing, CaBundle, Cluster, Credentials, Endpoint, Facts, NodeType, Problem, Reason, Result, Secret,
    Settings, Token, Trust,
};
use crate::net::race::race;

/// The least time that the cluster's own endpoint gets to answer, once another has.
const SECOND_CHANCE: Duration = Duration::from_millis(500);

pub const NO_SERVER: &str = "no server is configured, and none was discovered";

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
    let next = "set token-file and ca-cert-hash";
    match &settings.token {
        Token::Given(token) if settings.trust != Trust::Unset => Ok(token),
        _ => Err(Problem::new(Reason::WaitingForConfig, "a join needs a token and a pin", next)),
    }
}

pub async fn locate(pass @ Pass { loaded, facts, .. }: &Pass, memory: &mut Memory) -> Result<Cluster> {
    let search = Search::new(loaded, facts);
    // An open watch on the certificate request shows that the cluster is still there. A config service keeps its own.
    let awaited = match loaded.tokenless_issuer() {
        Some(_) => memory.application.as_mut().filter(|application| application.identity.is_none()),
        None => memory.awaited_application(),
    };
    let found = match awaited.filter(|application| application.search == search) {
        Some(application) => Ok(application.cluster.clone()),
        None => find(pass, search).await,
    };
    let answering_for = memory.answering.observe(found.is_ok());
    let mut cluster = Cluster { answering_for, ..found? };
    if memory.application.as_ref().is_some_and(|own| own.identity.is_some() && own.cluster.ca == cluster.ca) {
        // The token has done its work, and may expire while the name is waited for.
        cluster.obstacle = cluster.obstacle.filter(|problem| problem.reason != Reason::TokenRejected);
    }
    Ok(cluster)
}

async fn find(Pass { backend, loaded: settings, facts, .. }: &Pass, search: Search) -> Result<Cluster> {
    if let (Some(problem), Credentials::Missing) = (&settings.incomplete, &facts.state.credentials) {
        return Err(problem.clone());
    }
    let Search { endpoints: named, trust } = search;
    if named.is_empty() {
        let next = "set server, a token and ca-cert-hash in /etc/muster/config.yaml, or pass them to `muster-agent join`";
        return Err(Problem::new(Reason::WaitingForConfig, NO_SERVER, next));
    }
    let mut endpoints = named.clone();
    endpoints.extend(remembered(facts, &trust).iter().filter(|endpoint| !named.contains(endpoint)).cloned());
    let began = Instant::now();
    let attempts = endpoints.iter().map(|endpoint| backend.contact(endpoint, &trust, token(settings).ok()));
    // What is wrong with a remembered address is not for the user to correct.
    let mut contact = race(attempts.collect()).await.map_err(|problems| worst(&problems[..named.len()]))?;
    contact.advertised.take_if(|_| settings.keeps_server);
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
    let message = match &settings.token {
        _ if settings.tokenless_issuer().is_some() && settings.node_type == NodeType::ControlPlane => {
            "a control-plane node needs a token, and a config service that admits by identity gives none"
                .to_owned()
        }
        _ if settings.tokenless_issuer().is_some() && settings.trust != Trust::Unset => return None,
        Token::Unset => "the node needs a certificate, and the settings hold no token".to_owned(),
        Token::Awaited(path) => format!("the token file {} is absent or empty", path.display()),
        Token::Given(_) if settings.trust == Trust::Unset => {
            let next = "if that is your cluster's, set ca-cert-hash to it";
            return Some(untrusted_ca(endpoint, &ca.describe(), &Trust::Unset, next));
        }
        Token::Given(_) => return None,
    };
    Some(Problem::new(Reason::WaitingForConfig, message, "set token or token-file"))
}

/// The cluster's own endpoint, unless this node cannot reach it.
async fn settle_on_server(contact: &Contact, took: Duration) -> Endpoint {
    let probe = async {
        let own =
            contact.advertised.as_ref().filter(|own| **own != contact.endpoint && !own.is_local_only())?;
        let reply = Client::new(own, &contact.ca, None).ok()?.fetch("/version").await.ok()?;
        (reply.status < 500).then_some(own)
    };
    let answered = tokio::time::timeout(SECOND_CHANCE.max(took), probe).await;
    answered.ok().flatten().unwrap_or(&contact.endpoint).clone()
}

/// Every endpoint's trouble, under the reason of one that answered, if any did.
fn worst(problems: &[Problem]) -> Problem {
    let telling =
        problems.iter().find(|problem| problem.reason != Reason::ServerUnreachable).or(problems.first());
    let message = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join("; ");
    let (reason, next) =
        telling.map_or((Reason::ServerUnreachable, ""), |problem| (problem.reason, &problem.next));
    let retry_after = problems.iter().filter_map(|problem| problem.retry_after).max();
    Problem { retry_after, ..Problem::new(reason, message, next) }
}
