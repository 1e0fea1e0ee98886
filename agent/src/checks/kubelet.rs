//! Checks of the kubelet and its runtime.

use std::path::Path;

use super::{Check, Context, Verdict};
use crate::host::mounts;
use crate::model::versions;

pub fn unit(context: &Context<'_>) -> Check {
    let fail = |message: String, next: &str| Check::fail("kubelet", message, next);
    let (name, version) = (context.backend.unit(), &context.survey.version);
    let unit = match context.unit {
        Err(error) => return fail(error.to_string(), "Muster needs a host that runs systemd"),
        Ok(unit) => unit,
    };
    let install = "install or unmask that unit; check distribution and type";
    match (context.backend.check_unit(unit, version.as_deref().ok(), context.settings), version) {
        _ if unit.load_state() != "loaded" => fail(format!("{name} is {}", unit.load_state()), install),
        (Err(problem), _) => Check::failed("kubelet", &problem),
        (_, Err(error)) => fail(error.to_string(), &format!("install the program that {name} runs")),
        (_, Ok(version)) => Check::pass("kubelet", format!("{name} runs {version}")),
    }
}

pub fn balancer(context: &Context<'_>) -> Option<Check> {
    let name = crate::model::balancer::UNIT;
    Some(match context.survey.balancer.as_ref()? {
        Ok(unit) if unit.load_state() == "loaded" => Check::pass("balancer", format!("{name} is installed")),
        _ => Check::fail("balancer", format!("{name} is not installed"), "install Muster's units"),
    })
}

pub fn patches(context: &Context<'_>) -> Option<Check> {
    Some(Check::fail(
        "patches",
        context.patch_failure.as_ref()?,
        "correct that patch, or set the field in kubelet-config",
    ))
}

pub fn runtime(context: &Context<'_>) -> Check {
    let Some(runtime) = &context.survey.runtime else {
        return Check::skip("runtime", format!("{} starts its own", context.backend.distribution()));
    };
    let next = "start containerd with its CRI plugin enabled, or CRI-O, or set container-runtime-endpoint";
    match runtime {
        Ok(runtime) => Check::pass("runtime", format!("{} answers and is ready", runtime.socket.display())),
        Err(error) => Check::fail("runtime", format!("no container runtime answers: {error}"), next),
    }
}

pub fn runtime_settings(context: &Context<'_>) -> Option<Check> {
    const NAME: &str = "runtime-settings";
    let Context { host, settings, survey, .. } = context;
    let next = "correct that, or take registry-mirrors and proxy out of the settings";
    (!settings.registry_mirrors.is_empty() || settings.proxy.is_some()).then(|| {
        match crate::distro::runtime::prepare(host, settings, survey.runtime_socket()) {
            Ok(_) => Check::pass(NAME, "the runtime can be given its mirrors and proxy"),
            Err(error) => Check::fail(NAME, error.to_string(), next),
        }
    })
}

pub fn runtime_directory(context: &Context<'_>) -> Check {
    const NAME: &str = "runtime-directory";
    let runtime = context.survey.answering_runtime();
    // A runtime may be down for this very reason, so its usual directory is checked all the same.
    let own = context.backend.own_image_store(context.host, context.settings);
    let own = own.filter(|_| context.survey.runtime.is_none());
    let usual: Vec<_> = match &own {
        Some((directory, _)) => directory.ancestors().collect(),
        None => ["/var/lib/containerd", "/var/lib/containers/storage"].map(Path::new).into(),
    };
    let named = runtime.and_then(|runtime| runtime.directory.as_deref());
    let directory = named.into_iter().chain(usual).find_map(|path| context.host.resolve(path).ok()?);
    let table = context.host.system.mounts().unwrap_or_default();
    let Some((directory, mount)) =
        directory.and_then(|path| Some((path.clone(), mounts::holding(&table, &path)?)))
    else {
        return Check::skip(NAME, "the runtime's directory was not found");
    };
    let message = format!("{} is on {}", directory.display(), mount.file_system);
    let unfit = mount.file_system == "overlay" || mount.file_system.starts_with("nfs");
    let is_native = runtime.is_some_and(|runtime| !runtime.uses_overlay) || matches!(own, Some((_, false)));
    if unfit && !is_native {
        let next = "mount a local disk or a tmpfs there, or choose the runtime's native snapshotter";
        return Check::fail(NAME, format!("{message}, which cannot hold image layers"), next);
    }
    Check::pass(NAME, message)
}

pub fn cgroup_driver(context: &Context<'_>) -> Check {
    const NAME: &str = "cgroup-driver";
    let Some((runtime, theirs)) =
        context.survey.answering_runtime().and_then(|runtime| Some((runtime, runtime.cgroup_driver?)))
    else {
        return Check::skip(NAME, "the runtime does not say which driver it uses");
    };
    if context.quirks().manages_host {
        return Check::skip(NAME, format!("{} chooses the kubelet's", context.backend.distribution()));
    }
    if runtime.announces_driver && context.kubelet_minor() >= Some(versions::DRIVER_FROM_RUNTIME) {
        return Check::pass(NAME, format!("the kubelet takes {theirs} from the runtime"));
    }
    let default = context.kubelet_config.map(|_| "cgroupfs".to_owned());
    let Some(ours) = context.kubelet_setting("cgroup-driver", "cgroupDriver").or(default) else {
        return Check::skip(NAME, "the cluster's kubelet config could not be read");
    };
    if ours == theirs {
        return Check::pass(NAME, format!("the kubelet and the runtime both use {ours}"));
    }
    // On cgroup v1, pods of a cgroupfs runtime survive under a systemd kubelet.
    let survivable = theirs == "cgroupfs" && !context.host.path("/sys/fs/cgroup/cgroup.controllers").exists();
    let (verdict, systemd) = (if survivable { Verdict::Warn } else { Verdict::Fail }, ours == "systemd");
    let next = format!(
        "set containerd's SystemdCgroup to {systemd}, or `kubelet-config: {{cgroupDriver: {theirs}}}`"
    );
    let message = format!("the kubelet would use {ours} and the runtime uses {theirs}");
    match context.flag("cgroup-driver").map(|flag| context.source_of(flag)) {
        Some(source) => Check::new(NAME, verdict, message, format!("correct --cgroup-driver in {source}")),
        None => Check::new(NAME, verdict, message, next),
    }
}
