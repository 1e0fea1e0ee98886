listen: 10.0.0.100:9443
view-listen: 9444
enrolment-key-file: key
allow-from: [10.0.0.0/24, "fd00::1"]
inventory: nodes.csv
node:
  distribution: k3s
  node-password-seed: hunter2-0123456789
  labels: {release: 1.10}
  roles:
    gpu: {match: {serial: "A*"}, kubelet-config: {maxPods: 64, a: "b"}, k3s-config: {selinux: true}}
