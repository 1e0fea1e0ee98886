configs:
  mirror.example.net:
    tls:
      ca_file: /etc/ssl/site.pem
mirrors:
  docker.io:
    endpoint:
    - https://mirror.example.net
    - http://10.0.0.9:5000/v2/hub
