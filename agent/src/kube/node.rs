//! Reading, watching and patching our own Node, and its Events.

use std::time::{Duration, SystemTime};

use backon::Retryable;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::client::{escaped, field};
use super::watch::Watch;
use super::{ApiError, Client};
use crate::model::{Entry, Node, NodePatch, Status, since_epoch};
use crate::net::backoff;

pub(crate) const NODES: &str = "/api/v1/nodes";
/// A watch that ends sooner than this is not simply opened again.
const SHORTEST_WATCH: Duration = Duration::from_secs(10);
const REPLAY: Duration = Duration::from_secs(2);
/// A new Node is written to by its kubelet and several controllers in quick succession.
const CONFLICTS: usize = 10;

/// One Node as it was last seen, and the means to hear of changes.
#[derive(Debug)]
pub struct NodeWatch {
    pub node: Option<Node>,
    /// As it was when the server announced its deletion.
    pub deleted: Option<Node>,
    client: Client,
    name: String,
    version: String,
    stream: Option<(Watch, Instant)>,
    /// The version of `node`, while that is the answer to a patch which the watch has yet to reach.
    patched: Option<String>,
}

impl Client {
    /// Reads the Node. It is a list of one, since only a list gives a version to watch an absence from.
    pub async fn node(&self, name: &str) -> Result<NodeWatch, ApiError> {
        let list: Value =
            self.get(&format!("{NODES}?fieldSelector=metadata.name%3D{}", escaped(name))).await?;
        // Anything but a NodeList must not pass for "there is no such Node".
        let (Some(items), true) = (list["items"].as_array(), list["kind"] == "NodeList") else {
            return Err(ApiError::garbled());
        };
        let version = field(&list["metadata"]["resourceVersion"]);
        Ok(NodeWatch::new(self, name, items.first().map(parse), version))
    }

    /// The Node's deletion since `version`, if there was one and the server still remembers it.
    pub(crate) async fn deletion_since(&self, name: &str, version: &str) -> Option<Node> {
        let mut watch = NodeWatch::new(self, name, Some(Node::default()), version.to_owned());
        let replay = async { while watch.deleted.is_none() && watch.changed().await {} };
        let _ = tokio::time::timeout(REPLAY, replay).await;
        watch.deleted
    }

    pub async fn patch_node(&self, name: &str, patch: &NodePatch) -> Result<(), ApiError> {
        self.merge_into_node::<IgnoredAny>(name, &json!({ "metadata": patch })).await.map(drop)
    }

    pub(crate) async fn merge_into_node<T: DeserializeOwned>(
        &self,
        name: &str,
        patch: &Value,
    ) -> Result<T, ApiError> {
        self.patch(&format!("{NODES}/{}", escaped(name)), patch).await
    }

    /// With a `purpose` the cordon is marked as Muster's own; without, that mark goes.
    pub(crate) async fn cordon(
        &self,
        name: &str,
        is_on: bool,
        purpose: Option<&str>,
    ) -> Result<(), ApiError> {
        self.merge_into_node::<IgnoredAny>(name, &cordon_patch(is_on, purpose)).await.map(drop)
    }

    /// False if the Node is cordoned already, since that cordon may be a person's.
    pub(crate) async fn set_own_cordon(&self, name: &str, purpose: &str) -> Result<bool, ApiError> {
        self.patch_node_if(name, |node| !node.cordoned, cordon_patch(true, Some(purpose))).await
    }

    /// False if the Node has no cordon of Muster's.
    pub(crate) async fn lift_own_cordon(&self, name: &str) -> Result<bool, ApiError> {
        self.patch_node_if(name, Node::has_own_cordon, cordon_patch(false, None)).await
    }

    /// A watch lags, so the Node is read anew, and the server refuses the patch if it has changed since.
    async fn patch_node_if(
        &self,
        name: &str,
        holds: fn(&Node) -> bool,
        patch: Value,
    ) -> Result<bool, ApiError> {
        let attempt = async || {
            let node: Value = self.get(&format!("{NODES}/{}", escaped(name))).await?;
            if !holds(&parse(&node)) {
                return Ok(false);
            }
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
            self.merge_into_node::<IgnoredAny>(name, &patch).await.map(|_| true)
        };
        let tries = backoff::every(Duration::from_millis(50)).with_max_times(CONFLICTS);
        attempt.retry(tries).when(|error: &ApiError| error.code() == Some(409)).await
    }

    pub(crate) async fn create_node(&self, node: &Value) -> Result<(), ApiError> {
        self.create::<IgnoredAny>(NODES, node).await.map(drop)
    }

    /// Shows the status in `kubectl describe node`.
    pub async fn post_event(&self, name: &str, status: &Status) -> Result<(), ApiError> {
        let kind = if status.reason.is_normal() { "Normal" } else { "Warning" };
        self.event(name, kind, &status.reason.to_string(), &status.problem().explanation()).await
    }

    /// Shows there too what the agent has changed.
    pub(crate) async fn post_change(&self, name: &str, change: &Entry) -> Result<(), ApiError> {
        self.event(
            name,
            if change.is_failure { "Warning" } else { "Normal" },
            &change.reason,
            &change.message,
        )
        .await
    }

    async fn event(&self, name: &str, kind: &str, reason: &str, message: &str) -> Result<(), ApiError> {
        let now =
            humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string();
        let event = json!({
            "metadata": { "generateName": "muster-" },
            // The name stands for the UID, as in the kubelet's own events.
            "involvedObject": { "kind": "Node", "name": name, "uid": name },
            "type": kind,
            "reason": reason,
            "message": message,
            "source": { "component": "muster-agent", "host": name },
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        self.create::<IgnoredAny>("/api/v1/namespaces/default/events", &event).await.map(drop)
    }
}

impl NodeWatch {
    fn new(client: &Client, name: &str, node: Option<Node>, version: String) -> Self {
        let (client, name) = (client.clone(), name.to_owned());
        Self { node, deleted: None, client, name, version, stream: None, patched: None }
    }

    /// Goes on from the server's answer. Older news would hide this patch from the next, which could undo it.
    pub(crate) async fn patch(&mut self, client: &Client, patch: &NodePatch) -> Result<(), ApiError> {
        let answer: Value = client.merge_into_node(&self.name, &json!({ "metadata": patch })).await?;
        if answer["metadata"]["name"] == self.name && self.replace(Some(parse(&answer))) {
            self.patched = Some(field(&answer["metadata"]["resourceVersion"]));
        }
        Ok(())
    }

    /// Whether that is news. A heartbeat is none, and is worth no request.
    fn replace(&mut self, node: Option<Node>) -> bool {
        let gist = |node: &Option<Node>| node.clone().map(|node| Node { heartbeat: 0, ..node });
        gist(&std::mem::replace(&mut self.node, node)) != gist(&self.node)
    }

    pub(crate) fn version(&self) -> &str {
        &self.version
    }

    /// Waits until `node` has changed. False if the watch is lost, so that `node` may be stale.
    /// Safe to cancel.
    pub async fn changed(&mut self) -> bool {
        loop {
            let Some((stream, opened)) = &mut self.stream else {
                let length = Duration::from_secs(fastrand::u64(1800..3600));
                match Watch::open(&self.client, NODES, &self.name, &self.version, length).await {
                    Ok(stream) => self.stream = Some((stream, Instant::now())),
                    Err(_) => return false,
                }
                continue;
            };
            let Some(event) = stream.next().await else {
                // Load balancers end idle connections; that is no news about the node.
                let lasted = opened.elapsed() >= SHORTEST_WATCH;
                self.stream = None;
                if lasted { continue } else { return false }
            };
            let node = match event.kind.as_str() {
                "ADDED" | "MODIFIED" => Some(parse(&event.object)),
                "DELETED" => None,
                "BOOKMARK" => self.node.clone(),
                _ => return false,
            };
            self.version = field(&event.object["metadata"]["resourceVersion"]);
            // A deletion or a bookmark ends the wait too, so that no answer can make the watch deaf.
            if let Some(patched) = self.patched.take().filter(|_| event.kind == "MODIFIED") {
                if patched == self.version {
                    return true;
                }
                self.patched = Some(patched);
                continue;
            }
            if event.kind != "BOOKMARK" {
                self.deleted = node.is_none().then(|| parse(&event.object));
            }
            if self.replace(node) {
                return true;
            }
        }
    }

    /// Whether changes are being heard, so that `node` is current.
    pub fn is_live(&self) -> bool {
        self.stream.is_some()
    }
}

fn cordon_patch(is_on: bool, purpose: Option<&str>) -> Value {
    json!({ "metadata": { "annotations": { Node::CORDON: purpose } }, "spec": { "unschedulable": is_on } })
}

fn parse(node: &Value) -> Node {
    let (metadata, spec, status) = (&node["metadata"], &node["spec"], &node["status"]);
    let of_type = |list: &'static str, kind: &'static str| {
        status[list].as_array().into_iter().flatten().filter(move |item| item["type"] == kind)
    };
    let ready = of_type("conditions", "Ready").next().unwrap_or(&Value::Null);
    Node {
        uid: field(&metadata["uid"]),
        labels: field(&metadata["labels"]),
        annotations: field(&metadata["annotations"]),
        taints: field(&spec["taints"]),
        cordoned: field(&spec["unschedulable"]),
        internal_addresses: of_type("addresses", "InternalIP")
            .filter_map(|address| address["address"].as_str()?.parse().ok())
            .collect(),
        system_uuid: field(&status["nodeInfo"]["systemUUID"]),
        boot_id: field(&status["nodeInfo"]["bootID"]),
        kubelet_version: field(&status["nodeInfo"]["kubeletVersion"]),
        ready: ready["status"] == "True",
        ready_message: field(&ready["message"]),
        heartbeat: ready["lastHeartbeatTime"].as_str().and_then(since_epoch).unwrap_or_default().as_secs(),
    }
}
