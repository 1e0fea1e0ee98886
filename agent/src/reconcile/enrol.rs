//! Gets a certificate for the node's name, and looks with it at all that a join needs.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use super::admission::ConfigService;
use super::locate::{Search, token};
use super::memory::{Application, Memory, Polls};
use super::observe::Pass;
use super::report::{step, warn};
use super::{layout, preflight};
use crate::checks::{self, Verdict};
use crate::distro::{Applicant, Candidate};
use crate::kube::{ApiError, CertificateRequest, Client};
use crate::model::{
    Cluster, Endpoint, Environment, Finding, NameFacts, NodeType, Problem, Reason, Record, Registration,
    Result, Secret, Trust,
};
use crate::net::race::race;

/// At boot one family's address often comes seconds after the other's, and a node's families do not change.
const WAIT_FOR_FAMILY: Duration = Duration::from_secs(15);

/// What the steps that follow work with.
pub struct Enrolment {
    pub name: String,
    pub address: IpAddr,
    pub cluster: Cluster,
    pub client: Client,
    pub identity: Secret,
    pub registration: Registration,
    pub environment: Environment,
}

impl Enrolment {
    pub fn applicant<'a>(&'a self, Pass { host, settings, .. }: &'a Pass) -> Applicant<'a> {
        Applicant { host, settings, cluster: &self.cluster, name: &self.name, address: self.address }
    }

    pub fn candidate<'a>(&'a self, pass: &'a Pass) -> Result<Candidate<'a>> {
        Ok(Candidate { applicant: self.applicant(pass), client: &self.client, token: token(&pass.loaded)? })
    }
}

/// The step. Does nothing more once the certificate is there; its key stays in memory.
pub async fn request_certificate(pass: &mut Pass, name: &str, memory: &mut Memory) -> Result<(), Problem> {
    let Some(Ok(cluster)) = pass.facts.cluster.clone() else { return Err(too_early()) };
    await_host(pass, name)?;
    let search = Search::new(&pass.loaded, &pass.facts);
    let application =
        match memory.application.take().filter(|own| own.name == name && own.cluster.ca == cluster.ca) {
            Some(application) => Application { cluster: cluster.clone(), search, ..application },
            None => apply(pass, name, &cluster, search)?,
        };
    memory.application = Some(application);
    // Without a token, only the certificate lets the node ask what the cluster expects.
    let service = pass.loaded.tokenless_issuer().cloned();
    let address = match service {
        Some(_) => await_host(pass, name)?,
        None => await_addresses(pass, &cluster, name, memory).await?,
    };
    let application = memory.application.as_mut().ok_or_else(too_early)?;
    let issue = async {
        if application.identity.is_none() {
            let applicant =
                Applicant { host: &pass.host, settings: &pass.settings, cluster: &cluster, name, address };
            let issuer = match service.clone() {
                Some(target) => Box::new(ConfigService(target)),
                None => pass.backend.issuer(token(&pass.loaded)?.clone()),
            };
            application.identity = Some(issuer.issue(applicant, &mut application.request).await?);
            step(format_args!("got a certificate for {name}"));
        }
        Ok(())
    };
    let survey = preflight::survey(pass, memory.kubelet_version.take());
    let (survey, issued) = if pass.facts.quirks().reserves_names {
        let survey = survey.await;
        preflight::obstacle(pass, &survey).map_or(Ok(()), Err)?;
        (survey, issue.await)
    } else {
        tokio::join!(survey, issue)
    };
    if let Err(problem) = issued {
        let unfit = preflight::obstacle(pass, &survey);
        memory.kubelet_version = survey.version.ok().filter(|_| unfit.is_none());
        return Err(unfit.filter(|_| !may_keep_config(pass)).unwrap_or(problem));
    }
    if service.is_some() {
        await_addresses(pass, &cluster, name, memory).await?;
    }
    pass.survey = Some(survey);
    Ok(())
}

/// What the new certificate shows of the cluster.
pub async fn look(pass: &mut Pass, memory: &mut Memory) -> Result<NameFacts, Problem> {
    let (Some(survey), Some(application), Some(address)) =
        (pass.survey.take(), &mut memory.application, &pass.facts.address)
    else {
        return Err(too_early());
    };
    let (name, cluster) = (application.name.clone(), application.cluster.clone());
    let identity = application.identity.clone().ok_or_else(too_early)?;
    let is_new_worker = !pass.facts.state.present && pass.facts.node_type == NodeType::Worker;
    let may_guess = is_new_worker && !std::mem::replace(&mut application.has_looked, true);
    let ask = async {
        let (client, version) = reach_api(pass, &cluster, &identity).await?;
        let environment = preflight::environment(pass, &client, &survey, &name).await?;
        // A name with no Node hardly ever has a Lease. If it has, the claim fails, and the next look reads it.
        let seems_free = may_guess && client.node(&name).await?.node.is_none();
        let registration = if seems_free { None } else { Some(look_up(&client, &name).await?) };
        Ok::<_, ApiError>((client, environment, version, registration))
    };
    let (client, environment, version, registration) = ask.await.map_err(|error| {
        // The certificate may expire during a long wait.
        if let (Some(401), Ok(request)) = (error.code(), CertificateRequest::new(&name)) {
            (application.request, application.identity) = (request, None);
        }
        error.problem(&cluster.server)
    })?;
    let checks = preflight::checks(pass, &survey, Some(&environment), Some(&version));
    if !std::mem::replace(&mut application.has_warned, true) {
        for check in checks.iter().filter(|check| check.result == Verdict::Warn) {
            tracing::warn!("warning: {}: {}. Next: {}", check.name, check.message, check.next);
        }
    }
    let host_problem = preflight::obstacle_to_writing(pass, &survey, &checks);
    memory.kubelet_version = survey.version.ok().filter(|_| host_problem.is_none());
    host_problem.clone().filter(|_| !may_keep_config(pass)).map_or(Ok(()), Err)?;
    let (is_guess, registration) = (registration.is_none(), registration.unwrap_or_default());
    let enrolment =
        Enrolment { name, address: address.ip, cluster, client, identity, registration, environment };
    let mut seen = NameFacts { name: enrolment.name.clone(), host_problem, ..NameFacts::default() };
    if pass.facts.node_type == NodeType::ControlPlane {
        seen.stale_member = pass.backend.find_old_member(enrolment.candidate(pass)?).await?;
    }
    let seen = application.polls.observe(enrolment.registration.clone(), seen);
    if is_guess {
        // Beside a guess, any Lease would seem to have been renewed.
        application.polls.interrupt();
    }
    pass.enrolment = Some(enrolment);
    Ok(seen)
}

async fn look_up(client: &Client, name: &str) -> Result<Registration, ApiError> {
    // The Lease first: if it changes after this, the claim fails.
    let (lease, node) = (client.lease(name).await?, client.node(name).await?.node);
    Ok(Registration { lease, node, ..Registration::default() })
}

/// A client, and its server's version.
async fn reach_api(pass: &Pass, cluster: &Cluster, identity: &Secret) -> Result<(Client, String), ApiError> {
    let reach = async |server: &Endpoint| {
        let client = pass.backend.client(server, &cluster.ca, Some(identity), None)?;
        client.version().await.map(|version| (client, version))
    };
    match (reach(&cluster.server).await, token(&pass.loaded)) {
        (Err(error), Ok(token)) if error.is_absence() => {
            let others = pass.backend.api_servers(cluster, token).await;
            race(others.iter().map(&reach).collect()).await.or(Err(error))
        }
        (answer, _) => answer,
    }
}

/// Gives the node's first address, once that has been chosen by what the cluster expects.
async fn await_addresses(
    pass: &mut Pass,
    cluster: &Cluster,
    name: &str,
    memory: &mut Memory,
) -> Result<IpAddr> {
    let named = pass.settings.node_name.clone();
    layout::learn(pass, cluster, name, memory).await?;
    let address = await_host(pass, name)?;
    if pass.settings.node_name != named {
        return Err(Problem::new(Reason::Joining, "the node's name follows from the cluster's families", ""));
    }
    let check = preflight::address_check(pass);
    let is_lacking = check.result == Verdict::Warn;
    match memory.family_lacking.observe(is_lacking) {
        _ if !is_lacking => {}
        waited if waited < WAIT_FOR_FAMILY => {
            return Err(Problem::new(Reason::WaitingForHost, check.message, check.next));
        }
        _ if memory.application.iter().any(|application| application.has_warned) => {}
        _ => warn(format_args!("{}, so it joins without one", check.message)),
    }
    Ok(address)
}

/// Where new credentials may be all that is needed, it is for the decision to say what a fault bears on.
fn may_keep_config(Pass { facts, .. }: &Pass) -> bool {
    facts.state.configured && facts.state.present && !facts.quirks().logs_in_at_start
}

fn too_early() -> Problem {
    Problem::new(Reason::Joining, "the cluster has not been found yet", "")
}

/// Waits for what a host may still be getting while it boots, and gives the node's address.
fn await_host(pass: &Pass, name: &str) -> Result<IpAddr, Problem> {
    let invalid = Finding::fatal(&pass.settings.kubelet_findings, None);
    invalid
        .or_else(|| preflight::awaited_file(pass))
        .filter(|_| !may_keep_config(pass))
        .map_or(Ok(()), Err)?;
    pass.unit.as_ref().map_or(Ok(()), |unit| pass.backend.check_site(&pass.host, unit))?;
    let address = pass.facts.address.as_ref();
    let check = Some(checks::name(Some(name))).filter(|check| check.result == Verdict::Fail);
    address.filter(|_| check.is_none()).map(|address| address.ip).ok_or_else(|| {
        let check = check.unwrap_or_else(|| preflight::address_check(pass));
        Problem::new(Reason::WaitingForHost, check.message, check.next)
    })
}

fn apply(pass: &mut Pass, name: &str, cluster: &Cluster, search: Search) -> Result<Application, Problem> {
    step(format_args!("found the cluster at {}, with the CA {}", cluster.server, cluster.ca.describe()));
    // First use ends here, before the token is sent, whether or not the join succeeds.
    if search.trust == Trust::FirstUse {
        let record = pass.facts.record.clone().unwrap_or_else(|| pass.blank_record());
        pass.save(Record { ca: Some(cluster.ca.clone()), ..record })?;
    }
    let request = CertificateRequest::new(name).map_err(io::Error::other)?;
    let (name, cluster, polls) = (name.to_owned(), cluster.clone(), Polls::default());
    Ok(Application {
        name,
        cluster,
        search,
        request,
        identity: None,
        polls,
        has_warned: false,
        has_looked: false,
    })
}
