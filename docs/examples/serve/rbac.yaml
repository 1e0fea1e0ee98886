# All that the config service needs: to create Secrets in kube-system, of which it can read none, and to keep
# the slots of rollouts in one ConfigMap.
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-rollout, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-serve, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-serve, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-rollout], verbs: [get, patch]}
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
