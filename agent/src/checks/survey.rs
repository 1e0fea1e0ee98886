//! The facts for the host checks that cost a process or a call.

use std::io;
use std::path::Path;
use std::time::Duration;

use crate::distro::Distro;
use crate::distro::kubeadm::control_plane;
use crate::host::runtime::Runtime;
use crate::host::systemd::Unit;
use crate::host::{Host, output_of};
use crate::model::{NodeType, Settings, balancer};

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
    pub async fn take(
        host: &Host,
        distro: Distro,
        settings: &Settings,
        unit: Option<&Unit>,
        known_version: Option<String>,
    ) -> Self {
        let (is_k3s, is_worker) = (distro.k3s().is_some(), distro.node_type == NodeType::Worker);
        let version = async {
            match known_version {
                Some(version) => Ok(version),
                None => version_of(unit.and_then(Unit::program).unwrap_or("kubelet")).await,
            }
        };
        let socket = settings.runtime_socket.as_deref();
        let balanced = balancer::is_wanted(settings, distro.distribution, distro.node_type) == Some(true);
        let (version, runtime, kubeadm, balancer) = tokio::join!(
            version,
            only_if(!is_k3s || socket.is_some(), host.runtime(socket)),
            only_if(!is_k3s && !is_worker, control_plane::version()),
            only_if(balanced, Unit::read(balancer::UNIT)),
        );
        Self { version, runtime, kubeadm, balancer }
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

/// From `Kubernetes v1.34.3` or `k3s version v1.34.3+k3s1 (48ffa7b6)`.
async fn version_of(program: &str) -> io::Result<String> {
    let output = output_of(program, &["--version"], Duration::from_secs(60)).await?;
    Ok(output
        .split_whitespace()
        .find(|word| word.starts_with("v1."))
        .unwrap_or("of an unknown version")
        .to_owned())
}
