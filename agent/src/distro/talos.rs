//! A Talos cluster publishes no kubelet config, and its own suits no other Linux. In all else its workers
//! are kubeadm's.

use serde_json::{Map, Value, json};

use crate::model::Settings;

pub fn kubelet_config(settings: &Settings, cgroup_driver: Option<&str>) -> Map<String, Value> {
    let dns =
        if settings.cluster_dns.is_empty() { json!(["10.96.0.10"]) } else { json!(settings.cluster_dns) };
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": { "enabled": false },
            "webhook": { "enabled": true },
            "x509": { "clientCAFile": super::kubeadm::CA },
        },
        "authorization": { "mode": "Webhook" },
        "cgroupDriver": cgroup_driver.unwrap_or("systemd"),
        "clusterDNS": dns,
        "clusterDomain": settings.cluster_domain.as_deref().unwrap_or("cluster.local"),
        "rotateCertificates": true,
        "staticPodPath": "/etc/kubernetes/manifests",
    });
    config.as_object().cloned().unwrap_or_default()
}
