distribution: kubeadm
inputs:
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 34
    runtime-socket: /run/containerd/containerd.sock
    has-systemd-resolved: true
    published-config:
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      clusterDNS: [10.96.0.10]
      evictionHard: {memory.available: 100Mi, nodefs.available: 10%}
      resolvConf: /run/systemd/resolve/resolv.conf
