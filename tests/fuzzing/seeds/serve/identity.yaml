admit: identity
unlisted: refuse
manage-nodes: true
approve-serving-certificates: true
node:
  set-hostname: true
  roles:
    gpu: {labels: {pool: gpu}}
