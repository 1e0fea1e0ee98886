//! How the distributions differ, as far as a decision or a check depends on it.

use std::time::Duration;

use super::Distribution;

#[derive(Clone, Copy)]
pub(crate) struct Quirks {
    /// It logs in with the token at each start, so a repair of its credentials writes all its files.
    pub logs_in_at_start: bool,
    /// Asking for a certificate reserves the name, so only a host that can work may ask.
    pub reserves_names: bool,
    /// It starts a runtime of its own, and fits the kubelet and the kernel to the host.
    pub manages_host: bool,
    /// It exits unless the node has an address of each of the cluster's families, in their order.
    pub needs_every_family: bool,
    /// The program that makes a joined node a control-plane node. Without one, the kubelet's unit is
    /// also the control plane.
    pub control_plane_tool: Option<&'static str>,
    /// How long its kubelet may take to register.
    pub start_up_time: Duration,
    /// What `journalctl -u` takes.
    pub journal: &'static str,
    pub balancing: Balancing,
    /// The Node's annotation in which its tools look for the runtime, and the minor version from which they do not.
    pub runtime_annotation: Option<(&'static str, u32)>,
}

/// How a worker's kubelet gets from one API server to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Balancing {
    /// By the local balancer, if the settings ask for it.
    OnRequest,
    ByDefault,
    BuiltIn,
}

const PLAIN_KUBELET: Quirks = Quirks {
    logs_in_at_start: false,
    reserves_names: false,
    manages_host: false,
    needs_every_family: false,
    control_plane_tool: Some("kubeadm"),
    start_up_time: Duration::from_secs(60),
    journal: "kubelet",
    balancing: Balancing::OnRequest,
    runtime_annotation: Some(("kubeadm.alpha.kubernetes.io/cri-socket", super::versions::INSTANCE_CONFIG)),
};

const RANCHER: Quirks = Quirks {
    logs_in_at_start: true,
    reserves_names: true,
    manages_host: true,
    needs_every_family: true,
    control_plane_tool: None,
    // It first imports its images and starts its runtime.
    start_up_time: Duration::from_secs(600),
    journal: "'k3s*'",
    balancing: Balancing::BuiltIn,
    runtime_annotation: None,
};

impl Distribution {
    pub(crate) fn quirks(self) -> Quirks {
        match self {
            Self::Kubeadm => PLAIN_KUBELET,
            Self::Talos => {
                Quirks { balancing: Balancing::ByDefault, runtime_annotation: None, ..PLAIN_KUBELET }
            }
            Self::K3s => RANCHER,
            Self::Rke2 => Quirks { journal: "'rke2*'", ..RANCHER },
        }
    }
}

impl Quirks {
    /// Then the node's type picks the unit, and stopping a server's kubelet stops its datastore.
    pub fn unit_is_control_plane(self) -> bool {
        self.control_plane_tool.is_none()
    }
}
