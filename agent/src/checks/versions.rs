//! Checks that the versions of the node's programs, its cgroups and its cluster go together.

use super::{Check, Context, Verdict};
use crate::model::{minor_version, versions};

pub fn skew(context: &Context<'_>) -> Check {
    const NAME: &str = "version-skew";
    let (Ok(kubelet), Some(server)) = (&context.survey.version, context.server_version) else {
        return Check::skip(NAME, "the kubelet's or the API server's version is unknown");
    };
    let message = format!("the kubelet is {kubelet} and the API server is {server}");
    match (minor_version(kubelet), minor_version(server)) {
        (Some(kubelet), Some(server)) if kubelet > server || server - kubelet > 3 => {
            let next = format!("install a kubelet from 1.{} to 1.{server}", server.saturating_sub(3));
            Check::fail(NAME, message, next)
        }
        (Some(versions::UNKNOWN..), Some(_)) => {
            let message = format!("{message}; this agent knows Kubernetes up to 1.{}", versions::UNKNOWN - 1);
            Check::new(
                NAME,
                Verdict::Warn,
                message,
                "if the kubelet does not start, install a newer muster-agent",
            )
        }
        (Some(_), Some(_)) => Check::pass(NAME, message),
        _ => Check::skip(NAME, message),
    }
}

/// It sets up a control plane of its own minor version, or of the one before.
pub fn control_plane_tool(context: &Context<'_>) -> Option<Check> {
    let tool = context.quirks().control_plane_tool?;
    let version = match context.survey.tool_version()? {
        Ok(version) => version,
        Err(error) => {
            return Some(Check::fail(
                tool,
                error.to_string(),
                format!("install {tool}, which a control-plane node needs"),
            ));
        }
    };
    let server = context.server_version.unwrap_or_default();
    Some(match minor_version(version).zip(minor_version(server)) {
        Some((ours, theirs)) if ours < theirs || ours - theirs > 1 => Check::fail(
            tool,
            format!("{tool} is {version} and the API server is {server}"),
            format!("install {tool} 1.{theirs}"),
        ),
        _ => Check::pass(tool, version),
    })
}

/// Only where the kubelet would not run on this host's cgroups.
pub fn cgroups(context: &Context<'_>) -> Option<Check> {
    let has = |name: &str| context.host.path(format!("/sys/fs/cgroup/{name}")).exists();
    let verdict = match context.kubelet_setting("fail-cgroupv1", "failCgroupV1").as_deref() {
        _ if has("cgroup.controllers") || !has("memory") => return None,
        Some("true") => Verdict::Fail,
        Some(_) => return None,
        None if context.kubelet_minor() < Some(versions::FAILS_ON_CGROUP_V1) => return None,
        // The cluster's config, or the distribution, may yet allow it.
        None if context.kubelet_config.is_none() || context.quirks().manages_host => Verdict::Warn,
        None => Verdict::Fail,
    };
    let next = "boot with systemd.unified_cgroup_hierarchy=1, or set `kubelet-config: {failCgroupV1: false}`";
    Some(Check::new("cgroups", verdict, "the host has cgroup v1, on which this kubelet exits", next))
}

/// Only where the runtime is too old. containerd 1.x is told by its lack of `RuntimeConfig`.
pub fn runtime(context: &Context<'_>) -> Option<Check> {
    let minor = context.kubelet_minor().filter(|minor| *minor >= versions::NEEDS_CONTAINERD_2)?;
    context.survey.answering_runtime().filter(|runtime| !runtime.announces_driver)?;
    let message =
        format!("the runtime lacks RuntimeConfig, as containerd 1.x does, which does not support 1.{minor}");
    Some(Check::new("runtime-version", Verdict::Warn, message, "install containerd 2.2 or later"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::Verdict::*;
    use super::*;
    use crate::distro::{Survey, backend};
    use crate::host::runtime::Runtime;
    use crate::model::{Distribution, NodeType, Settings};
    use crate::testing::TestHost;

    /// On a control plane with cgroup v1 and containerd 1.x.
    fn verdict(
        check: fn(&Context<'_>) -> Option<Check>,
        ours: u32,
        server: u32,
        config: Value,
    ) -> Option<Verdict> {
        let test = TestHost::new();
        test.put("/sys/fs/cgroup/memory/tasks", "");
        let runtime = Runtime {
            socket: "/s".into(),
            cgroup_driver: None,
            announces_driver: false,
            directory: None,
            uses_overlay: true,
            cni_configs: None,
            cni_programs: Vec::new(),
        };
        let version = || Ok(format!("v1.{ours}.0"));
        let survey = Survey {
            version: version(),
            runtime: Some(Ok(runtime)),
            kubeadm: Some(version()),
            balancer: None,
        };
        let (settings, no_unit) = (Settings::default(), std::io::ErrorKind::NotFound.into());
        let backend = backend(Distribution::Kubeadm, NodeType::ControlPlane);
        let context = Context {
            kubelet_config: config.as_object(),
            server_version: Some(&format!("v1.{server}.1")),
            ..Context::new(&test.host, &settings, Err(&no_unit), &*backend, &survey)
        };
        check(&context).map(|check| check.result)
    }

    #[test]
    fn cgroup_v1_fails_from_1_35_unless_it_is_allowed() {
        assert_eq!(verdict(cgroups, 34, 35, json!({})), None);
        assert_eq!(verdict(cgroups, 34, 35, json!({ "failCgroupV1": true })), Some(Fail));
        assert_eq!(verdict(cgroups, 35, 35, json!({})), Some(Fail));
        assert_eq!(verdict(cgroups, 35, 35, Value::Null), Some(Warn));
        assert_eq!(verdict(cgroups, 37, 37, json!({ "failCgroupV1": false })), None);
    }

    #[test]
    fn an_old_runtime_and_an_unknown_kubelet_are_warnings() {
        assert_eq!([35, 36].map(|minor| verdict(runtime, minor, 37, json!({}))), [None, Some(Warn)]);
        let skews = [37, 38, 39].map(|minor| verdict(|it| Some(skew(it)), minor, 38, json!({})).unwrap());
        assert_eq!(skews, [Pass, Warn, Fail]);
    }

    #[test]
    fn kubeadm_is_of_the_clusters_version_or_the_next() {
        let verdicts =
            [30, 33, 34, 35, 36].map(|minor| verdict(control_plane_tool, minor, 34, json!({})).unwrap());
        assert_eq!(verdicts, [Fail, Fail, Pass, Pass, Fail]);
    }
}
