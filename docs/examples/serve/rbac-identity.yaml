# For `admit: identity`, in place of rbac.yaml. The service may get a certificate for any node, and has no
# rights on Secrets.
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-rollout, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-serve, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-serve-identity}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [create, get, watch]}
  # For this, the controller manager approves its requests.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/nodeclient], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-serve-identity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-serve-identity}
subjects:
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-serve-rollouts, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [muster-rollout], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-serve-rollouts, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-serve-rollouts}
subjects:
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
---
# A joining node learns from this whether kube-proxy needs a local balancer. kubeadm lets only tokens read it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-joining-nodes, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kube-proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-joining-nodes, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-joining-nodes}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
