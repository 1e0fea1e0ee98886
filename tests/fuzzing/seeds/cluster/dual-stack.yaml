kind: ClusterConfiguration
certificatesDir: /etc/kubernetes/ssl
networking:
  serviceSubnet: 10.96.0.0/12,fd00::/108
  podSubnet: 10.244.0.0/16
