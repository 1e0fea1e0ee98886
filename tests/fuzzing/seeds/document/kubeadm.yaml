version: 1
server: [10.0.0.100, "https://api.example.net:6443"]
ca-cert-hash: sha256:abababababababababababababababababababababababababababababababab
token: abcdef.hunter2012345678
node-name: "{hostname}"
node-ip: 10.0.1.0/24
take-name-after: 5m
status-listen: 9440
labels: &site {ip: "{node-ip}", release: 1.10}
roles:
  gpu:
    match: {hostname: "w*", subnet: [10.0.1.0/24]}
    labels: {<<: *site, pool: gpu}
    taints: ["gpu=true:NoSchedule", {key: a, effect: NoExecute}]
    kubelet-args: {max-pods: 64}
    kubelet-config: {systemReserved: {cpu: 1}, clusterDNS: ["{node-ip}"]}
