distribution: kubeadm
server: https://127.0.0.1:7445
applied: {}
inputs: {}
