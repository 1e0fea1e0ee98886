configs:
  mirror.example.net:
    tls:
      ca_file: /etc/ssl/site.pem
