//! Checks of the kubelet and its runtime.

use std::path::Path;

use super::{Check, Subject, Verdict};
use crate::distro::kubeadm::FLAGS_VARIABLE;
use crate::host::mounts;
use crate::model::minor_version;

pub fn unit(subject: &Subject<'_>) -> Check {
    let fail = |message: String, next: &str| Check::new("kubelet", Verdict::Fail, message, next);
    let (name, is_k3s) = (subject.distro.unit(), subject.distro.k3s().is_some());
    let too_old_for_config =
        |version| is_k3s && !subject.settings.kubelet_config.is_empty() && minor_version(version) < Some(32);
    match (subject.unit, &subject.survey.version) {
        (Err(error), _) => fail(error.to_string(), "Muster needs a host that runs systemd"),
        (Ok(unit), _) if unit.load_state() != "loaded" => fail(
            format!("{name} is {}", unit.load_state()),
            "install or unmask that unit; check distribution and type",
        ),
        (Ok(unit), _) if !is_k3s && !unit.command().contains(FLAGS_VARIABLE) => fail(
            format!("{name} does not pass ${FLAGS_VARIABLE} to the kubelet"),
            "install Muster's kubelet.service.d/05-muster-flags.conf, and run `systemctl daemon-reload`",
        ),
        (_, Err(error)) => fail(error.to_string(), &format!("install the program that {name} runs")),
        (_, Ok(version)) if too_old_for_config(version) => {
            fail(format!("{version} reads no kubelet config files"), "use kubelet-args, or v1.32 or later")
        }
        (_, Ok(version)) => Check::pass("kubelet", format!("{name} runs {version}")),
    }
}

pub fn kubeadm(subject: &Subject<'_>) -> Option<Check> {
    Some(match subject.survey.kubeadm.as_ref()? {
        Ok(version) => Check::pass("kubeadm", version),
        Err(error) => Check::new(
            "kubeadm",
            Verdict::Fail,
            error.to_string(),
            "install kubeadm, which a control-plane node needs",
        ),
    })
}

pub fn balancer(subject: &Subject<'_>) -> Option<Check> {
    let name = crate::model::balancer::UNIT;
    Some(match subject.survey.balancer.as_ref()? {
        Ok(unit) if unit.load_state() == "loaded" => Check::pass("balancer", format!("{name} is installed")),
        _ => Check::new(
            "balancer",
            Verdict::Fail,
            format!("{name} is not installed"),
            "install Muster's units",
        ),
    })
}

pub fn version_skew(subject: &Subject<'_>) -> Check {
    const NAME: &str = "version-skew";
    let (Ok(kubelet), Some(server)) = (&subject.survey.version, subject.server_version) else {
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

pub fn runtime(subject: &Subject<'_>) -> Check {
    let Some(runtime) = &subject.survey.runtime else {
        return Check::skip("runtime", format!("{} starts its own", subject.distro.distribution));
    };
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
    let runtime = subject.survey.answering_runtime();
    // A runtime may be down for this very reason, so its usual directory is checked all the same.
    let own_runtime = subject.survey.runtime.is_none();
    let usual = match own_runtime {
        true => [
            format!("/var/lib/rancher/{}/agent/containerd", subject.distro.distribution),
            format!("/var/lib/rancher/{}", subject.distro.distribution),
            "/var/lib/rancher".to_owned(),
            "/var/lib".to_owned(),
        ]
        .into(),
        false => vec!["/var/lib/containerd".to_owned(), "/var/lib/containers/storage".to_owned()],
    };
    let usual = usual.iter().map(Path::new);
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
    let k3s = subject.distro.k3s().filter(|_| own_runtime);
    let snapshotter = k3s.and_then(|k3s| k3s.value_in_force(subject.host, subject.settings, "snapshotter"));
    if unfit
        && runtime.is_none_or(|runtime| runtime.uses_overlay)
        && snapshotter.is_none_or(|name| name == "overlayfs")
    {
        let next = "mount a local disk or a tmpfs there, or choose the runtime's native snapshotter";
        return Check::new(NAME, Verdict::Fail, format!("{message}, which cannot hold image layers"), next);
    }
    Check::pass(NAME, message)
}

pub fn cgroup_driver(subject: &Subject<'_>) -> Check {
    const NAME: &str = "cgroup-driver";
    let Some((runtime, theirs)) =
        subject.survey.answering_runtime().and_then(|runtime| Some((runtime, runtime.cgroup_driver?)))
    else {
        return Check::skip(NAME, "the runtime does not say which driver it uses");
    };
    if subject.distro.k3s().is_some() {
        return Check::skip(NAME, format!("{} chooses the kubelet's", subject.distro.distribution));
    }
    let minor = subject.survey.version.as_deref().ok().and_then(minor_version);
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
