# Only for `apiServices` in a spec that has no `kubernetes` section. Whoever may write an APIService
# can have any API's requests sent elsewhere, so leave this out if you do not need it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-apiservices
rules:
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-apiservices
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-apiservices}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
