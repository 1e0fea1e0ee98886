//! The node's Lease, on which a name is claimed.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::escaped;
use super::{ApiError, Client};
use crate::model::{Claim, Lease, Node, Registration};

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// The node controller looks for a renewal later than the one that it saw first. If that was none
/// at all, it never finds one, and calls a healthy node dead every 50 s.
const NEVER_RENEWED: &str = "2000-01-01T00:00:00.000000Z";
const ANNOTATION: &str = "muster.dev/machine";

impl Client {
    pub async fn lease(&self, name: &str) -> Result<Option<Lease>, ApiError> {
        let reply = self.fetch(&format!("{LEASES}/{}", escaped(name))).await?;
        // A proxy's 404 must not pass for "the name is free".
        let absent = format!("\"{name}\" not found");
        let lease: Value = match ApiError::decode(&reply) {
            Err(ApiError::Status { code: 404, message, .. }) if message.contains(&absent) => return Ok(None),
            other => other?,
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        // A claim that does not parse is still somebody's.
        let parse = |id: String| serde_json::from_str(&id).unwrap_or(Claim { id, ..Claim::default() });
        Ok(Some(Lease {
            resource_version: text(&lease["metadata"]["resourceVersion"]).ok_or_else(ApiError::garbled)?,
            renew_time: text(&lease["spec"]["renewTime"]),
            claim: text(&lease["metadata"]["annotations"][ANNOTATION]).map(parse),
        }))
    }

    /// Writes the claim, unless the Lease has changed since it was `seen`. It never renews
    /// the Lease, which only a living kubelet may.
    pub async fn claim(&self, name: &str, seen: &Registration, claim: &Claim) -> Result<bool, ApiError> {
        let annotations = json!({ ANNOTATION: json!(claim).to_string() });
        let written = match &seen.lease {
            Some(lease) => {
                let patch = json!({ "metadata": { "resourceVersion": lease.resource_version, "annotations": annotations } });
                self.patch::<IgnoredAny>(&format!("{LEASES}/{}", escaped(name)), &patch).await
            }
            None => {
                let owner = |node: &Node| json!({ "apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid });
                let lease = json!({
                    "metadata": { "name": name, "annotations": annotations, "ownerReferences": Value::from_iter(seen.node.iter().map(owner)) },
                    "spec": { "holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": NEVER_RENEWED },
                });
                self.create(LEASES, &lease).await
            }
        };
        match written {
            Err(error) if matches!(error.code(), Some(404 | 409)) => Ok(false),
            other => other.map(|_| true),
        }
    }
}
