# For `manage-nodes`. RBAC cannot narrow `patch` to labels and taints.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-serve-nodes}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-serve-nodes}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-serve-nodes}
subjects:
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-serve-events, namespace: default}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-serve-events, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-serve-events}
subjects:
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
