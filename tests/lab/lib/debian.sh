# The machines' operating system. Debian 12, because later systemd releases
# drop cgroup v1, and machines have to use whichever version the host does.

debian_keyring=/usr/share/keyrings/debian-archive-keyring.gpg

debian_packages=(
  systemd systemd-sysv dbus procps debian-archive-keyring cloud-init
  containerd runc containernetworking-plugins iptables iproute2
  busybox-static ca-certificates curl e2fsprogs xfsprogs openssh-server python3
  cryptsetup-bin fdisk lvm2 rpm keepalived catatonit docker-registry bird2 frr
  nftables sudo dnf createrepo-c tinyproxy-bin
)

# Units that would change the shared kernel, want hardware, or wake up mid-test.
debian_masked_units=(
  systemd-sysctl.service systemd-modules-load.service modprobe@.service
  systemd-binfmt.service proc-sys-fs-binfmt_misc.automount
  systemd-pstore.service systemd-random-seed.service systemd-journald-audit.socket
  sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
  console-getty.service getty@.service getty-static.service
  e2scrub_reap.service timers.target
  blk-availability.service dm-event.socket lvm2-lvmpolld.socket lvm2-monitor.service
)

# bootstrap SUITE KEYRING TARGET OPTION...
# The source is spelled out, so the host's own apt sources play no part. The
# namespaces take mmdebstrap's mounts and children with them if it is killed.
bootstrap() {
  local mirror=${DEBIAN_MIRROR:-http://deb.debian.org/debian} output
  need mmdebstrap unshare
  [[ -r $2 ]] || die "$2 is missing: run tests/install-tools lab"
  output=$(unshare --mount-proc --pid --kill-child \
    mmdebstrap --mode=root "${@:4}" "$1" "$3" "deb [signed-by=$2] $mirror $1 main" 2>&1 </dev/null) || {
    tail -n 30 <<<"$output" >&2
    die "could not fetch Debian $1 from $mirror"
  }
}

build_debian() {
  local root=$1 unit
  bootstrap bookworm "$debian_keyring" "$root" --variant=minbase --include="${debian_packages[*]}"
  for unit in "${debian_masked_units[@]}"; do
    ln -sfn /dev/null "$root/etc/systemd/system/$unit"
  done
  # `lab ssh` starts the server, with keys of the machine's own.
  rm -f "$root"/etc/systemd/system/*.wants/ssh.* "$root"/etc/ssh/ssh_host_*
  # Only the control plane runs it.
  rm -f "$root"/etc/systemd/system/*.wants/docker-registry.service
  # Drover runs a BIRD of its own, and a test the router.
  rm -f "$root"/etc/systemd/system/*.wants/{bird,frr}.service
  # Off until a test removes this file, and even then it asks no cloud's metadata address.
  touch "$root/etc/cloud/cloud-init.disabled"
  printf '%s\n' 'datasource_list: [ NoCloud, None ]' 'network: {config: disabled}' 'locale: false' \
    >"$root/etc/cloud/cloud.cfg.d/99_lab.cfg"
  # Identity and resolvers must not be inherited from the build.
  rm -f "$root"/etc/{machine-id,resolv.conf} "$root/var/lib/dbus/machine-id"
  touch "$root/etc/resolv.conf"
}

# A layer that covers Debian 12's containerd 1.6. No stable Debian has version 2 yet.
build_containerd() {
  local all=$1/unpacked
  # sid's index counts as stale after a week, so a snapshot of the mirror would be refused. Its signature is still checked.
  bootstrap sid "$debian_root$debian_keyring" "$all" --variant=extract --include=containerd \
    --aptopt='Acquire::Check-Valid-Until "false"'
  install -D --target-directory "$1/usr/bin" "$all"/usr/bin/{containerd,containerd-shim-runc-v2,ctr}
  rm -rf --one-file-system "$all"
}
