//! A native worker join for kubeadm clusters, which leaves the files that kubeadm would. A control
//! plane is such a worker on which kubeadm has then been run.

mod backend;
mod certificates;
pub(crate) mod cluster_config;
pub mod control_plane;
mod credentials;
mod discovery;
pub mod etcd;
mod inspect;
mod render;
mod serving;
mod token;

pub(crate) use backend::Kubeadm;

/// A unit that does not pass this variable on would ignore the flags of a join.
pub const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

pub(super) const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";
pub(super) const CA: &str = "/etc/kubernetes/pki/ca.crt";
const CERTIFICATES: &str = "/etc/kubernetes/pki";
const MANIFESTS: &str = "/etc/kubernetes/manifests";
const KUBELET: &str = "/var/lib/kubelet";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const PKI: &str = "/var/lib/kubelet/pki";
const IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
/// An upgrade writes `config.yaml` anew, so the node's own settings are also kept here.
const DROP_INS: &str = "/var/lib/kubelet/muster.conf.d";
