apiVersion: kubelet.config.k8s.io/v1beta1
clusterDNS:
- "10.96.0.10"
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard:
  memory.available: 100Mi
  nodefs.available: 10%
kind: KubeletConfiguration
resolvConf: /run/systemd/resolve/resolv.conf
