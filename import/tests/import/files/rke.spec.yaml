apiVersion: drover/v1
kind: Cluster
name: harbour
kubernetes:
  dnsDomain: harbour.internal
defaults:
  kubelet:
    args:
      cluster-dns:
      - "10.43.0.10"
      - "10.43.0.11"
      cluster-domain: quay.internal
      fail-swap-on: "false"
      max-pods: "64"
      resolv-conf: ""
  host:
    registries:
    - host: images.harbour.example
      credentials: images-harbour-example-login
pools:
- name: control
  roles: [control-plane, etcd]
  nodes:
  - name: bridge-1
    address: "198.51.100.10"
- name: workers
  labels:
    berth: "007"
  nodes:
  - name: deck-2
    address: "198.51.100.12"
    taints:
    - cargo:NoExecute
    - cargo=cold:NoSchedule
  - name: deck-10.harbour.example
    address: Deck-10.harbour.example
    labels:
      draft: "1.10"
      spare: ""
      tide: "no"
rollout:
  drain:
    evictUnmanaged: true
    timeout: 45s
  maxUnavailable: 2
