# Written by muster-agent, which replaces it at each repair.
container-runtime-endpoint: "unix:///run/containerd/containerd.sock"
node-ip: "10.0.0.5"
node-name: "w1"
server: "https://10.0.0.100:9345"
token-file: "/etc/rancher/rke2/muster-token"
