apiVersion: drover/v1
kind: Cluster
name: prod
defaults:
  labels: {site: ams, version: 1.10}
  kubelet:
    config:
      evictionHard: {memory.available: 500Mi}
      serializeImagePulls: false
pools:
  - name: gpu
    nodes:
      - gpu-1
      - name: gpu-2
        address: 192.0.2.12
        labels: {site: null, rack: 007}
        taints: [{key: nvidia.com/gpu, effect: NoSchedule, remove: true}]
        kubelet:
          args: {max-pods: 200}
          config:
            evictionHard: {nodefs.available: 15%}
        mounts: [{path: /mnt/logs, remove: true}]
      - address: 192.0.2.13
    match: {names: ["gpu-*"], cidrs: [192.0.2.0/24]}
    labels: {tier: gpu, spot: no}
    taints: ["nvidia.com/gpu=true:NoSchedule"]
    kubelet:
      args: {max-pods: 150, cluster-dns: [10.96.0.10, 10.96.0.11]}
    mounts:
      - {path: /mnt/scratch, tmpfs: {size: 2Gi}}
      - {path: /mnt/logs, bind: /srv/logs}
      - {path: /mnt/old, device: LABEL=old, fsType: xfs, options: [noatime]}
    rollout: {maxUnavailable: 2}
  - name: control
    roles: [control-plane, etcd]
    nodes: [cp-1]
rollout:
  soak: 1m
  drain: {timeout: 5m}
  windows:
    - {days: Mon-Fri, hours: "22:00-04:00", timeZone: Europe/Berlin}
  gates:
    - apiService: v1beta1.metrics.k8s.io
maintenance: {nodes: [gpu-1]}
