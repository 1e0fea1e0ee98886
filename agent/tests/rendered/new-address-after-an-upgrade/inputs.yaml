distribution: kubeadm
applied:
  settings:
    kubelet-config: {address: "{node-ip}", maxPods: 7}
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 33
    runtime-socket: /run/containerd/containerd.sock
inputs:
  settings:
    kubelet-config: {address: "{node-ip}", maxPods: 7}
  environment:
    name: w1
    address: {ip: "10.0.0.9", interface: eth0}
    kubelet-minor: 33
    runtime-socket: /run/containerd/containerd.sock
