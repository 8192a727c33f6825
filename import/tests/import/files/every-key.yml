cluster_name: orchard
kubernetes_version: v1.31.2-rancher1-1
nodes:
  - {address: 198.51.100.1, role: [controlplane, etcd], labels: {row: one}, port: 22}
  - address: 198.51.100.2
    hostname_override: pear
    internal_address: 10.0.0.2
    role: [worker]
    labels: {row: two, fruit: pear}
    taints: [{key: ripe, value: soon, effect: NoSchedule}, {key: wasp, value: many, effect: NoSchedule}]
private_registries:
  - {url: one.orchard.example, user: picker, password: hush}
  - {url: two.orchard.example, user: picker, password: hush, is_default: true}
authentication: {sans: [api.orchard.example]}
upgrade_strategy:
  max_unavailable_worker: 2
  node_drain_input: {timeout: 90, force: true, delete_local_data: true, grace_period: 5}
services:
  kubelet:
    cluster_domain: orchard.example
    fail_swap_on: false
    extra_args: {max-pods: 90, node-labels: soil=loam, register-with-taints: "frost=late:NoSchedule"}
    extra_args_array: {max-pods: [91], feature-gates: [NodeSwap=true]}
  kube-api:
    service_node_port_range: 30000-3100
    always_pull_images: true
    extra_args: {v: 2}
    extra_binds: ["/etc/orchard:/etc/orchard"]
    audit_log: {enabled: true, configuration: {max_age: 3, path: /var/log/audit/api.log}}
    event_rate_limit:
      enabled: true
      configuration: {limits: [{type: Server, qps: 50, burst: 100}], misplaced: 1}
  kube-controller: {cluster_cidr: 10.42.0.0/16}
  etcd:
    backup_config:
      interval_hours: 6
      retention: 4
      s3backupconfig: {bucket_name: cellar, folder: apples, region: north}
