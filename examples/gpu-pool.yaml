# GPU machines that only GPU work may use, changed one at a time, at night.
apiVersion: drover/v1
kind: Cluster
name: prod

pools:
  - name: gpu
    match: {names: ["gpu-*"]}
    requires: {cores: 16, memory: 64Gi}
    labels: {accelerator: nvidia}
    taints: ["nvidia.com/gpu=true:NoSchedule"]
    kubelet:
      config:
        # Keeps a pod's cores on the NUMA node of its GPU.
        cpuManagerPolicy: static
        topologyManagerPolicy: best-effort
        reservedSystemCPUs: 0-1
        # Images for this work are large.
        serializeImagePulls: false
    mounts:
      - {path: /mnt/scratch, tmpfs: {size: 16Gi}}
    rollout:
      maxUnavailable: 1
      soak: 10m
      # Training jobs need time to write a checkpoint.
      drain: {timeout: 1h, deleteEmptyDirData: true}
      windows: [{hours: "22:00-05:00", timeZone: Europe/Berlin}]
      gates:
        - workload: {kind: DaemonSet, namespace: kube-system, name: gpu-plugin}
