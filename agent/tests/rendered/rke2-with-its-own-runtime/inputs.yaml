distribution: rke2
server: https://10.0.0.100:9345
inputs:
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 34
    runtime-socket: /run/containerd/containerd.sock
