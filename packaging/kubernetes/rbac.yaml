# All that the coordinator needs from Kubernetes.
apiVersion: v1
kind: Namespace
metadata:
  name: drover-system
  # Or the right to make pods here would be root on every node.
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover-coordinator
  namespace: drover-system
---
# Kubernetes fills this with a token that lasts until the Secret is deleted.
apiVersion: v1
kind: Secret
metadata:
  name: drover-coordinator
  namespace: drover-system
  annotations:
    kubernetes.io/service-account.name: drover-coordinator
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-coordinator
rules:
  # Labels, taints and cordons.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  # Proof that a restarted kubelet works.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
  # Drains, and what the plan says about them.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list]}
  # The address that the proof's pods must reach, and the ranges that must bypass a proxy.
  - {apiGroups: [""], resources: [services], resourceNames: [kubernetes], verbs: [get]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config], verbs: [get]}
  # Only for `publish` and `volumes`, and to keep a mount whose volume is bound.
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [create]}
  # Only for `workload` and `apiService` gates.
  - {apiGroups: [apps], resources: [deployments, statefulsets], verbs: [get]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-coordinator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-coordinator}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
---
# Drover's steps as Events on each Node, which Kubernetes keeps in this namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-events
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-events}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
---
# The pods of the proof and of `probePod` gates, only in Drover's own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-probe
  namespace: drover-system
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-probe
  namespace: drover-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-probe}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
