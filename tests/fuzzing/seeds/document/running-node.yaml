apply-changes: drain
drain-timeout: 5m
ready-when: {files: [/dev/nvidia0], units: [iscsid.service]}
registry-mirrors: {docker.io: ['https://mirror.example.net', 'http://10.0.0.9:5000/v2/hub']}
proxy: {https: 'http://proxy.example.net:3128', no-proxy: [.example.net]}
kubelet-config: {systemReserved: {memory: 1Gi}, evictionHard: {nodefs.available: 5%}, imageMaximumGCAge: 1h30m}
kubelet-args: ['eviction-soft=memory.available<1Gi', max-pods=64]
