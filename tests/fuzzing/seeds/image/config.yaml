discovery-file: /discovery.conf
token-file: token
roles: {cp: {type: control-plane}}
