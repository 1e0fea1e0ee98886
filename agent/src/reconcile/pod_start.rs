//! Looks on a Ready node for what keeps its pods from starting, which no condition of the Node shows.

use std::path::{Path, PathBuf};

use super::memory::Memory;
use super::observe::Pass;
use crate::checks::{self, Context};
use crate::decide::registration;
use crate::distro::{Keys, Survey, YAML};
use crate::host::cni::CONFIGS;
use crate::host::runtime::Runtime;
use crate::model::Settings;

pub async fn look(pass: &mut Pass, memory: &mut Memory) {
    let Some(seen) = pass.member().and(registration(&pass.facts)) else { return };
    let Some(node) = seen.node.as_ref().filter(|node| node.ready && pass.kubelet.is_some()) else { return };
    let mut network = None;
    if !pass.facts.quirks().manages_host {
        let survey = Survey::of_member(node.kubelet_version.clone(), runtime(pass, memory).await);
        let directory = survey.answering_runtime().and_then(|runtime| runtime.cni_configs.as_deref());
        network = pass.host.pod_network(directory.unwrap_or(Path::new(CONFIGS)));
        pass.facts.pod_obstacle = obstacle(pass, &survey);
    }
    pass.facts.stale_bridge = pass.host.stale_bridge(network.as_ref(), &pass.facts.machine.addresses);
}

/// Asked once for each process of the kubelet.
async fn runtime(pass: &Pass, memory: &mut Memory) -> Option<Runtime> {
    let process = pass.kubelet?.id;
    if memory.runtime.as_ref().is_none_or(|(asked_for, _)| *asked_for != process) {
        let socket = pass.record().runtime_socket.or(pass.loaded.runtime_socket.clone());
        memory.runtime = Some((process, pass.host.runtime(socket.as_deref()).await.ok()));
    }
    memory.runtime.clone()?.1
}

/// By the kubelet's own flags and file, since the settings may be pending.
fn obstacle(
    Pass { host, backend, loaded, unit, .. }: &Pass,
    survey: &Survey,
) -> Option<crate::model::Problem> {
    let flags = unit.as_ref().ok()?.invocation.flags(host).ok()?;
    let path = |name: &str| flags.iter().rfind(|flag| flag.name == name)?.value.clone().map(PathBuf::from);
    let mut drop_ins = path("config-dir").and_then(|directory| host.list(directory).ok()).unwrap_or_default();
    drop_ins.retain(|path| path.extension().is_some_and(|end| end == "conf"));
    let files = path("config").into_iter().chain(drop_ins).filter_map(|path| host.read(path).ok()?);
    // Only fields at the top are looked at.
    let config: Keys = files.flat_map(|bytes| (YAML.read)(&bytes).unwrap_or_default()).collect();
    let settings = &Settings { ignore_checks: loaded.ignore_checks.clone(), ..Settings::default() };
    let known = Context::new(host, settings, unit.as_ref(), &**backend, survey);
    checks::obstacle_to_pods(&Context { kubelet_config: Some(&config), flags: Some(flags), ..known })
}
