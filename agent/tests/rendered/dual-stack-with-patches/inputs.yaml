distribution: kubeadm
server: https://[fd00::100]:6443
inputs:
  settings:
    kubelet-config: {maxPods: 64}
    kubelet-patches:
      - {file: a.yaml, kind: strategic, content: {maxPods: 70, podsPerCore: 4}}
      - {file: b+json.yaml, kind: json, content: [{op: add, path: /clusterDNS/-, value: 10.96.0.10}]}
  environment:
    name: w1
    address: {ip: "fd00::5", interface: eth0}
    second-address: 10.0.0.5
    kubelet-minor: 34
    published-config: {clusterDNS: ["fd96::a"]}
