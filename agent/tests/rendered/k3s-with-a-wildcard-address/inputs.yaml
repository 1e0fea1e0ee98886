distribution: k3s
server: https://10.0.0.100:6443
inputs:
  environment:
    name: w1
    address: {ip: "fd00::5", interface: eth1}
    automatic-address: ipv6-first
    names-interface: true
    kubelet-minor: 34
