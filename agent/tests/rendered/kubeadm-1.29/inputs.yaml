distribution: kubeadm
inputs:
  settings:
    labels: {pool: gpu, address: "{node-ip}"}
    taints: [{key: gpu, value: "true", effect: NoSchedule}]
    kubelet-args: [max-pods=64, node-labels=extra=1]
    kubelet-config: {address: "{node-ip}", clusterDNS: [10.0.0.2], evictionHard: {nodefs.available: 5%}}
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 29
    runtime-socket: /run/containerd/containerd.sock
    published-config:
      apiVersion: kubelet.config.k8s.io/v1beta1
      kind: KubeletConfiguration
      clusterDNS: [10.96.0.10]
      evictionHard: {memory.available: 100Mi, nodefs.available: 10%}
      resolvConf: /run/systemd/resolve/resolv.conf
