//! A Deployment of one pod that fits only one node, and its disruption budget.

use anyhow::{Context, Result};
use muster_lab::{Cluster, Host, PAUSE, eventually};
use serde_json::{Value, json};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

pub struct Deployment<'a> {
    cluster: &'a Cluster,
    name: String,
}

impl<'a> Deployment<'a> {
    pub fn create(cluster: &'a Cluster, host: &Host, suffix: &str) -> Result<Self> {
        let name = format!("{}-{suffix}", host.name());
        let command = ["/bin/sh", "-c", "while :; do sleep 3600; done", &format!("lab-pod={name}")];
        let pod = json!({
            "nodeSelector": {"kubernetes.io/hostname": host.name()},
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": PAUSE, "imagePullPolicy": "Never", "command": command}],
        });
        let spec = json!({
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        });
        let deployment = json!({"metadata": {"name": name}, "spec": spec});
        cluster.api.create("/apis/apps/v1/namespaces/default/deployments", &deployment)?;
        Ok(Self { cluster, name })
    }

    pub fn pods(&self) -> Result<Vec<Value>> {
        self.cluster.api.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app%3D{}", self.name))
    }

    pub fn process(&self, host: &Host) -> Result<Option<u32>> {
        host.pod_process(&self.name)
    }

    pub fn wait_process(&self, host: &Host) -> Result<u32> {
        eventually(&format!("{} to run", self.name), || {
            let is_running = self.pods()?.iter().any(|pod| pod["status"]["phase"] == "Running");
            self.process(host)?.filter(|_| is_running).context("it does not")
        })
    }

    /// A budget that allows no eviction.
    pub fn protect(&self) -> Result<()> {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": self.name}}});
        self.cluster.api.create(BUDGETS, &json!({"metadata": {"name": self.name}, "spec": spec})).map(drop)
    }

    pub fn release(&self) -> Result<()> {
        self.cluster.api.delete(&format!("{BUDGETS}/{}", self.name)).map(drop)
    }
}
