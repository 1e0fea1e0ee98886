//! What a host needs to be a node. `doctor` shows every check; a join is held up by those that fail.

mod deprecated;
mod kernel;
mod kubelet;
mod network;
mod versions;

use std::io;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};

pub use deprecated::*;
pub(crate) use network::reach_endpoint;
pub use network::{address, name};

use crate::distro::Backend;
pub use crate::distro::Survey;
use crate::host::Host;
use crate::host::systemd::Unit;
use crate::model::{Problem, Quirks, Reason, Settings, minor_version, plain_text};

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// The endpoint that it is about, if any.
    pub subject: Option<String>,
    pub result: Verdict,
    pub message: String,
    pub next: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    /// The node can join, but something may not work on it.
    Warn,
    Fail,
    /// It could not be checked.
    Skip,
}

impl Check {
    pub fn new(name: &'static str, result: Verdict, message: impl AsRef<str>, next: impl AsRef<str>) -> Self {
        let (message, next) = (plain_text(message.as_ref()), plain_text(next.as_ref()));
        Self { name, subject: None, result, message, next }
    }

    pub fn pass(name: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(name, Verdict::Pass, message, "")
    }

    pub fn skip(name: &'static str, message: impl AsRef<str>) -> Self {
        Self::new(name, Verdict::Skip, message, "")
    }

    pub(crate) fn fail(name: &'static str, message: impl AsRef<str>, next: impl AsRef<str>) -> Self {
        Self::new(name, Verdict::Fail, message, next)
    }

    pub fn failed(name: &'static str, problem: &Problem) -> Self {
        Self::new(name, Verdict::Fail, &problem.message, &problem.next)
    }
}

/// What the host checks look at.
pub(crate) struct Context<'a> {
    pub host: &'a Host,
    pub settings: &'a Settings,
    pub unit: Result<&'a Unit, &'a io::Error>,
    pub backend: &'a dyn Backend,
    pub survey: &'a Survey,
    /// These two are known once the cluster has answered.
    pub kubelet_config: Option<&'a Map<String, Value>>,
    pub server_version: Option<&'a str>,
}

impl Context<'_> {
    fn quirks(&self) -> Quirks {
        self.backend.distribution().quirks()
    }

    fn kubelet_minor(&self) -> Option<u32> {
        self.survey.version.as_deref().ok().and_then(minor_version)
    }

    /// A kubelet setting, from its flag or else its config key.
    fn kubelet_setting(&self, flag: &str, key: &str) -> Option<String> {
        let given =
            self.settings.kubelet_args.iter().rev().filter_map(|argument| argument.strip_prefix(flag));
        let mut values =
            given.filter_map(|rest| if rest.is_empty() { Some("true") } else { rest.strip_prefix('=') });
        let field = self.kubelet_config.unwrap_or(&self.settings.kubelet_config).get(key);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        values.next().map(str::to_owned).or(field.map(text))
    }
}

pub(crate) fn check_host(context: &Context<'_>) -> Vec<Check> {
    let mut checks = vec![
        kubelet::unit(context),
        versions::skew(context),
        kubelet::runtime(context),
        kubelet::runtime_directory(context),
        kubelet::cgroup_driver(context),
        kernel::swap(context),
        kernel::modules(context.host),
        kernel::sysctls(context),
        kernel::ports(context),
    ];
    checks.extend(versions::control_plane_tool(context).into_iter().chain(kubelet::balancer(context)));
    checks.extend(
        [kubelet::runtime_settings, versions::cgroups, versions::runtime]
            .iter()
            .filter_map(|check| check(context)),
    );
    // A join needs the runtime's socket, so that check cannot be waived.
    for check in checks.iter_mut().filter(|check| check.result == Verdict::Fail && check.name != "runtime") {
        if context.settings.ignore_checks.iter().any(|name| name == "all" || name == check.name) {
            check.result = Verdict::Warn;
        }
    }
    checks
}

/// Every failed check, as one problem.
pub fn obstacle(checks: &[Check]) -> Option<Problem> {
    let failed: Vec<_> = checks.iter().filter(|check| check.result == Verdict::Fail).collect();
    let reason = match failed.as_slice() {
        [] => return None,
        // At boot it may just not be up yet.
        [only] if only.name == "runtime" => Reason::RuntimeUnavailable,
        _ => Reason::HostNotReady,
    };
    let message = failed.iter().map(|check| format!("{}: {}", check.name, check.message)).join("; ");
    Some(Problem::new(reason, message, failed.iter().map(|check| &check.next).join("; ")))
}
