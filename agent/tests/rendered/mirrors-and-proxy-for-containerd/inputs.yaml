distribution: kubeadm
inputs:
  settings:
    registry-mirrors: {docker.io: ["https://mirror.example.net", "http://10.0.0.9:5000/v2/hub"]}
    proxy: {https: "http://proxy.example.net:3128", no-proxy: [.example.net]}
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 34
    runtime-socket: /run/containerd/containerd.sock
    direct-hosts: [10.0.0.100, 10.96.0.0/12, 10.244.0.0/16]
