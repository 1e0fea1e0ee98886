# For `approve-serving-certificates`. The service can approve for this one signer, and signs nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-serve-serving}
rules:
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch]}
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests/approval], verbs: [update]}
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kubelet-serving]
    verbs: [approve]
  # The API server's names and addresses, which no node may have in its certificate.
  - {apiGroups: [""], resources: [services, endpoints], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-serve-serving}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-serve-serving}
subjects:
  - {kind: ServiceAccount, name: muster-serve, namespace: kube-system}
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: muster-serve}
