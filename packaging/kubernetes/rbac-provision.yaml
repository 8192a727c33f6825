# Only for pools with `provision` or `machines`. Whoever may create a Secret in kube-system can make a token
# that joins a node under any name, so leave this out if you do not need it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-provision
  namespace: kube-system
rules:
  # The cluster's version and cgroup driver. Its address and CA are in cluster-info, which needs a role of its own below.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config, kubelet-config], verbs: [get]}
  # One bootstrap token for each machine that joins.
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-provision
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-provision}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-provision
  namespace: kube-public
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-provision
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-provision}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
---
# Only for `machines`: a machine is destroyed once its volumes are detached, and then its Node is deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover-provision
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover-provision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover-provision}
subjects:
  - {kind: ServiceAccount, name: drover-coordinator, namespace: drover-system}
