config-url: https://boot.example.net/{hostname}.yaml?a=b
config-key: hunter2
config-ca-file: ca.crt
report-url: https://boot.example.net/v1/report
wait-for-files: [/run/ready]
container-runtime-endpoint: unix:///run/a.sock
