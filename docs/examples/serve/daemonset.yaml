# The config service on each control-plane node, where there is no systemd.
# It needs rbac.yaml, the Secret muster-serve and an image: docs/serve.md makes both.
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-serve, namespace: kube-system}
data:
  # This node's own API server, so that the service works before any CNI or kube-proxy does.
  kubeconfig: |
    clusters:
      - name: local
        cluster:
          server: https://127.0.0.1:6443
          tls-server-name: kubernetes.default.svc
          certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
    users:
      - name: pod
        user: {tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: muster-serve, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: muster-serve}
  template:
    metadata:
      labels: {app.kubernetes.io/name: muster-serve}
    spec:
      serviceAccountName: muster-serve
      # So that it answers at the VIP, and sees each machine's own address.
      hostNetwork: true
      priorityClassName: system-cluster-critical
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      tolerations: [{operator: Exists}]
      securityContext: {runAsNonRoot: true, runAsUser: 65532, runAsGroup: 65532, fsGroup: 65532}
      containers:
        - name: serve
          image: registry.example.net/muster-agent:0.2.0
          command: [/muster-agent, serve, --config, /etc/muster/serve.yaml, --kubeconfig, /etc/muster/kubeconfig]
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 9443, path: /healthz}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: files, mountPath: /etc/muster, readOnly: true}, {name: state, mountPath: /var/lib/muster-serve}]
      volumes:
        # The machines' history outlasts the container, and not the pod.
        - {name: state, emptyDir: {}}
        - name: files
          projected:
            defaultMode: 0440
            sources: [{secret: {name: muster-serve}}, {configMap: {name: muster-serve}}]
