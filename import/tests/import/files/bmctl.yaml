apiVersion: baremetal.cluster.gke.io/v1
kind: NodePool
metadata: {name: looms, namespace: cluster-weave}
spec:
  clusterName: weave
  nodes:
  - {address: 198.51.100.22, k8sIP: 10.2.0.22}
  - address: 198.51.100.23
  labels: {thread: wool}
  taints: [{key: lint, effect: PreferNoSchedule}]
  kubeletConfig: {registryPullQPS: 0, serializeImagePulls: false}
  upgradeStrategy: {parallelUpgrade: {concurrentNodes: 2}}
---
gcrKeyPath: <path to the key>
registryMirrors:
- endpoint: https://dyer:hush@mirror.weave.example
  caCertPath: ca.pem
  hosts: [docker.io, quay.io]
---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {token: hush}
---
apiVersion: baremetal.cluster.gke.io/v1
kind: Cluster
metadata: {name: weave, namespace: cluster-weave}
spec:
  gkeConnect: {projectID: "${PROJECT}"}
  authentication: {oidc: {clientSecret: hush}}
  controlPlane:
    nodePoolSpec:
      nodes: [{address: 198.51.100.20}]
  loadBalancer:
    nodePoolSpec:
      nodes: [{address: 198.51.100.21}]
  proxy: {url: "http://dyer:hush@proxy.weave.example:3128", noProxy: [.weave.example, "a.example, b.example"]}
  nodeConfig: {podDensity: {maxPodsPerNode: 200}}
  storage:
    lvpNodeMounts: {path: /mnt/bolts, storageClassName: bolts}
    lvpShare: {path: /mnt/scraps, storageClassName: scraps}
  maintenanceBlocks: {cidrBlocks: [198.51.100.23-198.51.100.27]}
