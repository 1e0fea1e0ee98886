distribution: talos
inputs:
  settings: {cluster-dns: [10.100.0.10], cluster-domain: site.local}
  environment:
    name: w1
    address: {ip: "fd00::5", interface: eth0}
    kubelet-minor: 34
    runtime-socket: /run/containerd/containerd.sock
    cgroup-driver: cgroupfs
