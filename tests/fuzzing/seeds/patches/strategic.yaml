maxPods: 50
logging: {$patch: replace, format: json}
---
clusterDNS: null
