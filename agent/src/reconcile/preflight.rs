//! Runs the host checks, with whatever is known of the cluster.

use super::observe::Pass;
use crate::checks::{self, Check, Context};
use crate::distro::Survey;
use crate::kube::{ApiError, Client};
use crate::model::{Environment, Problem, Reason};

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
    let published_config = pass.backend.published_config(api).await?;
    Ok(Environment { name, address, published_config, ..survey.environment(&pass.host) })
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
