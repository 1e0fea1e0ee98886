distribution: k3s
server: https://10.0.0.100:6443
inputs:
  settings:
    labels: {pool: gpu, address: "{node-ip}"}
    taints: [{key: gpu, value: "true", effect: NoSchedule}]
    kubelet-args: [max-pods=64, node-labels=extra=1]
    kubelet-config: {address: "{node-ip}", clusterDNS: [10.0.0.2], evictionHard: {nodefs.available: 5%}}
    k3s-config: {snapshotter: native, node-external-ip: "{node-ip}"}
  environment:
    name: w1
    address: {ip: "10.0.0.5", interface: eth0}
    kubelet-minor: 34
