//! One scenario's hosts and clusters.

use std::fmt::Display;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::host::locked;
use crate::{Cluster, ClusterSpec, Host, HostSpec, Network, Sandbox};

/// Owns the hosts that it boots, so that they can still be asked for their journals after a failure.
pub struct Lab {
    pub(crate) sandbox: Arc<Sandbox>,
    hosts: Mutex<Vec<Host>>,
    figures: Mutex<Vec<String>>,
}

impl Lab {
    pub fn new(sandbox: &Arc<Sandbox>) -> Self {
        Self { sandbox: sandbox.clone(), hosts: Mutex::default(), figures: Mutex::default() }
    }

    /// The cluster that scenarios share. Leave its control plane and other scenarios' nodes alone.
    pub fn shared_cluster(&self) -> Result<Cluster> {
        self.sandbox.shared_cluster()
    }

    /// A cluster that this scenario may break.
    pub fn own_cluster(&self, spec: ClusterSpec) -> Result<Cluster> {
        let cluster = self.prepare_cluster(spec.clone())?;
        cluster.init()?;
        if spec.like_kubespray {
            crate::kubespray::finish(&cluster)?;
        }
        Ok(cluster)
    }

    /// A cluster whose pin and token are known, but which does not answer until [`Cluster::init`].
    pub fn prepare_cluster(&self, spec: ClusterSpec) -> Result<Cluster> {
        Cluster::prepare(self, &spec)
    }

    /// The 34 of Kubernetes 1.34.
    pub fn kubernetes_minor(&self) -> u32 {
        self.sandbox.binaries.minor
    }

    /// An empty network.
    pub fn network(&self) -> Result<Network> {
        Network::create(self.sandbox.unique("hub"))
    }

    /// Makes a host's disk, but leaves it switched off.
    pub fn install(&self, spec: HostSpec) -> Result<Host> {
        if locked(&self.hosts).is_empty() {
            crate::pace::wait_for_room();
        }
        let host = Host::new(&self.sandbox, spec);
        locked(&self.hosts).push(host.clone());
        host.install()?;
        Ok(host)
    }

    pub fn boot(&self, spec: HostSpec) -> Result<Host> {
        let host = self.install(spec)?;
        host.power_on()?;
        Ok(host)
    }

    /// Records a measurement, which is printed with the scenario's result.
    pub fn figure(&self, what: &str, value: impl Display) {
        locked(&self.figures).push(format!("{what}: {value}"));
    }

    pub(crate) fn figures(&self) -> Vec<String> {
        locked(&self.figures).clone()
    }

    pub fn hosts(&self) -> Vec<Host> {
        locked(&self.hosts).clone()
    }

    /// Each host's status file and journals.
    pub fn report(&self) -> String {
        let section = |host: &Host| format!("==== {} at {}\n{}", host.name(), host.address(), host.report());
        self.hosts().iter().filter(|host| host.dir().exists()).map(section).collect()
    }

    /// Frees the CPU and disk that the hosts use. Without this they go when the run ends.
    pub(crate) fn destroy(&self) -> Result<()> {
        self.hosts().iter().map(Host::destroy).fold(Ok(()), Result::and)
    }
}
