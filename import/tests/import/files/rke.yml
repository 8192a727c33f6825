cluster_name: harbour
x-deck: &deck
  user: pilot
  role: [worker]
nodes:
  - address: 198.51.100.10
    hostname_override: Bridge-1
    internal_address: 10.1.0.10
    user: pilot
    role: [etcd, controlplane]
    ssh_key: |
      hush-line-one
      hush-line-two
  - <<: *deck
    address: Deck-10.harbour.example
    labels: {berth: 007, tide: no, draft: 1.10, spare: }
  - <<: *deck
    address: 198.51.100.12
    hostname_override: deck-2
    labels: {berth: 007}
    taints:
      - {key: cargo, value: cold, effect: NoSchedule}
      - {key: cargo, value: dry, effect: NoSchedule}
      - {key: cargo, effect: NoExecute}
      - {key: node-role.kubernetes.io/etcd, value: true, effect: NoExecute}
services:
  kubelet:
    cluster_domain: harbour.internal
    fail_swap_on: no
    extra_args:
      max-pods: 64
      cluster-domain: quay.internal
      resolv-conf: ""
    extra_binds: ["/srv/hold:/srv/hold"]
    extra_env: ["HTTP_PROXY=http://crew:hush@proxy.example:3128"]
private_registries:
  - {url: images.harbour.example/team, user: crane, password: hush-1}
upgrade_strategy:
  max_unavailable_worker: 2
  node_drain_input: {force: true, timeout: 45, grace_period: 20, ignore_daemonsets: true}
network:
  plugin: weave
  weave_network_provider: {password: hush-2}
services:
  kubelet:
    extra_args_array:
      cluster-dns: [10.43.0.10, 10.43.0.11]
    extra_arg:
      v: 9
