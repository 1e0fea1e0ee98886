//! What differs between Kubernetes distributions. A distribution reads its own files, finds its
//! cluster and names the files to write or clear; the loop does the writing and the deleting.

pub mod kubeadm;

use std::net::IpAddr;
use std::path::Path;

use serde_json::{Map, Value};

use crate::model::{CaBundle, Endpoint, LocalState, Problem, Secret, Settings};

/// The kubelet's files, and the credentials in them if they parse.
#[derive(Debug, Default)]
pub struct Inspection {
    pub state: LocalState,
    pub identity: Option<Secret>,
}

/// An endpoint that has proved its CA.
#[derive(Clone, Debug)]
pub struct Contact {
    pub endpoint: Endpoint,
    pub peer: Option<IpAddr>,
    pub ca: CaBundle,
    /// The endpoint that the cluster wants its nodes to use.
    pub advertised: Option<Endpoint>,
    /// Why the token is known not to work, if so.
    pub token_problem: Option<Problem>,
}

/// All that goes into a joining node's files. Each value is decided once, for every component.
pub struct Joining<'a> {
    pub settings: &'a Settings,
    pub name: &'a str,
    pub address: IpAddr,
    pub runtime_socket: &'a Path,
    pub kubelet_minor: Option<u32>,
    /// The cluster's, with the node's own over it.
    pub kubelet_config: &'a Map<String, Value>,
}
