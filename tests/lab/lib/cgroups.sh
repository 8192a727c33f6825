# Every process of a lab lives below a cgroup named after it, so that `down`
# finds them all without trusting any record:
#
#   drover-lab.LAB/control        lab commands and the machines' supervisors
#   drover-lab.LAB/machine.NAME   one machine, which sees it as its root cgroup
# shellcheck disable=SC2154  # settings come from common.sh

cgroup_fs=/sys/fs/cgroup
lab_cgroup=drover-lab.$lab

host_has_cgroup_v2() { [[ -e $cgroup_fs/cgroup.controllers ]]; }

# Where the lab's cgroup goes, one line per hierarchy. On v1 that is below the
# caller, whose limits then apply. On v2 a cgroup with processes cannot hand
# controllers down, which rules out the caller's; the root is exempt.
cgroup_parents() {
  local controllers path mount
  if host_has_cgroup_v2; then
    echo "$cgroup_fs"
    return
  fi
  while IFS=: read -r _ controllers path; do
    controllers=${controllers:-unified}
    mount=$cgroup_fs/${controllers#name=}
    path=${path%%/drover-lab.*}
    [[ ! -d $mount ]] || echo "$mount${path%/}"
  done </proc/self/cgroup
}

# cgroup_make PARENT NAME: a child that can use all of the parent's controllers.
cgroup_make() {
  local parent=$1 child=$1/$2 controller file
  if host_has_cgroup_v2; then
    for controller in $(<"$parent/cgroup.controllers"); do
      [[ $controller =~ ^(cpu|cpuset|memory|pids|io|hugetlb)$ ]] || continue
      echo "+$controller" >"$parent/cgroup.subtree_control" ||
        die "cannot delegate the $controller controller from $parent; is this a container?"
    done
  fi
  mkdir -p "$child"
  # A v1 cpuset starts with no CPUs and accepts no process until it has some.
  if ! host_has_cgroup_v2 && [[ -e $child/cpuset.cpus ]]; then
    for file in cpuset.cpus cpuset.mems; do
      echo "$(<"$parent/$file")" >"$child/$file"
    done
    echo 1 >"$child/cgroup.clone_children"
  fi
}

# cgroup_enter LEAF: moves this process there. The pid 0 means the writer.
cgroup_enter() {
  local parent parents
  mapfile -t parents < <(cgroup_parents)
  for parent in "${parents[@]}"; do
    cgroup_make "$parent" "$lab_cgroup"
    cgroup_make "$parent/$lab_cgroup" "$1"
    echo 0 >"$parent/$lab_cgroup/$1/cgroup.procs"
  done
}

cgroup_leave() {
  local parent parents
  mapfile -t parents < <(cgroup_parents)
  for parent in "${parents[@]}"; do
    echo 0 >"$parent/cgroup.procs"
  done
}

# cgroup_find [LEAF]: searched for, since on v1 the place depends on who called.
cgroup_find() {
  find "$cgroup_fs" -type d -name 'drover-lab.*' -prune -name "$lab_cgroup" \
    -printf "%p${1:+/$1}\n" 2>/dev/null || true
}

# One round of killing and removing; succeeds once nothing is left.
cgroup_sweep() {
  local top tops pids clean=true
  mapfile -t tops < <(cgroup_find "$@")
  for top in "${tops[@]}"; do
    [[ -d $top ]] || continue
    mapfile -t pids < <(find "$top" -name cgroup.procs -exec grep -hvx 0 {} + 2>/dev/null)
    ((${#pids[@]} == 0)) || kill -KILL "${pids[@]}" 2>/dev/null || true
    find "$top" -depth -type d -delete 2>/dev/null || clean=false
  done
  $clean
}

# cgroup_destroy [LEAF]
cgroup_destroy() {
  retry 120 cgroup_sweep "$@" || die "processes in $lab_cgroup${1:+/$1} will not end"
}

# cgroup_mount_at FOLDER: the host's hierarchies, as this cgroup namespace sees them.
cgroup_mount_at() {
  local controllers name alias
  if host_has_cgroup_v2; then
    mount -t cgroup2 cgroup2 "$1"
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs "$1"
  while IFS=: read -r _ controllers _; do
    name=${controllers#name=}
    name=${name:-unified}
    [[ -d $cgroup_fs/$name ]] || continue
    mkdir "$1/$name"
    case $controllers in
    '') mount -t cgroup2 cgroup2 "$1/$name" ;;
    name=*) mount -t cgroup -o "none,$controllers" cgroup "$1/$name" ;;
    *) mount -t cgroup -o "$controllers" cgroup "$1/$name" ;;
    esac
    for alias in ${name//,/ }; do
      [[ -e $1/$alias ]] || ln -s "$name" "$1/$alias"
    done
  done </proc/self/cgroup
}
