//! The handful of Kubernetes API calls that the agent makes.

mod certificate;
mod client;
mod cluster;
mod collection;
mod csr;
mod kubeconfig;
mod lease;
mod node;
mod pods;
mod token;
mod watch;

pub use certificate::NodeCertificate;
pub use client::{ApiError, Client, clock_skew};
pub(crate) use cluster::CLUSTER_INFO;
pub(crate) use collection::Collection;
pub use csr::{CertificateRequest, Issued};
pub(crate) use csr::{REQUESTS, WAIT_FOR_SIGNER};
pub use kubeconfig::{Kubeconfig, KubeconfigError, Material};
pub(crate) use node::NODES;
pub use node::NodeWatch;
