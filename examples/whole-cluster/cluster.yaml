# A cluster from blank machines, with two add-ons. Put your CNI's manifest before them, as a `file` or
# as a `url` with its `sha256`: until there is one, no node is Ready.
apiVersion: drover/v1
kind: Cluster
name: prod
kubernetes:
  version: 1.33.4
  vip: 192.0.2.100
  podCIDRs: [10.244.0.0/16]
  secretsEncryption: true
  deletionPolicy: prevent
  etcd: {snapshots: true}
  addons:
    - {name: metrics, file: manifests/metrics.yaml}
    - {name: gpu-plugin, file: manifests/gpu-plugin.yaml}
apiServices:
  - group: metrics.k8s.io
    version: v1beta1
    groupPriorityMinimum: 100
    versionPriority: 100
    service: {namespace: kube-system, name: metrics-server}
    insecureSkipTLSVerify: true
pools:
  - {name: control, roles: [control-plane, etcd], nodes: [cp-1, cp-2, cp-3]}
  - {name: workers, match: {names: ["worker-*"]}}
  - name: gpu
    match: {names: ["gpu-*"]}
    labels: {example.com/gpu: "true"}
    taints: ["nvidia.com/gpu:NoSchedule"]
