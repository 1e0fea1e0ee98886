# All that the config service needs: to create Secrets in kube-system. It can read none.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-serve, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-serve, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-serve, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-serve}
subjects:
  # For the DaemonSet.
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  # For a client certificate, as from `kubeadm kubeconfig user --client-name muster-serve`.
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
