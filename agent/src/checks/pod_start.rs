//! Checks of what lets a Node be Ready while no pod can start on it.

use itertools::Itertools;

use super::{Check, Context, Verdict, kubelet};
use crate::model::{Problem, Reason};

/// Only where the file that the kubelet makes each pod's resolv.conf from is missing.
pub fn resolver(context: &Context<'_>) -> Option<Check> {
    let path = context.kubelet_setting("resolv-conf", "resolvConf");
    let path = path.filter(|path| path.starts_with('/') && !context.host.path(path).exists())?;
    let source = context
        .flag("resolv-conf")
        .map_or_else(|| "the kubelet's config".to_owned(), |flag| context.source_of(flag));
    let message =
        format!("{source} names the resolver file {path}, which does not exist, so no pod can start");
    Some(Check::new("resolv-conf", Verdict::Warn, message, "start what makes that file, or name another"))
}

/// Only where the pod network's config names a program that the runtime would not find.
pub fn plugins(context: &Context<'_>) -> Option<Check> {
    let runtime = context.survey.answering_runtime().filter(|runtime| !runtime.cni_programs.is_empty())?;
    let network = context.host.pod_network(runtime.cni_configs.as_ref()?)?;
    let is_there = |name: &&str| {
        runtime.cni_programs.iter().any(|directory| context.host.path(directory.join(name)).exists())
    };
    let missing = network.programs().into_iter().filter(|name| !is_there(name)).unique().take(8).join(", ");
    let directories = runtime.cni_programs.iter().map(|directory| directory.display()).join(" or ");
    let message = format!(
        "{} needs {missing}, which is not in {directories}, so only pods on the host's network can start",
        network.path.display()
    );
    let next = "install it there, or point the runtime at the directory that has it";
    (!missing.is_empty()).then(|| Check::new("cni-plugins", Verdict::Warn, message, next))
}

pub fn obstacle(context: &Context<'_>) -> Option<Problem> {
    // Without a word of it, the driver may be in a file that was not read.
    let driver =
        context.kubelet_setting("cgroup-driver", "cgroupDriver").map(|_| kubelet::cgroup_driver(context));
    let found = [resolver(context), plugins(context), driver.filter(|check| check.result == Verdict::Fail)];
    let check = found.into_iter().flatten().find(|check| !context.ignores(check))?;
    Some(Problem::new(Reason::PodsCannotStart, check.message, check.next))
}
