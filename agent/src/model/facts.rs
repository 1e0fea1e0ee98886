//! What one pass has seen. "Could not tell" and "not asked yet" are values of their own.

use std::net::IpAddr;
use std::time::Duration;

use super::{
    ApplyRequest, CaBundle, Distribution, Drift, Endpoint, Identity, Inputs, K3sToken, K10Hash, Lease, Node,
    NodeAddress, NodeType, Pod, Problem, Record, Secret, SlotAnswer,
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
    /// Whether the cluster in the kubelet's own kubeconfig accepts its credentials.
    pub standing: Option<Access>,
    /// The cluster that the settings name.
    pub cluster: Option<Result<Cluster, Problem>>,
    /// The node's name in that cluster, seen with a new certificate.
    pub name: Option<Result<NameFacts, Problem>>,
    /// The Node there that has the name in the kubelet's files, where the settings give another.
    pub present_node: Option<Option<Node>>,
    pub pods: Option<Pods>,
    /// `now`, to the microsecond.
    pub clock: Duration,
    /// The age of the process that is the kubelet; `None` if there is none. The unit may outlive it.
    pub kubelet_process: Option<Duration>,
    /// The process before this one ended by itself.
    pub kubelet_crashed: bool,
    /// For how long it has been stopped, if somebody stopped it while the agent watched.
    pub kubelet_stopped_for: Option<Duration>,
    /// The kubelet gets its serving certificate from the cluster, and has no valid one.
    pub awaits_serving_certificate: bool,
    /// For how long the host has been without the address in the record.
    pub address_lost_for: Duration,
    /// For how long whole settings have named the same labels.
    pub labels_settled_for: Duration,
    /// There is a record, and this agent cannot read it.
    pub unreadable_record: Option<Problem>,
    /// `datastore` is possible only since something could not be read.
    pub is_datastore_in_doubt: bool,
    /// When a kubelet was last known to start or to be gone, on `clock`. No earlier report counts.
    pub kubelet_changed_at: Duration,
    /// For how long the kubelet has kept crashing.
    pub crash_loop_for: Duration,
    /// What the node's files would be rendered from now, in the form in which the record keeps that.
    pub inputs: Option<Result<Inputs, Problem>>,
    pub drift: Option<Result<Drift, Problem>>,
    /// Whether it is this node's turn to change.
    pub slot: Option<SlotAnswer>,
    /// The pods that the cluster has given this node.
    pub workloads: Option<Result<Vec<Pod>, Problem>>,
    /// The files from before the change that is under way are still kept.
    pub can_roll_back: bool,
    /// Whether `muster-agent apply` is at work. Looked at only during a change.
    pub apply_runs: bool,
    pub pause: Option<Pause>,
    /// The files and units of `ready-when` that have yet to come in this boot.
    pub awaited: Vec<String>,
    /// Of the other family than `address`, where the node has or would get both.
    pub second_address: Option<NodeAddress>,
    /// The host is a server that its datastore has removed.
    pub is_removed_server: bool,
    /// The file that the unit's next start needs is gone or empty, and can be put back.
    pub has_lost_start_config: bool,
    /// What on the host keeps pods from starting. Looked for only on a Ready node.
    pub pod_obstacle: Option<Problem>,
    /// Likewise.
    pub stale_bridge: Option<StaleBridge>,
    /// For how long the kubelet's cluster has accepted its credentials without a break, if it does.
    pub accepted_for: Option<Duration>,
}

/// The pod network's bridge has an address from a range that the node no longer has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaleBridge {
    pub address: IpAddr,
    /// Pods are attached to it.
    pub is_in_use: bool,
}

/// `muster-agent pause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Pause {
    /// In Unix seconds.
    pub until: Option<u64>,
}

impl Facts {
    /// The cluster that the settings name, if it has been found.
    pub(crate) fn found_cluster(&self) -> Option<&Cluster> {
        self.cluster.as_ref()?.as_ref().ok()
    }

    pub(crate) fn quirks(&self) -> super::Quirks {
        self.distribution.quirks()
    }
}

/// Whether the runtime has pods that a cluster gave it. Static pods are the image's, and do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pods {
    None,
    Running,
    Unknown(String),
}

/// What the person or unit that started the agent asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub by_hand: bool,
    pub take_name: bool,
    /// Nothing will be done, so nobody has given their word.
    pub dry_run: bool,
    /// This is no word for a reset, so `by_hand` is not set with it.
    pub apply: Option<ApplyRequest>,
}

impl Request {
    pub(crate) fn is_service(self) -> bool {
        !self.by_hand && !self.dry_run && self.apply.is_none()
    }
    /// Whether a person has asked for the node to be made what the settings say.
    pub(crate) fn is_order(self) -> bool {
        self.by_hand && !self.dry_run
    }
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
    /// Those of the addresses that are a /32 or a /128, as floating ones are.
    pub single_addresses: Vec<IpAddr>,
}

impl Machine {
    pub fn holds(&self, ip: IpAddr) -> bool {
        self.address(ip).is_some()
    }

    pub(crate) fn address(&self, ip: IpAddr) -> Option<&NodeAddress> {
        self.addresses.iter().find(|address| address.ip == ip)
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
    /// When the credentials end, in Unix seconds, where only a start of the unit renews them.
    pub renewal_due_by: Option<u64>,
    /// The hash that the unit holds its server to at each start.
    pub token_hash: Option<K10Hash>,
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

impl Datastore {
    /// What cannot be told counts as one.
    pub(crate) fn of(evidence: std::io::Result<Option<String>>) -> Self {
        evidence.unwrap_or_else(|error| Some(error.to_string())).map_or(Self::Absent, Self::Possible)
    }
}

/// What a cluster answers to the kubelet's credentials.
#[derive(Clone, Debug)]
pub enum Access {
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
    /// The Node as it was when the API server announced its deletion.
    pub deleted: Option<Node>,
    /// The resource version from which a watch would tell what has happened since.
    pub version: String,
}

/// A cluster that has proved its CA.
#[derive(Clone, Debug)]
pub struct Cluster {
    pub ca: CaBundle,
    /// The endpoint for the agent and the kubelet. It has just answered.
    pub server: Endpoint,
    /// `server` is a fallback, since the cluster's own endpoint does not answer.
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

impl Cluster {
    /// The hash that a unit must have in its token.
    pub(crate) fn token_hash(&self) -> Option<K10Hash> {
        K3sToken::parse(self.lasting_token.as_ref()?.expose()).ok()?.hash
    }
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
    pub name: String,
    /// What keeps a kubelet from being set up here. It does not bear on new credentials.
    pub host_problem: Option<Problem>,
}

/// An etcd member with the name or address of this blank control-plane host.
#[derive(Clone, Debug)]
pub struct StaleMember {
    pub problem: Problem,
    /// Set if it is dead, both its name and its address are ours, and a quorum holds without it.
    pub removable_id: Option<String>,
}
