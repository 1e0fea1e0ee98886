# Written by muster-agent, which replaces it at each repair.
node-ip: "10.0.0.5"
node-name: "w1"
server: "https://10.0.0.100:6443"
token-file: "/etc/rancher/k3s/muster-token"
