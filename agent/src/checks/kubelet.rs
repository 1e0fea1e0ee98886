//! Checks of the kubelet and its runtime.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::{Check, Subject, Verdict};
use crate::distro::kubeadm::FLAGS_VARIABLE;
use crate::host::runtime::Runtime;
use crate::host::systemd::Unit;
use crate::host::{mounts, output_of};
use crate::model::minor_version;

/// The version of the program that the unit runs.
pub async fn kubelet_version(unit: Option<&Unit>) -> io::Result<String> {
    let program = unit.and_then(Unit::program).unwrap_or("kubelet");
    let output = output_of(program, &["--version"], Duration::from_secs(20)).await?;
    Ok(output.split_whitespace().last().unwrap_or_default().to_owned())
}

pub fn unit(subject: &Subject<'_>) -> Check {
    let fail = |message: String, next: &str| Check::new("kubelet", Verdict::Fail, message, next);
    match (subject.unit, subject.kubelet_version) {
        (Err(error), _) => fail(error.to_string(), "Muster needs a host that runs systemd"),
        (Ok(unit), _) if unit.load_state() != "loaded" => fail(
            format!("kubelet.service is {}", unit.load_state()),
            "install the kubelet package, or unmask its unit",
        ),
        (Ok(unit), _) if !unit.command().contains(FLAGS_VARIABLE) => fail(
            format!("kubelet.service does not pass ${FLAGS_VARIABLE} to the kubelet"),
            "install Muster's kubelet.service.d/05-muster-flags.conf, and run `systemctl daemon-reload`",
        ),
        (_, Err(error)) => fail(error.to_string(), "install the kubelet"),
        (_, Ok(version)) => Check::pass("kubelet", format!("{version}, and its unit takes a join's flags")),
    }
}

pub fn version_skew(subject: &Subject<'_>) -> Check {
    const NAME: &str = "version-skew";
    let (Ok(kubelet), Some(server)) = (subject.kubelet_version, subject.server_version) else {
        return Check::skip(NAME, "the kubelet's or the API server's version is unknown");
    };
    let message = format!("the kubelet is {kubelet} and the API server is {server}");
    match (minor_version(kubelet), minor_version(server)) {
        (Some(kubelet), Some(server)) if kubelet > server || server - kubelet > 3 => {
            let next = format!("install a kubelet from 1.{} to 1.{server}", server.saturating_sub(3));
            Check::new(NAME, Verdict::Fail, message, next)
        }
        (Some(_), Some(_)) => Check::pass(NAME, message),
        _ => Check::skip(NAME, message),
    }
}

pub fn runtime(runtime: &io::Result<Runtime>) -> Check {
    match runtime {
        Ok(runtime) => Check::pass("runtime", format!("{} answers and is ready", runtime.socket.display())),
        Err(error) => Check::new(
            "runtime",
            Verdict::Fail,
            format!("no container runtime answers: {error}"),
            "start containerd with its CRI plugin enabled, or CRI-O, or set container-runtime-endpoint",
        ),
    }
}

pub fn runtime_directory(subject: &Subject<'_>) -> Check {
    const NAME: &str = "runtime-directory";
    let runtime = subject.runtime.as_ref().ok();
    // A runtime may be down for this very reason, so its usual directory is checked all the same.
    let usual = ["/var/lib/containerd", "/var/lib/containers/storage"].map(Path::new);
    let named = runtime.and_then(|runtime| runtime.directory.as_deref());
    let directory = named.into_iter().chain(usual).find_map(|path| subject.host.resolve(path).ok()?);
    let table = mounts::table().unwrap_or_default();
    let Some((directory, mount)) =
        directory.and_then(|path| Some((path.clone(), mounts::holding(&table, &path)?)))
    else {
        return Check::skip(NAME, "the runtime's directory was not found");
    };
    let message = format!("{} is on {}", directory.display(), mount.file_system);
    let unfit = mount.file_system == "overlay" || mount.file_system.starts_with("nfs");
    if unfit && runtime.is_none_or(|runtime| runtime.uses_overlay) {
        let next = "mount a local disk or a tmpfs there, or choose the runtime's native snapshotter";
        return Check::new(NAME, Verdict::Fail, format!("{message}, which cannot hold image layers"), next);
    }
    Check::pass(NAME, message)
}

pub fn cgroup_driver(subject: &Subject<'_>) -> Check {
    const NAME: &str = "cgroup-driver";
    let Some((runtime, theirs)) =
        subject.runtime.as_ref().ok().and_then(|runtime| Some((runtime, runtime.cgroup_driver?)))
    else {
        return Check::skip(NAME, "the runtime does not say which driver it uses");
    };
    let minor = subject.kubelet_version.as_deref().ok().and_then(minor_version);
    if runtime.announces_driver && minor.is_some_and(|minor| minor >= 31) {
        return Check::pass(NAME, format!("the kubelet takes {theirs} from the runtime"));
    }
    let default = subject.kubelet_config.map(|_| "cgroupfs".to_owned());
    let Some(ours) = subject.kubelet_setting("cgroup-driver", "cgroupDriver").or(default) else {
        return Check::skip(NAME, "the cluster's kubelet config could not be read");
    };
    if ours == theirs {
        return Check::pass(NAME, format!("the kubelet and the runtime both use {ours}"));
    }
    // On cgroup v1, pods of a cgroupfs runtime survive under a systemd kubelet.
    let survivable = theirs == "cgroupfs" && !subject.host.path("/sys/fs/cgroup/cgroup.controllers").exists();
    Check::new(
        NAME,
        if survivable { Verdict::Warn } else { Verdict::Fail },
        format!("the kubelet would use {ours} and the runtime uses {theirs}"),
        format!(
            "set containerd's SystemdCgroup to {}, or `kubelet-config: {{cgroupDriver: {theirs}}}`",
            ours == "systemd"
        ),
    )
}
