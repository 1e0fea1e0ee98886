# Stops the nodes that the ConfigMap names from writing, and so from renewing their certificates. It takes
# Kubernetes 1.30. To add a name, once its node has left:
#   kubectl -n kube-system patch configmap muster-retired -p '{"data":{"w1":""}}'
apiVersion: v1
kind: ConfigMap
metadata: {name: muster-retired, namespace: kube-system}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: muster-retired}
spec:
  # A fault of the policy must not stop every kubelet.
  failurePolicy: Ignore
  paramKind: {apiVersion: v1, kind: ConfigMap}
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: ["*"], resources: ["*/*"]}
  matchConditions:
    - {name: by-a-node, expression: "request.userInfo.username.startsWith('system:node:')"}
  validations:
    - expression: "!has(params.data) || !(request.userInfo.username.substring(size('system:node:')) in params.data)"
      reason: Forbidden
      message: this node is retired
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: muster-retired}
spec:
  policyName: muster-retired
  paramRef: {name: muster-retired, namespace: kube-system, parameterNotFoundAction: Allow}
  validationActions: [Deny]
