clusterDomain: cluster.local
kind: KubeletConfiguration
