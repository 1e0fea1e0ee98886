server: https://a:6443
token: hunter2
node-label+: [a=b]
kubelet-arg: [node-ip=10.0.0.1]
write-kubeconfig-mode: 0644
selinux: true
motd: |
  -----
  two lines
