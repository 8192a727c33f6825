# Kubernetes on the machines, set up by kubeadm.
# shellcheck disable=SC2154  # settings come from common.sh

cluster_init() {
  local part
  machine_load_image cp etcd
  machine_load_image cp control-plane
  machine_load_image cp coredns
  for part in apiserver controller-manager scheduler; do
    in_machine cp ctr --namespace k8s.io images tag \
      lab.invalid/control-plane:base "lab.invalid/kube-$part:v$version" >/dev/null
  done
  sed "s/@VERSION@/$version/; s/@TIMEOUT@/$(patience 180)s/" "$here/kubeadm.yaml" |
    in_machine cp tee /root/kubeadm.yaml >/dev/null
  run_kubeadm cp init --config /root/kubeadm.yaml
  (umask 077 && in_machine cp cat /etc/kubernetes/admin.conf >"$state/admin.conf")
  sed "s/@VERSION@/$coredns_version/" "$here/coredns.yaml" | on_switch kubectl create --filename - >/dev/null
  cluster_start_registry
}

# At port 5000 of cp, with the workload image as `pause:3.10`.
cluster_start_registry() {
  in_machine cp systemctl enable --now --quiet docker-registry
  retry 60 in_machine cp ctr --namespace k8s.io images push --local --plain-http \
    "$subnet.10:5000/pause:3.10" lab.invalid/pause:3.10 &>"$state/machines/cp/registry.log" ||
    machine_failed cp "could not fill its registry"
}

cluster_await_services() {
  local workload
  for workload in daemonset/kube-proxy deployment/coredns; do
    on_switch kubectl --namespace kube-system rollout status --timeout "$(patience 120)s" "$workload" >/dev/null ||
      machine_failed cp "has no working $workload"
  done
}

run_kubeadm() {
  in_machine "$1" kubeadm "${@:2}" </dev/null >"$state/machines/$1/kubeadm.log" 2>&1 ||
    machine_failed "$1" "failed in kubeadm $2"
}

cluster_join() {
  local name=$1 join
  machine_require "$name"
  machine_is_on "$name" || die "$name is not running"
  if ! in_machine "$name" test -e /etc/kubernetes/kubelet.conf; then
    join=$(in_machine cp kubeadm token create --print-join-command)
    read -ra join <<<"$join"
    # The checks concern the host's kernel and swap, which the lab cannot change.
    run_kubeadm "$name" "${join[@]:1}" --ignore-preflight-errors all
  fi
  cluster_await_ready "$name"
}

cluster_await_ready() {
  cluster_await "node/$1" || machine_failed "$1" "did not register"
  on_switch kubectl wait --for condition=Ready --timeout "$(patience 120)s" "node/$1" >/dev/null ||
    machine_failed "$1" "did not become Ready"
}

# cluster_await OBJECT: until it exists.
cluster_await() { retry 120 on_switch kubectl get "$1" >/dev/null 2>&1; }

# The machine goes first, or its kubelet could register again.
cluster_remove() {
  [[ $1 != cp ]] || die "cp cannot be deleted; 'lab down' removes the whole lab"
  machine_remove "$1"
  # A blank lab's cluster is not the lab's.
  [[ -e $state/releases ]] || on_switch kubectl delete node "$1" --ignore-not-found >/dev/null
}
