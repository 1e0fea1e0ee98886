//! What a host needs to be a node. `doctor` shows every check; a join is held up by those that fail.

mod deprecated;
mod kernel;
mod kubelet;
mod network;
mod pod_start;
mod silence;
mod site_flags;
mod state_disk;
mod versions;

use std::io;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value};

pub use deprecated::*;
pub use network::{address, name};
pub(crate) use network::{addresses, reach_endpoint};
pub(crate) use pod_start::obstacle as obstacle_to_pods;
pub(crate) use silence::explain as explain_silence;
pub(crate) use site_flags::harmful as harmful_site_flags;

use crate::distro::Backend;
pub use crate::distro::Survey;
use crate::host::Host;
use crate::host::invocation::Flag;
use crate::host::systemd::Unit;
use crate::model::{Problem, Quirks, Reason, Settings, plain_text};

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
    pub patch_failure: Option<String>,
    pub name: Option<&'a str>,
    /// Those that the host gives the kubelet, which outrank the settings'. `None` if they cannot be told.
    pub flags: Option<Vec<Flag>>,
}

impl<'a> Context<'a> {
    /// With what the host alone tells.
    pub fn new(
        host: &'a Host,
        settings: &'a Settings,
        unit: Result<&'a Unit, &'a io::Error>,
        backend: &'a dyn Backend,
        survey: &'a Survey,
    ) -> Self {
        let flags = unit.ok().and_then(|unit| backend.site_flags(host, unit)?.ok());
        let (kubelet_config, server_version, patch_failure, name) = Default::default();
        Self {
            host,
            settings,
            unit,
            backend,
            survey,
            kubelet_config,
            server_version,
            patch_failure,
            name,
            flags,
        }
    }

    fn flag(&self, name: &str) -> Option<&Flag> {
        self.flags.iter().flatten().rfind(|flag| flag.name == name)
    }

    /// Where a person finds it.
    fn source_of(&self, flag: &Flag) -> String {
        flag.file.as_ref().map_or_else(|| self.backend.unit().to_owned(), |path| path.display().to_string())
    }

    fn ignores(&self, check: &Check) -> bool {
        self.settings.ignore_checks.iter().any(|name| name == "all" || name == check.name)
    }

    fn quirks(&self) -> Quirks {
        self.backend.distribution().quirks()
    }

    fn kubelet_minor(&self) -> Option<u32> {
        self.survey.kubelet_minor()
    }

    /// A kubelet setting, from its flag or else its config key.
    fn kubelet_setting(&self, flag: &str, key: &str) -> Option<String> {
        let given =
            self.settings.kubelet_args.iter().rev().filter_map(|argument| argument.strip_prefix(flag));
        let mut values =
            given.filter_map(|rest| if rest.is_empty() { Some("true") } else { rest.strip_prefix('=') });
        let field = self.kubelet_config.unwrap_or(&self.settings.kubelet_config).get(key);
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let of_host = self.flag(flag).map(|flag| flag.value.as_deref().unwrap_or("true"));
        of_host.or(values.next()).map(str::to_owned).or(field.map(text))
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
        [
            site_flags::check,
            state_disk::check,
            kubelet::patches,
            kubelet::runtime_settings,
            versions::cgroups,
            versions::runtime,
            pod_start::resolver,
            pod_start::plugins,
        ]
        .iter()
        .filter_map(|check| check(context)),
    );
    // A join needs the runtime's socket, so that check cannot be waived.
    for check in checks.iter_mut().filter(|check| check.result == Verdict::Fail && check.name != "runtime") {
        if context.ignores(check) {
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
