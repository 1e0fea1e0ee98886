//! The signatures that took a `Distro`.

#![allow(deprecated)]

use std::io;

use serde_json::{Map, Value};

use super::{Check, Context, Survey};
use crate::distro::Distro;
use crate::host::Host;
use crate::host::systemd::Unit;
use crate::model::{Endpoint, Secret, Settings, Trust};

#[deprecated = "use `reconcile::Agent::doctor`"]
pub struct Subject<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub unit: Result<&'a Unit, &'a io::Error>,
    pub distro: Distro,
    pub survey: &'a Survey,
    /// These two are known once the cluster has answered.
    pub kubelet_config: Option<&'a Map<String, Value>>,
    pub server_version: Option<&'a str>,
}

#[deprecated = "use `reconcile::Agent::doctor`"]
pub fn host_checks(subject: &Subject<'_>) -> Vec<Check> {
    let Subject { host, settings, unit, distro, survey, kubelet_config, server_version } = *subject;
    let backend = distro.backend();
    super::check_host(&Context {
        kubelet_config,
        server_version,
        ..Context::new(host, settings, unit, &*backend, survey)
    })
}

#[deprecated = "use `reconcile::Agent::doctor`"]
pub async fn endpoint(
    distro: Distro,
    endpoint: &Endpoint,
    trust: &Trust,
    token: Option<&Secret>,
) -> Vec<Check> {
    super::reach_endpoint(&*distro.backend(), endpoint, trust, token).await
}
