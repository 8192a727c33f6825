# A small kubeadm cluster. `make demo` applies this to the lab.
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
    mounts:
      - path: /mnt/scratch
        tmpfs: {size: 256Mi}

rollout:
  soak: 3s
