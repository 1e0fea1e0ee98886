# Written by muster-agent, which replaces it at each repair.
flannel-iface: "eth1"
kubelet-arg+: ["node-ip=::"]
node-name: "w1"
server: "https://10.0.0.100:6443"
token-file: "/etc/rancher/k3s/muster-token"
