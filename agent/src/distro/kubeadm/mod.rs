//! A native worker join for kubeadm clusters, which leaves the files that kubeadm would.

mod discovery;
mod files;
mod inspect;

pub use discovery::{contact, token_refusal};
pub use files::{address_change, credential_files, kubelet_config, kubelet_files, server_change, set_aside};
pub use inspect::inspect;

use crate::model::StateDirectory;

pub const UNIT: &str = "kubelet.service";
/// A unit that does not pass this variable on would ignore the flags of a join.
pub const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS";
pub const PODS: &str = "/var/lib/kubelet/pods";

const KUBELET: &str = "/var/lib/kubelet";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
const PKI: &str = "/var/lib/kubelet/pki";
const IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

/// What a reset deletes, in order. Only the kubelet's own entries are named: anything else in its
/// directory, such as a CSI driver's files, may be where a volume is kept.
pub fn state_directories() -> Vec<StateDirectory> {
    let kubelet = [
        "pods",
        "plugins/kubernetes.io",
        "plugins_registry",
        "device-plugins",
        "pod-resources",
        "image_manager",
        "actuated_pods_state",
        "allocated_pods_state",
        "cpu_manager_state",
        "dra_manager_state",
        "graceful_node_shutdown_state",
        "memory_manager_state",
        "pod_status_manager_state",
        "muster.conf.d",
        "instance-config.yaml",
        "config.yaml",
        "kubeadm-flags.env",
        "pki",
    ];
    vec![
        StateDirectory { holds_mounts: true, ..StateDirectory::new(KUBELET, &kubelet) },
        StateDirectory::new("/etc/kubernetes", &["kubelet.conf", "bootstrap-kubelet.conf"]),
        StateDirectory::new("/etc/kubernetes/pki", &["ca.crt"]),
    ]
}
