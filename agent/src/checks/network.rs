//! Checks of the node's name and address, and of each endpoint, step by step.

use std::net::SocketAddr;

use itertools::Itertools;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use super::{Check, Verdict, silence};
use crate::config::check_node_name;
use crate::distro::Backend;
use crate::host::families::Choice;
use crate::kube::{Client, clock_skew};
use crate::model::{Endpoint, NodeAddress, Reason, Secret, Settings, Trust};
use crate::net::http::{CONNECT_DEADLINE, NO_ANSWER};

const STEPS: [&str; 7] = ["dns", "connect", "tls", "clock", "pin", "certificate-names", "token"];

pub fn name(name: Option<&str>) -> Check {
    let next = "give the host a hostname that Kubernetes accepts, or set node-name";
    match name.map(|name| (name, check_node_name(name))) {
        None => Check::fail("name", "this host is still called localhost", next),
        Some((name, Err(cause))) => {
            Check::fail("name", format!("{name} cannot be a node's name: {cause}"), next)
        }
        Some((name, Ok(()))) => Check::pass("name", name),
    }
}

pub fn address(settings: &Settings, address: Option<&NodeAddress>) -> Check {
    let message = match (address, &settings.node_ip) {
        (Some(address), _) => {
            return Check::pass("address", format!("{} on {}", address.ip, address.interface));
        }
        (None, Some(wanted)) => format!("no address of this host fits node-ip {wanted}"),
        (None, None) => "this host has no address of its own on the way to the control plane".to_owned(),
    };
    Check::fail("address", message, "bring the interface up, or correct node-ip")
}

/// The same for both families. It warns of one that the node can do without.
pub fn addresses(settings: &Settings, choice: &Choice) -> Check {
    let Some(family) = choice.lacking else {
        let check = address(settings, choice.first.as_ref());
        let second =
            choice.second.iter().map(|address| format!(", and {} on {}", address.ip, address.interface));
        return Check { message: check.message + &second.collect::<String>(), ..check };
    };
    let fitting = settings
        .node_ip
        .as_ref()
        .map(|wanted| format!(" that goes with node-ip {wanted}"))
        .unwrap_or_default();
    let message = format!("the cluster uses {family}, and this host has no {family} address{fitting}");
    let verdict = if choice.first.is_some() { Verdict::Warn } else { Verdict::Fail };
    Check::new("address", verdict, message, "give the host one, or name the node's addresses in node-ip")
}

/// Every step towards one endpoint. Those after a failure are skipped.
pub async fn reach_endpoint(
    backend: &dyn Backend,
    endpoint: &Endpoint,
    trust: &Trust,
    token: Option<&Secret>,
) -> Vec<Check> {
    let mut checks = Vec::new();
    let walked = walk(backend, endpoint, trust, token, &mut checks).await;
    let advertised = walked.map_err(|failed| checks.push(failed)).unwrap_or_default();
    for step in STEPS {
        if checks.iter().all(|check| check.name != step) {
            checks.push(Check::skip(step, "an earlier step failed"));
        }
    }
    checks.insert(0, reach(endpoint, advertised.as_ref()));
    checks.into_iter().map(|check| Check { subject: Some(endpoint.to_string()), ..check }).collect()
}

fn reach(endpoint: &Endpoint, advertised: Option<&Endpoint>) -> Check {
    let local = [Some(endpoint), advertised].into_iter().flatten().find(|endpoint| endpoint.is_local_only());
    let Some(local) = local else { return Check::pass("endpoint", "other nodes can use this address too") };
    let message = format!("{local} is a loopback address, which other nodes could not use");
    let next = "unless every node runs a balancer there, use the VIP, here and as the cluster's controlPlaneEndpoint";
    Check::new("endpoint", Verdict::Warn, message, next)
}

/// Adds the steps that pass; gives the endpoint that the cluster advertises, or the step that failed.
async fn walk(
    backend: &dyn Backend,
    endpoint: &Endpoint,
    trust: &Trust,
    token: Option<&Secret>,
    passed: &mut Vec<Check>,
) -> Result<Option<Endpoint>, Check> {
    let addresses = resolve(endpoint).await?;
    passed.push(Check::pass("dns", addresses.iter().map(SocketAddr::ip).join(", ")));

    let next = "check the address, the route and any firewall, and that the control plane is up";
    match timeout(CONNECT_DEADLINE, TcpStream::connect(addresses.as_slice())).await {
        Ok(Ok(_)) => passed.push(Check::pass("connect", format!("port {} is open", endpoint.port()))),
        Ok(Err(error)) => return Err(Check::fail("connect", error.to_string(), next)),
        Err(_) => return Err(Check::fail("connect", NO_ANSWER, next)),
    }

    let reply = async { Client::unverified(endpoint)?.fetch("/version").await };
    let reply = reply.await.map_err(|error| match error.problem(endpoint) {
        problem if problem.message.ends_with(NO_ANSWER) => {
            Check::fail("tls", silence::STALLS, silence::SUSPECT_MTU)
        }
        problem => Check::failed("tls", &problem),
    })?;
    passed.push(Check::pass("tls", "it speaks HTTPS"));
    passed.push(match (reply.date(), clock_skew(reply.date())) {
        (_, Some(problem)) => return Err(Check::failed("clock", &problem)),
        (Some(_), None) => Check::pass("clock", "within 5 minutes of the server's"),
        (None, None) => Check::skip("clock", "the server does not tell its time"),
    });

    let contact = backend.contact(endpoint, trust, token).await.map_err(|problem| match problem.reason {
        Reason::CertificateNameMismatch => {
            passed.push(Check::pass("pin", "its certificate is from the trusted CA"));
            Check::failed("certificate-names", &problem)
        }
        _ => Check::failed("pin", &problem),
    })?;
    passed.push(Check::pass("pin", format!("it proved the CA {}", contact.ca.describe())));
    passed
        .push(Check::pass("certificate-names", format!("its certificate is valid for {}", endpoint.host())));

    passed.push(match (token, &contact.token_problem) {
        (None, _) => Check::skip(
            "token",
            "the settings hold none; a node needs none once joined, or if admitted by identity",
        ),
        (_, Some(problem)) => Check::failed("token", problem),
        // Other clusters have shown by a signature that they know the token.
        _ if *trust == Trust::FirstUse && backend.distribution().quirks().logs_in_at_start => {
            Check::skip("token", "only a join sends it to a CA seen for the first time")
        }
        (Some(token), None) => match backend.try_token(&contact, token).await {
            Ok(()) => Check::pass("token", "the cluster accepts it"),
            Err(problem) => Check::failed("token", &problem),
        },
    });
    Ok(contact.advertised)
}

async fn resolve(endpoint: &Endpoint) -> Result<Vec<SocketAddr>, Check> {
    let cause = match timeout(CONNECT_DEADLINE, lookup_host((endpoint.host(), endpoint.port()))).await {
        Ok(Ok(addresses)) => return Ok(addresses.collect()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => NO_ANSWER.to_owned(),
    };
    let message = format!("{} does not resolve: {cause}", endpoint.host());
    Err(Check::fail("dns", message, "check the name and /etc/resolv.conf"))
}
