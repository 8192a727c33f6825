# cluster.yaml with one mistake. The canary stays Ready, its new pods resolve no name, and it is taken back.
apiVersion: drover/v1
kind: Cluster
name: demo

defaults:
  kubelet:
    config:
      containerLogMaxSize: 20Mi

pools:
  - name: control
    roles: [control-plane, etcd]
    nodes: [cp]

  - name: workers
    nodes:
      - n1
      - n2
      - name: n3
        taints: ["dedicated=batch:NoSchedule"]
    labels:
      tier: general
    kubelet:
      args:
        max-pods: 150
        cluster-dns: 10.96.0.11 # the cluster's DNS is at 10.96.0.10
    mounts:
      - path: /mnt/scratch
        tmpfs: {size: 256Mi}

rollout:
  soak: 3s
