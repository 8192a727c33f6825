# cluster.yaml with one mistake. It passes every check, kills the canary's kubelet, and is taken back.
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
        address: 192.0.2.1 # no node has this address
    mounts:
      - path: /mnt/scratch
        tmpfs: {size: 256Mi}

rollout:
  soak: 3s
