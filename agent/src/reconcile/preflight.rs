//! Runs the host checks, with whatever is known of the cluster.

use std::path::PathBuf;

use itertools::Itertools;

use super::observe::Pass;
use crate::checks::{self, Check, Context};
use crate::decide::node_name;
use crate::distro::{Survey, runtime};
use crate::kube::{ApiError, Client};
use crate::model::{Environment, Finding, Problem, Reason};

pub async fn survey(pass: &Pass, known_version: Option<String>) -> Survey {
    Survey::of(&pass.host, &*pass.backend, &pass.settings, pass.unit.as_ref().ok(), known_version).await
}

pub async fn environment(
    pass: &Pass,
    api: &Client,
    survey: &Survey,
    name: &str,
) -> Result<Environment, ApiError> {
    let (name, address) = (Some(name.to_owned()), pass.facts.address.clone());
    let machine = Environment {
        name,
        address,
        second_address: pass.facts.second_address.as_ref().map(|address| address.ip),
        automatic_address: pass.addresses.automatic,
        names_interface: names_interface(pass),
        mirror_directory: mirror_directory(pass),
        ..survey.environment(&pass.host)
    };
    of_cluster(pass, api, machine).await
}

/// A node that has worked keeps its pod network where it is.
fn names_interface(pass @ Pass { host, backend, settings, facts, .. }: &Pass) -> bool {
    let (record, Some(address)) = (pass.record(), &facts.address) else { return false };
    if record.has_worked() && record.address.is_none_or(|own| own == address.ip) {
        return record.applied.is_some_and(|applied| applied.environment.names_interface);
    }
    backend.follows_default_route(host, settings)
        && host.default_route_interface().as_ref() != Some(&address.interface)
}

pub fn address_check(pass: &Pass) -> Check {
    checks::addresses(&pass.settings, &pass.addresses)
}

pub fn mirror_directory(Pass { host, settings, .. }: &Pass) -> Option<PathBuf> {
    (!settings.registry_mirrors.is_empty()).then(|| runtime::mirror_directory(host)).flatten()
}

/// With the cluster's part filled in.
pub async fn of_cluster(pass: &Pass, api: &Client, machine: Environment) -> Result<Environment, ApiError> {
    let mut direct_hosts = Vec::new();
    if pass.settings.proxy.is_some() {
        let servers = pass.settings.servers.iter().map(|server| server.host().to_owned()).sorted();
        direct_hosts = servers.chain(pass.backend.networks(api).await?).collect();
    }
    Ok(Environment { published_config: pass.backend.published_config(api).await?, direct_hosts, ..machine })
}

/// What keeps the kubelet's config from being written.
pub fn obstacle_to_writing(pass: &Pass, survey: &Survey, checks: &[Check]) -> Option<Problem> {
    let minor = survey.kubelet_minor();
    Finding::fatal(&pass.settings.kubelet_findings, minor)
        .or_else(|| awaited_file(pass))
        .or_else(|| checks::obstacle(checks))
}

pub fn checks(pass: &Pass, survey: &Survey, given: Option<&Environment>, api: Option<&str>) -> Vec<Check> {
    let (Pass { host, settings, .. }, backend, unit) = (pass, &*pass.backend, pass.unit.as_ref());
    let config = given.map(|environment| backend.kubelet_config(settings, environment));
    checks::check_host(&Context {
        kubelet_config: config.as_ref(),
        server_version: api,
        patch_failure: given.and_then(|environment| backend.patch_failure(settings, environment)),
        name: pass.member().map(|(_, name)| name).or(node_name(settings, &pass.facts)),
        ..Context::new(host, settings, unit, backend, survey)
    })
}

/// As far as the host alone shows one.
pub fn obstacle(pass: &Pass, survey: &Survey) -> Option<Problem> {
    checks::obstacle(&checks(pass, survey, None, None))
}

pub fn awaited_file(Pass { host, settings, .. }: &Pass) -> Option<Problem> {
    let path = settings.wait_for_files.iter().find(|path| !host.path(path).exists())?;
    let message = format!("{} does not exist yet", path.display());
    Some(Problem::new(Reason::WaitingForHost, message, "see wait-for-files, and the set-up that makes it"))
}
