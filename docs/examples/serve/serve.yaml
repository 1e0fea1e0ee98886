version: 1
enrolment-key-file: /etc/muster/key
allow-from: [10.0.0.0/24]
inventory: nodes.csv
node:
  labels: {site: hall-a}
  roles:
    gpu:
      labels: {pool: gpu}
      taints: ["gpu=true:NoSchedule"]
    web:
      match: {hostname: "*"}
      labels: {pool: web}
