//! Runs the host checks, with whatever is known of the cluster.

use std::path::PathBuf;

use itertools::Itertools;

use super::observe::Pass;
use crate::checks::{self, Check, Context};
use crate::distro::{Survey, runtime};
use crate::kube::{ApiError, Client};
use crate::model::{Environment, Finding, Problem, Reason, minor_version};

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
    let mirror_directory = mirror_directory(pass);
    of_cluster(pass, api, Environment { name, address, mirror_directory, ..survey.environment(&pass.host) })
        .await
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
    let minor = survey.version.as_deref().ok().and_then(minor_version);
    Finding::fatal(&pass.settings.kubelet_findings, minor)
        .or_else(|| awaited_file(pass))
        .or_else(|| checks::obstacle(checks))
}

pub fn checks(pass: &Pass, survey: &Survey, given: Option<&Environment>, api: Option<&str>) -> Vec<Check> {
    let (Pass { host, settings, .. }, backend, unit) = (pass, &*pass.backend, pass.unit.as_ref());
    let config = given.map(|environment| backend.kubelet_config(settings, environment));
    let (kubelet_config, server_version) = (config.as_ref(), api);
    checks::check_host(&Context { host, settings, unit, backend, survey, kubelet_config, server_version })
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
