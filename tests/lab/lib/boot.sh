# A machine's way from power-on to systemd: supervise, enter, init.
# shellcheck disable=SC2154  # settings come from common.sh

# Stays on the host for as long as the machine has power.
boot_supervise() {
  local name=$1 status
  cd /
  umask 022
  close_inherited_files
  exec 9>"$state/machines/$name/power"
  flock --wait 2 9 || die "$name has power already"
  while true; do
    boot_clear "$name"
    status=0
    unshare --mount --uts --ipc --net --pid --kill-child "$self" _enter "$name" 9>&- || status=$?
    # reboot(2) in a pid namespace ends its init with SIGHUP; a poweroff, with SIGINT.
    ((status == 128 + 1)) || break
  done
  boot_clear "$name"
}

# A pipe or lock of the caller's must not stay open for the machine's lifetime.
close_inherited_files() {
  local path fd
  for path in /proc/self/fd/*; do
    fd=${path##*/}
    # Bash reads this script through 255.
    if ((fd > 2 && fd != 255)); then exec {fd}>&-; fi
  done
}

# What a real machine loses with its power.
boot_clear() {
  rm -f "$state/machines/$1/init.pid"
  cgroup_destroy "machine.$1"
  switch_unplug "$(machine_octet "$1")"
}

# Pid 1 from here on. It alone enters the machine's cgroup: systemd can only
# delegate v2 controllers once it has emptied that, and cannot move what it cannot see.
boot_enter() {
  local host_pid
  read -r host_pid _ </proc/self/stat # /proc is still the host's
  echo "$host_pid" >"$state/machines/$1/init.pid"
  cgroup_enter "machine.$1"
  # Under this policy, a process that wakes does not interrupt another.
  exec chrt --batch 0 unshare --cgroup "$self" _init "$1"
}

boot_init() {
  local folder=$state/machines/$1
  local root=$folder/root
  echo "$1" >/proc/sys/kernel/hostname
  switch_plug "$(machine_octet "$1")"

  # Relative paths, since overlay options cannot carry every character.
  cd "$folder" || exit
  mount -t overlay -o lowerdir=runtime:../../kubernetes:../../debian,upperdir=upper,workdir=work overlay "$root"
  # containerd's snapshots are overlays, which cannot be written on top of another.
  mount --bind "$folder/var" "$root/var"
  mount -t tmpfs -o mode=755,nosuid,nodev tmpfs "$root/run"
  mount -t sysfs -o ro sysfs "$root/sys"
  cgroup_mount_at "$root/sys/fs/cgroup"
  boot_mount_proc "$root"
  boot_mount_dev "$root" "$folder"

  cd "$root" || exit
  pivot_root . mnt
  /usr/bin/umount --lazy /mnt
  /usr/bin/mount --make-rshared /
  exec /usr/bin/env -i container=drover-lab /lib/systemd/systemd
}

# The kernel is the host's, so only per-namespace settings (net.*) stay writable.
boot_mount_proc() {
  local proc=$1/proc stand_ins=$1/run/lab setting value
  mount -t proc proc "$proc"
  mount --bind "$proc/sys/net" "$proc/sys/net"
  mount --rbind "$proc/sys" "$proc/sys"
  mount -o remount,bind,ro "$proc/sys"
  [[ ! -e $proc/sysrq-trigger ]] || mount --bind -o ro "$proc/sysrq-trigger" "$proc/sysrq-trigger"

  # The kubelet will not start unless it finds these values or can set them.
  mkdir "$stand_ins"
  while read -r setting value; do
    echo "$value" >"$stand_ins/${setting##*/}"
    mount --bind "$stand_ins/${setting##*/}" "$proc/sys/$setting"
  done <<END
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
kernel/random/boot_id $(random_uuid)
END
}

# Only harmless devices and the machine's own disks. The console and the kernel
# log are the null device under other names.
boot_mount_dev() {
  local dev=$1/dev device
  mount -t tmpfs -o mode=755,nosuid tmpfs "$dev"
  for device in /dev/{null,zero,full,random,urandom,tty} $(disks_below "$2"); do
    cp -a "$device" "$dev/"
  done
  cp -a /dev/null "$dev/console"
  cp -a /dev/null "$dev/kmsg"
  mkdir "$dev/pts"
  mount -t devpts -o newinstance,gid=5,mode=620,ptmxmode=666 devpts "$dev/pts"
  ln -s pts/ptmx "$dev/ptmx"
}
