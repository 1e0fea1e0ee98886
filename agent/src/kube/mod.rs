//! The handful of Kubernetes API calls that the agent makes.

mod certificate;
mod client;
mod cluster;
mod csr;
mod kubeconfig;
mod lease;
mod node;
mod pods;
mod token;
mod watch;

pub use certificate::NodeCertificate;
pub use client::{ApiError, Client, clock_skew};
pub use csr::{CertificateRequest, Issued};
pub use kubeconfig::{Kubeconfig, KubeconfigError, Material};
pub use node::NodeWatch;
