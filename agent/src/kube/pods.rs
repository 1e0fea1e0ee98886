//! The pods of our own node, and their eviction.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::client::{escaped, field};
use super::{ApiError, Client};
use crate::model::{Pod, Requirement};

/// A whole node's pods at once would take more memory than all the rest of the agent.
const PAGE: usize = 20;
const MOST_PODS: usize = 5000;

impl Client {
    pub(crate) async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, ApiError> {
        let (mut pods, mut next) = (Vec::new(), String::new());
        for _ in 0..MOST_PODS / PAGE {
            let query = format!(
                "fieldSelector=spec.nodeName%3D{}&limit={PAGE}&continue={}",
                escaped(node),
                escaped(&next)
            );
            let list: Value = self.get(&format!("/api/v1/pods?{query}")).await?;
            // Anything but a PodList must not pass for an empty node.
            let items = list["items"]
                .as_array()
                .filter(|_| list["kind"] == "PodList")
                .ok_or_else(ApiError::garbled)?;
            pods.extend(items.iter().map(parse));
            next = field(&list["metadata"]["continue"]);
            if next.is_empty() {
                return Ok(pods);
            }
        }
        Err(ApiError::garbled())
    }

    /// A disruption budget's refusal is no error: the pod is then still there.
    pub(crate) async fn evict(&self, pod: &Pod) -> Result<(), ApiError> {
        let path =
            format!("/api/v1/namespaces/{}/pods/{}/eviction", escaped(&pod.namespace), escaped(&pod.name));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": pod.name, "namespace": pod.namespace },
            "deleteOptions": { "preconditions": { "uid": pod.uid } },
        });
        match self.create::<IgnoredAny>(&path, &eviction).await {
            Err(error) if !matches!(error.code(), Some(404 | 409 | 429)) => Err(error),
            _ => Ok(()),
        }
    }
}

fn parse(pod: &Value) -> Pod {
    let (metadata, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
    let controller = metadata["ownerReferences"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|owner| owner["controller"] == true);
    let is_static = metadata["annotations"].get("kubernetes.io/config.mirror").is_some();
    let was_refused = status["phase"] == "Failed"
        && status["message"].as_str().is_some_and(|text| text.starts_with("Pod was rejected"));
    let exact = field::<BTreeMap<String, String>>(&spec["nodeSelector"]).into_iter();
    let exact: Vec<_> = exact
        .map(|(key, value)| Requirement { key, operator: "In".to_owned(), values: vec![value] })
        .collect();
    let affinity = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms =
        affinity["nodeSelectorTerms"].as_array().map_or(std::slice::from_ref(&Value::Null), Vec::as_slice);
    Pod {
        namespace: field(&metadata["namespace"]),
        name: field(&metadata["name"]),
        uid: field(&metadata["uid"]),
        is_part_of_node: is_static || controller.is_some_and(|owner| owner["kind"] == "DaemonSet"),
        has_controller: controller.is_some(),
        has_started: !status["startTime"].is_null(),
        has_ended: status["phase"] == "Succeeded" || status["phase"] == "Failed",
        is_terminating: !metadata["deletionTimestamp"].is_null(),
        refusal: was_refused.then(|| field(&status["reason"])),
        selectors: terms
            .iter()
            .map(|term| [exact.clone(), field(&term["matchExpressions"])].concat())
            .collect(),
    }
}
