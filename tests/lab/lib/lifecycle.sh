# A lab as a whole: up, down and status.
# shellcheck disable=SC2154  # settings come from common.sh

# in_lab CMD...: from the lab's cgroup, where `down` finds whatever CMD leaves running.
in_lab() {
  as_root true
  switch_exists || die "the lab '$lab' is not up"
  cgroup_enter control
  "$@"
}

lab_up() {
  local workers=$1
  [[ $workers =~ ^(0|[1-9][0-9]?)$ ]] || die "the number of workers must be from 0 to 99, not '$workers'"
  need ip nsenter unshare flock losetup pivot_root
  lab_down
  trap 'lab_abandon' EXIT
  trap 'exit 129' HUP
  trap 'exit 130' INT
  trap 'exit 143' TERM
  cgroup_enter control
  # In the background, because bash holds traps back while a foreground command runs.
  lab_assemble "$workers" &
  wait $!
  trap - EXIT
  say "'$lab' is up with $workers worker(s) after $SECONDS s"
}

lab_abandon() {
  trap '' HUP INT TERM
  disown -a
  cgroup_leave
  lab_down
  say "'$lab' did not come up and has been removed"
}

# A lab with no machines yet.
lab_prepare() {
  build_all
  warn_about_host_limits
  mkdir -p "$state"/{bin,machines}
  # The lab keeps what it started with, whatever is built later.
  ln -s "$debian_root" "$state/debian"
  ln -s "$kubernetes_root" "$state/kubernetes"
  ln -s "$containerd_root" "$state/containerd"
  ln -s "$proxy_folder/kube-proxy.tar" "$state/kube-proxy.tar"
  ln -s "$image_folder" "$state/images"
  ln -s ../kubernetes/usr/bin/kubectl "$state/bin/kubectl"
  ln -s "$helm_folder/helm" "$state/bin/helm"
  switch_create
}

lab_assemble() {
  local index
  lab_prepare
  say "starting the control plane"
  start_job start_control_plane
  for ((index = 1; index <= $1; index++)); do
    start_job machine_add "n$index" $((10 + index))
  done
  finish_jobs

  # Pods are refused until this exists. It also shows that the controllers run.
  cluster_await serviceaccount/default || machine_failed cp "made no default ServiceAccount"
  start_job cluster_await_ready cp
  for ((index = 1; index <= $1; index++)); do
    start_job cluster_join "n$index"
  done
  finish_jobs
  cluster_await_services
  touch "$state/up"
}

start_control_plane() {
  machine_add cp 10
  cluster_init
}

job_pids=()

start_job() {
  "$@" &
  job_pids+=($!)
}

# Unlike a bare `wait`, this fails if a job did.
finish_jobs() {
  local pid
  for pid in "${job_pids[@]}"; do wait "$pid"; done
  job_pids=()
}

warn_about_host_limits() {
  (($(</proc/sys/fs/inotify/max_user_instances) >= 512)) ||
    say "if machines fail with 'too many open files': sysctl fs.inotify.max_user_instances=1024"
}

# Every step looks at the system and not at records, so this works after any crash.
lab_down() {
  rm -f "$state/up"
  cgroup_destroy
  switch_destroy
  disks_detach "$state"
  rm -rf --one-file-system "$state"
}

lab_status() {
  local name power
  for name in $(machine_names); do
    if machine_is_on "$name"; then power=on; else power=off; fi
    printf '%-12s %-12s %s\n' "$name" "$subnet.$(machine_octet "$name")" "$power"
  done
  if ! [[ -e $state/up ]] || ! switch_exists || ! machine_is_on cp; then
    die "the lab '$lab' is not up"
  fi
}
