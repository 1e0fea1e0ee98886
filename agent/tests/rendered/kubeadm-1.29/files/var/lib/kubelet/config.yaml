address: "10.0.0.5"
apiVersion: kubelet.config.k8s.io/v1beta1
clusterDNS:
- "10.0.0.2"
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard:
  memory.available: 100Mi
  nodefs.available: 5%
kind: KubeletConfiguration
