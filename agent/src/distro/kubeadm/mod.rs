//! A native worker join for kubeadm clusters, which leaves the files that kubeadm would. A control
//! plane is such a worker on which kubeadm has then been run.

pub mod control_plane;
mod discovery;
pub mod etcd;
mod files;
mod inspect;
mod serving;
mod token;

use std::path::PathBuf;

pub(super) use discovery::contact;
pub(super) use files::{
    address_change, cluster_kubelet_config, files, fit_kubelet_config, mendings, server_change,
};
pub(super) use inspect::inspect;
pub(crate) use serving::SERVING_IDENTITY;
pub(super) use serving::awaits_serving_certificate;
pub(super) use token::{certify, try_token};

use crate::model::StateDirectory;

/// A unit that does not pass this variable on would ignore the flags of a join.
pub const FLAGS_VARIABLE: &str = "KUBELET_KUBEADM_ARGS";

pub(super) const UNIT: &str = "kubelet.service";
pub(super) const CA: &str = "/etc/kubernetes/pki/ca.crt";
const KUBELET: &str = "/var/lib/kubelet";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const PKI: &str = "/var/lib/kubelet/pki";
const IDENTITY: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";

pub(super) fn credential_paths() -> Vec<PathBuf> {
    [KUBECONFIG, IDENTITY, CA].map(PathBuf::from).into()
}

pub(super) fn state_directories() -> Vec<StateDirectory> {
    vec![
        StateDirectory::new(
            KUBELET,
            &["muster.conf.d", "instance-config.yaml", "config.yaml", "kubeadm-flags.env", "pki"],
        ),
        StateDirectory::new("/etc/kubernetes", &["kubelet.conf", "bootstrap-kubelet.conf"]),
        StateDirectory::new("/etc/kubernetes/pki", &["ca.crt"]),
    ]
}
