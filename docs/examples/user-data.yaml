#cloud-config
write_files:
  - path: /etc/muster/config.yaml
    permissions: "0600"
    content: |
      version: 1
      server: https://10.0.0.100:6443
      ca-cert-hash: sha256:5a0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1
      token: abcdef.0123456789abcdef
      labels: {pool: web}
      kubelet-args: ["provider-id=example://{instance-id}"]
