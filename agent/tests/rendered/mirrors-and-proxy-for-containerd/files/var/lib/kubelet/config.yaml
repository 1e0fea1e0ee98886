containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
