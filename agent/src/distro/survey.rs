//! The facts for the host checks that cost a process or a call.

use std::io;
use std::path::Path;
use std::time::Duration;

use super::Backend;
use super::kubeadm::{RESOLVED, control_plane};
use crate::host::Host;
use crate::host::runtime::Runtime;
use crate::host::stamp::stamped_version;
use crate::host::systemd::Unit;
use crate::model::{Environment, NodeType, Settings, balancer, minor_version};

pub struct Survey {
    /// Of the program that the kubelet's unit runs.
    pub version: io::Result<String>,
    /// `None` where the distribution starts a runtime of its own.
    pub runtime: Option<io::Result<Runtime>>,
    /// These two only where the join needs them.
    pub kubeadm: Option<io::Result<String>>,
    pub balancer: Option<io::Result<Unit>>,
}

impl Survey {
    pub(crate) fn kubelet_minor(&self) -> Option<u32> {
        self.version.as_deref().ok().and_then(minor_version)
    }

    pub(crate) async fn of(
        host: &Host,
        backend: &dyn Backend,
        settings: &Settings,
        unit: Option<&Unit>,
        known_version: Option<String>,
    ) -> Self {
        let (distribution, node_type) = (backend.distribution(), backend.node_type());
        let promotes =
            node_type == NodeType::ControlPlane && distribution.quirks().control_plane_tool.is_some();
        let version = async {
            match known_version {
                Some(version) => Ok(version),
                None => version_of(host, unit.and_then(Unit::program).unwrap_or("kubelet"), backend).await,
            }
        };
        let socket = settings.runtime_socket.as_deref();
        let balanced = balancer::is_wanted(settings, distribution, node_type) == Some(true);
        let (version, runtime, kubeadm, balancer) = tokio::join!(
            version,
            only_if(!distribution.quirks().manages_host || socket.is_some(), host.runtime(socket)),
            only_if(promotes, control_plane::version()),
            only_if(balanced, host.unit(balancer::UNIT)),
        );
        Self { version, runtime, kubeadm, balancer }
    }

    /// Of a node that works, where only the runtime is of interest.
    pub(crate) fn of_member(version: String, runtime: Option<Runtime>) -> Self {
        Self { version: Ok(version), runtime: runtime.map(Ok), kubeadm: None, balancer: None }
    }

    /// The version of the distribution's `control_plane_tool`, where the join needs that.
    pub(crate) fn tool_version(&self) -> Option<&io::Result<String>> {
        self.kubeadm.as_ref()
    }

    /// The machine's part of it.
    pub(crate) fn environment(&self, host: &Host) -> Environment {
        Environment {
            runtime_socket: self.runtime_socket().map(Into::into),
            cgroup_driver: self.cgroup_driver().map(str::to_owned),
            kubelet_minor: self.kubelet_minor(),
            has_systemd_resolved: host.path(RESOLVED).exists(),
            ..Environment::default()
        }
    }

    pub fn answering_runtime(&self) -> Option<&Runtime> {
        self.runtime.as_ref()?.as_ref().ok()
    }

    pub fn runtime_socket(&self) -> Option<&Path> {
        self.answering_runtime().map(|runtime| runtime.socket.as_path())
    }

    pub fn cgroup_driver(&self) -> Option<&'static str> {
        self.answering_runtime()?.cgroup_driver
    }
}

async fn only_if<T>(wanted: bool, work: impl Future<Output = T>) -> Option<T> {
    if wanted { Some(work.await) } else { None }
}

/// Running a kubelet takes several times the agent's memory, so that is the last resort. The answer is
/// then `Kubernetes v1.34.3` or `k3s version v1.34.3+k3s1 (48ffa7b6)`.
async fn version_of(host: &Host, program: &str, backend: &dyn Backend) -> io::Result<String> {
    let is_plain_kubelet = !backend.distribution().quirks().manages_host;
    if let Some(version) = is_plain_kubelet.then(|| stamped_version(program)).flatten() {
        return Ok(version);
    }
    let output = host.system.run(program, &["--version"], Duration::from_secs(60)).await?;
    let version = output.split_whitespace().find(|word| word.starts_with("v1."));
    Ok(version.unwrap_or("of an unknown version").to_owned())
}
