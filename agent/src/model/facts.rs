//! What one pass has seen. "Could not tell" and "not asked yet" are values of their own.

use std::net::IpAddr;
use std::time::Duration;

use super::{
    CaBundle, Distribution, Endpoint, Identity, Lease, Node, NodeAddress, NodeType, Problem, Record, Secret,
};

#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub request: Request,
    /// Unix seconds.
    pub now: u64,
    pub distribution: Distribution,
    pub node_type: NodeType,
    pub machine: Machine,
    pub record: Option<Record>,
    pub state: LocalState,
    pub kubelet: Kubelet,
    pub datastore: Datastore,
    /// Another tool that is changing the node just now.
    pub rival: Option<String>,
    /// The kubelet goes through the local balancer, and that is not running.
    pub balancer_stopped: bool,
    /// The address that the node would be given now; known once a server has been asked.
    pub address: Option<NodeAddress>,
    /// What the cluster in the kubelet's own kubeconfig makes of its credentials.
    pub standing: Option<Standing>,
    /// The cluster that the settings name.
    pub cluster: Option<Result<Cluster, Problem>>,
    /// The node's name in that cluster, seen with a new certificate.
    pub name: Option<Result<NameFacts, Problem>>,
}

/// What the person or unit that started the agent asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub by_hand: bool,
    pub take_name: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub identity: Identity,
    pub system_uuid: Option<String>,
    pub boot_id: Option<String>,
    pub hostname: Option<String>,
    pub addresses: Vec<NodeAddress>,
    /// For a claim, if the record has no id.
    pub spare_claim_id: String,
}

impl Machine {
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.addresses.iter().any(|address| address.ip == ip)
    }
}

/// The kubelet's files.
#[derive(Clone, Debug, Default)]
pub struct LocalState {
    /// Anything at all is left from a join.
    pub present: bool,
    /// The kubelet's config and flags are there.
    pub configured: bool,
    pub name: Option<String>,
    pub ca: Option<CaBundle>,
    pub server: Option<Endpoint>,
    pub credentials: Credentials,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Credentials {
    #[default]
    Missing,
    Corrupt(String),
    /// By this host's clock.
    Expired,
    Usable,
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Kubelet {
    /// For this long.
    Running(Duration),
    /// Also while systemd waits to restart it.
    #[default]
    Stopped,
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Datastore {
    #[default]
    Absent,
    /// Present, or that cannot be told. The text is the evidence.
    Possible(String),
}

#[derive(Clone, Debug)]
pub enum Standing {
    Accepted(Box<Registration>),
    /// 401, for this long.
    Refused(Duration),
    /// The server's certificate is not from the kubelet's CA.
    OtherCa,
    /// No answer, for this long.
    Silent(Duration, Problem),
    /// An answer that says nothing about the credentials: 5xx, 429, 403 or a wrong clock.
    Unclear(Problem),
}

/// What a cluster holds under one node name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    pub node: Option<Node>,
    pub lease: Option<Lease>,
}

/// A cluster that has proved its CA.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub ca: CaBundle,
    /// The endpoint for the agent and the kubelet. It has just answered.
    pub server: Endpoint,
    /// `server` only stands in for the cluster's own endpoint.
    pub detour: bool,
    /// The addresses behind the endpoints, the one that answered first.
    pub peers: Vec<IpAddr>,
    /// For how long it has answered every pass.
    pub answering_for: Duration,
    /// The token in the form to keep on the node, where the distribution needs it at each start.
    pub lasting_token: Option<Secret>,
    /// Why no certificate can be asked for, if so.
    pub obstacle: Option<Problem>,
}

#[derive(Clone, Debug, Default)]
pub struct NameFacts {
    pub registration: Registration,
    /// For how long the Lease has been the same, through polls that all succeeded.
    pub unchanged_for: Duration,
    /// It was seen to change, `unchanged_for` ago.
    pub seen_to_renew: bool,
    /// The name was another machine's at some time in this wait.
    pub was_held: bool,
    pub stale_member: Option<StaleMember>,
}

/// An etcd member with the name or address of this blank control-plane host.
#[derive(Clone, Debug)]
pub struct StaleMember {
    pub problem: Problem,
    /// Set if it is dead, both its name and its address are ours, and a quorum holds without it.
    pub removable_id: Option<String>,
}
