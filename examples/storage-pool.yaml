# Every large blank SSD becomes an encrypted local PersistentVolume. `drover plan` names each disk first.
# Remote and removable disks are left out. Run `drover backup` afterwards, to save the disks' keys.
apiVersion: drover/v1
kind: Cluster
name: prod

pools:
  - name: storage
    match: {names: ["store-*"]}
    labels: {tier: storage}
    taints: ["dedicated=storage:NoSchedule"]
    mounts:
      - path: /mnt/fast
        disk: {rotational: false, minSize: 900G, each: true}
        format: xfs
        encrypt: true
        options: [noatime]
        publish: {storageClass: fast-local}
    rollout:
      # A database keeps its quorum while one zone is being changed.
      topologyKey: topology.kubernetes.io/zone
      maxUnavailable: 1
      healthTimeout: 10m
