# Settings and small helpers for every other part.
# shellcheck disable=SC2034  # the settings are read by the other parts

say() { echo "lab: $*" >&2; }
die() { say "$@" && exit 1; }

# No dots: they separate the parts of cgroup and namespace names.
check_name() {
  [[ $1 =~ ^[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?$ ]] ||
    die "'$1' is not a valid name: use up to 32 lowercase letters, digits and hyphens"
}

lab=${DROVER_LAB:-dev}
check_name "$lab"
version=${KUBERNETES_VERSION:-1.34.3}
version=${version#v}
# Canonical, because losetup reports backing files that way.
cache=$(readlink -m "${XDG_CACHE_HOME:-$HOME/.cache}/drover-lab")
state=$cache/labs/$lab
subnet=10.77.0
PATH=$PATH:/usr/sbin:/sbin

as_root() {
  ((EUID == 0)) || die "this needs root"
  "$@"
}

need() {
  local program
  for program; do
    command -v "$program" >/dev/null || die "$program is missing: run tests/install-tools lab"
  done
}

# retry SECONDS CMD...: fails if CMD has not succeeded by then.
retry() {
  local deadline=$((SECONDS + $(patience "$1")))
  until "${@:2}"; do
    ((SECONDS < deadline)) || return 1
    sleep 0.1
  done
}

# Emulated hosts need every deadline stretched.
patience() { echo $(($1 * ${DROVER_LAB_PATIENCE:-1})); }

random_uuid() { cat /proc/sys/kernel/random/uuid; }
