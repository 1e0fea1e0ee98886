# A document to serve at config-url: the cluster, a token, and every role on the site.
version: 1
server: [https://10.0.0.100:6443, https://api.example.net:6443]
ca-cert-hash: sha256:5a0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1
token: abcdef.0123456789abcdef

# Defaults for every role.
node-ip: 10.0.0.0/16
labels:
  topology.kubernetes.io/zone: hall-a
kubelet-config:
  shutdownGracePeriod: 30s

roles:
  gpu:
    match: {hostname: "*-gpu-*"}
    labels: {pool: gpu}
    taints: ["gpu=true:NoSchedule"]
    wait-for-files: [/dev/nvidia0]
  storage:
    match:
      mac: ["52:54:00:12:34:56", "52:54:00:12:34:57"]
    node-name: "storage-{serial}"
    labels: {pool: storage}
    kubelet-args: ["max-pods=64"]
  web:
    match: {subnet: 10.0.0.0/16}
    labels: {pool: web}
