# Machines, seen from the outside. Each has a folder in $state/machines:
#
#   octet     the last part of its address
#   runtime   the layer with containerd 2; empty, it leaves Debian's 1.6
#   upper/    its changes to the shared root
#   var/      its /var
#   init.pid  the host's pid of its systemd
#   boot.log  what its supervisor printed
# shellcheck disable=SC2154  # settings come from common.sh

machine_names() {
  local file
  for file in "$state"/machines/*/octet; do
    basename "${file%/octet}"
  done
}

machine_require() {
  check_name "$1"
  [[ -e $state/machines/$1/octet ]] || die "the lab '$lab' has no machine '$1'"
}

machine_octet() { cat "$state/machines/$1/octet"; }

# Sets init_pid. The name rules out a boot that is still on the host's root, the
# cgroup a recycled pid. Builtins only, as every `lab exec` comes through here.
machine_is_on() {
  local program cgroups
  {
    read -r init_pid <"$state/machines/$1/init.pid" &&
      read -r program <"/proc/$init_pid/comm" &&
      mapfile -t cgroups <"/proc/$init_pid/cgroup"
  } 2>/dev/null || return 1
  [[ $program == systemd && "${cgroups[*]} " == */$lab_cgroup/machine.$1[/\ ]* ]]
}

become_in_machine() {
  machine_require "$1"
  machine_is_on "$1" || die "$1 is not running"
  exec nsenter --target "$init_pid" --mount --uts --ipc --net --pid --cgroup -- \
    /usr/bin/env -i HOME=/root LANG=C.UTF-8 TERM="${TERM:-dumb}" \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "${@:2}"
}

in_machine() { (become_in_machine "$@"); }

machine_create() (
  local name=$1 octet=$2 folder=$state/machines/$1
  local etc=$folder/upper/etc
  umask 022
  mkdir "$folder" "$folder"/{upper,work,root}
  cp -a "$state/debian/var" "$folder/var"
  cp -r --no-preserve=mode "$here/rootfs/." "$folder/upper"
  mkdir -p "$etc/kubernetes/manifests" "$etc/systemd/system/multi-user.target.wants"
  ln -s /usr/lib/systemd/system/kubelet.service "$etc/systemd/system/multi-user.target.wants/"
  sed -i "s/@OCTET@/$octet/; s/@NAME@/$name/" "$etc"/{hosts,hostname} "$etc"/cni/net.d/*
  random_uuid | tr -d - >"$etc/machine-id"
  if [[ ${DROVER_LAB_CONTAINERD:-2} == 1.6 ]]; then mkdir "$folder/runtime"; else ln -s ../../containerd "$folder/runtime"; fi
  if [[ -n ${DROVER_LAB_USER_DATA:-} ]]; then
    install -D -m 600 "$DROVER_LAB_USER_DATA" "$folder/var/lib/cloud/seed/nocloud/user-data"
    echo "instance-id: $name" >"$folder/var/lib/cloud/seed/nocloud/meta-data"
    # This hides the shared root's file.
    mkdir -p "$etc/cloud"
    mknod "$etc/cloud/cloud-init.disabled" c 0 0
    touch "$etc/lab-lacks-images"
  fi
  echo "$octet" >"$folder/octet"
)

machine_add() {
  local name=$1 octet=$2 other
  check_name "$name"
  if ! [[ $octet =~ ^[1-9][0-9]{0,2}$ ]] || ((octet < 2 || octet > 254)); then
    die "the octet must be from 2 to 254, not '$octet'"
  fi
  [[ ! -e $state/machines/$name ]] || die "$name exists already"
  for other in $(machine_names); do
    [[ $(machine_octet "$other") != "$octet" ]] || die "$other has $subnet.$octet already"
  done
  machine_create "$name" "$octet"
  machine_boot "$name"
  machine_load_image "$name" sandbox
  machine_load_image "$name" pause
  # Here, since Drover may be the one that joins it. A blank lab's machines get theirs with `stock`.
  [[ -e $state/releases ]] || machine_import "$name" "$state/kube-proxy.tar"
  in_machine "$name" rm -f /etc/lab-lacks-images
}

# machine_once NAME COMMAND...: a caller that was killed may have left the last one running.
machine_once() {
  check_name "$1"
  flock --close "$state/$1.lock" "$self" "${@:2}"
}

machine_launch() { [[ -e $state/machines/$1/launched ]] || machine_once "$1" _launch "$1" "$2"; }

machine_launch_alone() {
  [[ ! -e $state/machines/$1/launched ]] || return 0
  machine_scrap_alone "$1"
  machine_add "$1" "$2"
  touch "$state/machines/$1/launched"
}

machine_scrap() { machine_once "$1" _scrap "$1"; }

machine_scrap_alone() {
  if [[ -e $state/machines/$1/octet ]]; then machine_remove "$1"; else rm -rf --one-file-system "$state/machines/$1"; fi
}

machine_load_image() { machine_import "$1" "$state/images/$2.tar"; }

# machine_import NAME FILE: pinned, since an image that the kubelet collected could not be pulled again.
machine_import() {
  local image
  in_machine "$1" ctr --namespace k8s.io images import - <"$2" >/dev/null
  image=$(tar -xOf "$2" manifest.json | cut -d '"' -f 4)
  in_machine "$1" ctr --namespace k8s.io images label "$image" io.cri-containerd.pinned=pinned >/dev/null
}

machine_has_booted() {
  in_machine "$1" systemctl is-active --quiet containerd.service </dev/null 2>/dev/null
}

machine_boot() {
  local name=$1
  machine_require "$name"
  # In mid-reboot it is neither, and must not get a second supervisor.
  retry 60 machine_is_on_or_off "$name" || machine_failed "$name" "is stuck in a reboot"
  machine_is_on "$name" ||
    setsid --fork env --default-signal "$self" _supervise "$name" \
      </dev/null >>"$state/machines/$name/boot.log" 2>&1
  retry 60 machine_has_booted "$name" || machine_failed "$name" "did not boot"
}

# machine_failed NAME PROBLEM: shows why, and exits.
machine_failed() {
  {
    tail -v -n 25 "$state/machines/$1"/*.log
    if machine_is_on "$1"; then
      echo "==> journal of $1 <=="
      in_machine "$1" journalctl --boot --no-pager --lines 30
      in_machine "$1" sh -c 'tail -v -n 8 /var/log/pods/kube-system_*/*/*.log 2>/dev/null'
    fi
  } >&2 </dev/null || true
  die "$1 $2"
}

# The supervisor holds this lock while it lives, reboots included.
machine_is_off() { flock --nonblock "$state/machines/$1/power" true; }

machine_is_on_or_off() { machine_is_on "$1" || machine_is_off "$1"; }

# Repeated, since a machine that is just rebooting has nothing to kill yet.
machine_kill() {
  if machine_is_on "$1"; then kill -KILL "$init_pid" 2>/dev/null || true; fi
  machine_is_off "$1"
}

machine_cut() {
  machine_require "$1"
  retry 120 machine_kill "$1" || die "$1 will not stop"
}

machine_remove() {
  machine_cut "$1"
  disks_detach "$state/machines/$1"
  rm -rf --one-file-system "$state/machines/$1"
}

# Written from the inside, so that links and mounts resolve as the machine sees them.
machine_copy() {
  local name=$1 source=$2 destination=$3 mode
  [[ -f $source ]] || die "$source is not a file"
  mode=$(stat -L -c %a "$source")
  # shellcheck disable=SC2016  # expanded in the machine
  in_machine "$name" sh -ec '
    mkdir -p "$(dirname "$1")"
    partial=$(mktemp "$1.XXXXXX")
    trap "rm -f \"\$partial\"" EXIT
    cat >"$partial"
    chmod "$2" "$partial"
    mv -T "$partial" "$1"
  ' copy "$destination" "$mode" <"$source"
}
