//! Finds and stops the node's pods, wherever its distribution runs them.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::observe::Pass;
use super::report::{step, warn};
use crate::distro::{Backend, PODS, PodRuntime};
use crate::host::Host;
use crate::host::runtime::Runtime;
use crate::model::{self, Record, Settings};

const DOCKER_DEADLINE: Duration = Duration::from_secs(10);

/// How the node's pods are stopped.
pub enum Pods {
    Runtime(Runtime),
    /// The runtime at this socket stops with the kubelet's unit.
    Shims(&'static str),
    /// There is no runtime, and never was a pod.
    None,
}

impl Pods {
    pub async fn find(
        host: &Host,
        backend: &dyn Backend,
        record: &Record,
        settings: &Settings,
    ) -> io::Result<Self> {
        let named = record.runtime_socket.clone().or(settings.runtime_socket.clone());
        let socket = match backend.pod_runtime(host, named)? {
            PodRuntime::Separate(socket) => socket,
            PodRuntime::Bundled(socket) => return Ok(Self::Shims(socket)),
            PodRuntime::Docker => return refuse_docker_pods(host).await.map(|()| Self::None),
        };
        match host.runtime(socket.as_deref()).await {
            Ok(runtime) => Ok(Self::Runtime(runtime)),
            Err(error) if error.kind() == io::ErrorKind::NotFound && host.list(PODS)?.is_empty() => {
                Ok(Self::None)
            }
            // Containers outlive a runtime that is down.
            Err(error) => Err(io::Error::other(format!("the runtime cannot stop the pods: {error}"))),
        }
    }

    pub async fn stop(&self, host: &Host) -> io::Result<()> {
        let left = |why| warn(format_args!("a stopped pod was left for the kubelet to remove: {why}"));
        match self {
            Self::Runtime(runtime) => host.remove_pods(runtime).await?.into_iter().for_each(left),
            Self::Shims(socket) => {
                host.end_shims(socket).await?;
                let stay =
                    |error| warn(format_args!("the pods' host ports may stay taken until a reboot: {error}"));
                host.free_host_ports().await.unwrap_or_else(stay);
            }
            Self::None => {}
        }
        step(format_args!("stopped the pods"));
        Ok(())
    }

    /// What `stop` would do, if anything.
    pub async fn describe_stop(&self, host: &Host) -> io::Result<Option<String>> {
        Ok(match self {
            Self::Runtime(runtime) => {
                Some(format!("stop and remove {} pods", host.pod_count(runtime).await?))
            }
            Self::Shims(socket) => Some(format!("end {} pods", host.shim_count(socket)?)),
            Self::None => None,
        })
    }
}

/// Whether any pod would be lost with the node.
pub async fn running(pass: &Pass) -> model::Pods {
    let (host, record) = (&pass.host, pass.facts.record.clone().unwrap_or_default());
    let look = async {
        match Pods::find(host, &*pass.backend, &record, &pass.loaded).await? {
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

/// As the cluster has them.
pub async fn of_cluster(pass: &Pass) -> model::Result<Vec<model::Pod>> {
    let (client, name) = pass.member().ok_or_else(|| io::Error::other("the cluster does not answer"))?;
    client.pods_on(name).await.map_err(|error| error.problem(client.endpoint()))
}

/// The adapter for Docker stops with the kubelet's unit, so those pods are for a person to stop.
async fn refuse_docker_pods(host: &Host) -> io::Result<()> {
    const PODS: &str = "label=io.kubernetes.pod.name";
    let listed = host.system.run("docker", &["ps", "--quiet", "--filter", PODS], DOCKER_DEADLINE).await?;
    let refusal = format!("pods run in Docker; stop those that `docker ps --filter {PODS}` lists");
    if listed.trim().is_empty() { Ok(()) } else { Err(io::Error::other(refusal)) }
}
