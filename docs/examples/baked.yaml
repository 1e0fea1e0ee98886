# /usr/lib/muster/config.yaml of an image that outlives tokens, and the cluster's CA too.
# Without config-url, DHCP or DNS would have to name the server.
version: 1
config-url: https://boot.example.net/muster/site.yaml
config-ca-cert-hash: sha256:9c1185a5c5e9fc54612808977ee8f548b2258d31f00f1e2d3c4b5a6978879600
config-key-file: /etc/muster/key
