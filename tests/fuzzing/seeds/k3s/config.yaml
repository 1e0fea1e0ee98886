server: https://a:6443
token: hunter2
cluster-init: false
datastore-endpoint: mysql://a:hunter2@db
