# Written by muster-agent, which replaces it at each repair.
kubelet-arg+: ["max-pods=64","node-labels=extra=1"]
node-external-ip: "10.0.0.5"
node-ip: "10.0.0.5"
node-label+: ["address=10.0.0.5","pool=gpu"]
node-name: "w1"
node-taint+: ["gpu=true:NoSchedule"]
server: "https://10.0.0.100:6443"
snapshotter: "native"
token-file: "/etc/rancher/k3s/muster-token"
