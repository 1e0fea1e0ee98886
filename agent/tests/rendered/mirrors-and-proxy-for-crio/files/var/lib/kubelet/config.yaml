containerRuntimeEndpoint: unix:///run/crio/crio.sock
