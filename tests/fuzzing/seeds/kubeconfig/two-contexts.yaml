current-context: b
contexts: [{name: a}, {name: b, context: {cluster: c, user: u}}]
clusters:
- {name: c, cluster: {server: "https://a:6443", tls-server-name: k, certificate-authority: ca.crt}}
users:
- {name: u, user: {token: hunter2, client-certificate: a.pem, client-key-data: aHVudGVyMg==}}
