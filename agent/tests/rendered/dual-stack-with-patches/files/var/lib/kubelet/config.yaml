clusterDNS:
- fd96::a
- "10.96.0.10"
maxPods: 64
podsPerCore: 4
