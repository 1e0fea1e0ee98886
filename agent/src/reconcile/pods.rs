//! Finds and stops the node's pods, wherever its distribution runs them.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::observe::Pass;
use super::report::step;
use crate::distro::{Backend, PODS, PodRuntime};
use crate::host::Host;
use crate::host::runtime::Runtime;
use crate::model::{self, Record, Settings, plain_text};

const DOCKER_DEADLINE: Duration = Duration::from_secs(10);

pub(super) async fn stop(
    host: &Host,
    backend: &dyn Backend,
    record: &Record,
    settings: &Settings,
) -> io::Result<()> {
    match pods(host, backend, record, settings).await? {
        Pods::Runtime(runtime) => {
            for failure in host.remove_pods(&runtime).await? {
                tracing::warn!(
                    "warning: a stopped pod was left for the kubelet to remove: {}",
                    plain_text(&failure)
                );
            }
        }
        Pods::Shims(socket) => host.end_shims(socket).await?,
        Pods::None => {}
    }
    step(format_args!("stopped the pods"));
    Ok(())
}

/// What `stop` would do, if anything.
pub(super) async fn describe_stop(
    host: &Host,
    backend: &dyn Backend,
    record: &Record,
    settings: &Settings,
) -> io::Result<Option<String>> {
    Ok(match pods(host, backend, record, settings).await {
        Ok(Pods::Runtime(runtime)) => {
            Some(format!("stop and remove {} pods", host.pod_count(&runtime).await?))
        }
        Ok(Pods::Shims(socket)) => Some(format!("end {} pods", host.shim_count(socket)?)),
        Ok(Pods::None) => None,
        Err(error) => Some(format!("wait, since {error}")),
    })
}

/// Whether any pod would be lost with the node.
pub(super) async fn running(pass: &Pass) -> model::Pods {
    let (host, record) = (&pass.host, pass.facts.record.clone().unwrap_or_default());
    let look = async {
        match pods(host, &*pass.backend, &record, &pass.loaded).await? {
            Pods::Runtime(runtime) => host.runs_clusters_pods(&runtime).await,
            Pods::Shims(socket) => match host.runtime(Some(Path::new(socket))).await {
                Ok(runtime) => host.runs_clusters_pods(&runtime).await,
                Err(_) => Ok(host.shim_count(socket)? > 0),
            },
            Pods::None => Ok(false),
        }
    };
    match look.await {
        Ok(true) => model::Pods::Running,
        Ok(false) => model::Pods::None,
        Err(error) => model::Pods::Unknown(error.to_string()),
    }
}

/// How the node's pods are stopped.
enum Pods {
    Runtime(Runtime),
    /// The runtime at this socket stops with the kubelet's unit.
    Shims(&'static str),
    /// There is no runtime, and never was a pod.
    None,
}

async fn pods(host: &Host, backend: &dyn Backend, record: &Record, settings: &Settings) -> io::Result<Pods> {
    let socket =
        match backend.pod_runtime(host, record.runtime_socket.clone().or(settings.runtime_socket.clone()))? {
            PodRuntime::Separate(socket) => socket,
            PodRuntime::Bundled(socket) => return Ok(Pods::Shims(socket)),
            PodRuntime::Docker => return refuse_docker_pods(host).await.map(|()| Pods::None),
        };
    match host.runtime(socket.as_deref()).await {
        Ok(runtime) => Ok(Pods::Runtime(runtime)),
        Err(error) if error.kind() == io::ErrorKind::NotFound && host.list(PODS)?.is_empty() => {
            Ok(Pods::None)
        }
        // Containers outlive a runtime that is down.
        Err(error) => Err(io::Error::other(format!("the runtime cannot stop the pods: {error}"))),
    }
}

/// The adapter for Docker stops with the kubelet's unit, so those pods are for a person to stop.
async fn refuse_docker_pods(host: &Host) -> io::Result<()> {
    const PODS: &str = "label=io.kubernetes.pod.name";
    if host
        .system
        .run("docker", &["ps", "--quiet", "--filter", PODS], DOCKER_DEADLINE)
        .await?
        .trim()
        .is_empty()
    {
        return Ok(());
    }
    Err(io::Error::other(format!("pods run in Docker; stop those that `docker ps --filter {PODS}` lists")))
}
