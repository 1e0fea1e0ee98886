distribution: k3s
node-type: control-plane
server: https://10.0.0.100:6443
inputs:
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 34
