# The QEMU machine: its power, its disks and the way in.
# shellcheck disable=SC2154  # settings come from common.sh and qemu.sh

# On the namespace's own loopback, which neither the host nor the machine can reach.
monitor_port=4444

# Without address randomisation, QEMU can reuse the code that it has translated.
vm_kernel_options=("${kernel_options[@]}" norandmaps init_on_alloc=0 cryptomgr.notests audit=0 no_timer_check net.ifnames=0)

ssh_command=(
  ssh -F /dev/null -i "$state/image/key" -S "$state/ssh" -l root
  -o IdentitiesOnly=yes -o "UserKnownHostsFile=$state/image/known_hosts" -o BatchMode=yes
  -o ConnectTimeout=20 -o LogLevel=error -o KexAlgorithms=curve25519-sha256 "$subnet.10"
)

vm_up() {
  need ip nsenter
  vm_down
  build_vm
  # Now, since the machine's network has no way to a mirror.
  vm_live_image >/dev/null
  vm_arm64_image >/dev/null
  mkdir -p "$state"
  ln -s "$vm_image" "$state/image"
  ln -s "$kernel" "$state/kernel"
  # For a test that needs an API server.
  ln -s "$kubernetes_root" "$state/kubernetes"
  tar -xOf "$image_folder/etcd.tar" --wildcards '*layer.tar' | tar -xO ./bin/etcd | install /dev/stdin "$state/etcd"
  switch_create
  ip -netns "$switch" tuntap add tap0 mode tap
  ip -netns "$switch" link set tap0 master bridge0 up
  vm_renew
}

vm_down() {
  switch_destroy
  rm -rf --one-file-system "$state"
}

vm_run() {
  trap vm_down EXIT
  vm_up
  # In the background, because bash holds traps back while a foreground command runs.
  on_switch "$@" &
  wait $!
}

vm_renew() {
  vm_cut
  rm -rf "$state/disks"
  mkdir "$state/disks"
  cp --reflink=auto "$state/image/root.raw" "$state/disks/ROOT.raw"
  echo virtio-blk-pci >"$state/disks/ROOT.device"
  echo ROOT >"$state/plugged"
  vm_boot
}

# The command line is checked too, since a killed QEMU leaves its pid file behind.
vm_is_on() { [[ -s $state/pid ]] && grep -qsF "$state/pid" "/proc/$(<"$state/pid")/cmdline"; } 2>/dev/null
vm_is_off() { ! vm_is_on; }

# start_qemu NIC-OPTIONS OPTION...
start_qemu() {
  vm_is_off || die "the machine is on already"
  # A killed QEMU may hold its files for a moment longer.
  retry 10 on_switch "${qemu[@]}" -m 2G -daemonize -pidfile "$state/pid" \
    -serial "file:$state/console" -qmp "tcp:127.0.0.1:$monitor_port,server=on,wait=off" \
    -netdev tap,id=net,ifname=tap0,script=no,downscript=no \
    -device "virtio-net-pci,netdev=net,mac=$(mac_address 10),$1" \
    -device virtio-rng-pci -device virtio-scsi-pci "${@:2}" </dev/null || die "QEMU did not start"
}

start_with_disks() {
  local serial disks=()
  while read -r serial; do
    disks+=(-drive "$(drive_options "$serial")" -device "$(device_options "$serial")")
  done <"$state/plugged"
  start_qemu romfile= "${disks[@]}" "$@"
  retry 240 vm_connect || vm_failed "did not boot"
}

# shellcheck disable=SC2120  # the arguments come from the command line
vm_boot() {
  start_with_disks -kernel "$state/kernel/vmlinuz" -initrd "$state/image/initramfs.cpio" \
    -append "${vm_kernel_options[*]} $*"
}

vm_grub() {
  local release
  release=$(ls "$state/kernel/lib/modules")
  (vm_copy "$state/kernel/vmlinuz" "/boot/vmlinuz-$release")
  (vm_copy "$state/image/initramfs.cpio" "/boot/initrd.img-$release")
  # Like an installed machine, it stays down after a panic.
  printf '%s\n' GRUB_TIMEOUT=0 GRUB_TERMINAL=console "GRUB_CMDLINE_LINUX='${vm_kernel_options[*]/panic=-1/}'" |
    (become_in_vm install -m 644 /dev/stdin /etc/default/grub)
  # --force, because the disk has no partition for GRUB.
  (become_in_vm sh -ec 'grub-install --force --target i386-pc /dev/disk/by-id/virtio-ROOT; update-grub' </dev/null)
  vm_halt
  start_with_disks
}

# QEMU's BIOS ROM is iPXE itself. UEFI gets no ROM, so that its own PXE has to fetch iPXE.
vm_netboot() {
  case $1 in
  bios) start_qemu bootindex=0 ;;
  uefi) start_qemu bootindex=0,romfile= -bios /usr/share/ovmf/OVMF.fd ;;
  arm64)
    local qemu=(qemu-system-aarch64 -nodefaults -display none -machine virt -cpu cortex-a57)
    start_qemu bootindex=0,romfile= -bios /usr/share/qemu-efi-aarch64/QEMU_EFI.fd
    ;;
  *) die "the firmware is bios, uefi or arm64, not '$1'" ;;
  esac
}

# One connection serves every command, since a handshake is slow when emulated.
vm_connect() {
  vm_is_on || vm_failed "went off while booting"
  rm -f "$state/ssh"
  on_switch "${ssh_command[@]}" -M -N -f </dev/null &>/dev/null
}

vm_failed() {
  tail -n 30 "$state/console" >&2
  die "the machine $1"
}

vm_halt() {
  (become_in_vm systemctl poweroff </dev/null 2>/dev/null) || true # may be cut short
  retry 80 vm_is_off || vm_failed "did not shut down"
  vm_cut
}

vm_reboot() {
  vm_halt
  vm_boot "$@"
}

vm_cut() {
  if vm_is_on; then kill -KILL "$(<"$state/pid")"; fi
  "${ssh_command[@]}" -O exit 2>/dev/null || true
  retry 30 vm_is_off || die "QEMU will not end"
}

become_in_vm() {
  vm_is_on || die "the machine is off"
  become_on_switch "${ssh_command[@]}" -- "${*@Q}"
}

vm_copy() {
  local mode
  mode=$(stat -L -c %a "$1")
  # shellcheck disable=SC2016  # expanded in the machine
  become_in_vm sh -ec 'install -D -m "$1" /dev/stdin "$2.new" && mv "$2.new" "$2" && sync' \
    - "$mode" "$2" <"$1"
}

# Flushes are ignored: whatever has left the guest outlives a killed QEMU anyway.
drive_options() { echo "if=none,id=drive-$1,format=raw,cache=unsafe,discard=unmap,file=$state/disks/$1.raw"; }
device_options() { echo "$(<"$state/disks/$1.device"),id=disk-$1,drive=drive-$1,serial=$1"; }

check_disk() { [[ -e $state/disks/$1.raw ]] || die "there is no disk '$1'"; }
is_plugged() { grep -qxF "$1" "$state/plugged"; }

vm_disk() {
  [[ $1 =~ ^[A-Za-z0-9-]{1,20}$ ]] || die "'$1' is not a valid serial: use up to 20 letters, digits and hyphens"
  ! is_plugged "$1" || die "the disk '$1' is plugged in"
  rm -f "$state/disks/$1.raw"
  truncate --size "$2" "$state/disks/$1.raw"
  echo "${3:-virtio-blk-pci}" >"$state/disks/$1.device"
}

vm_plug() {
  check_disk "$1"
  ! is_plugged "$1" || die "the disk '$1' is plugged in"
  if vm_is_on; then
    monitor "drive_add 0 $(drive_options "$1")"
    monitor "device_add $(device_options "$1")"
  fi
  echo "$1" >>"$state/plugged"
}

vm_unplug() {
  is_plugged "$1" || die "the disk '$1' is not plugged in"
  if vm_is_on; then
    monitor "device_del disk-$1"
    retry 60 is_released "$1" || die "the machine does not let go of '$1'"
    # Only an NVMe controller leaves its drive behind; for the others this fails.
    on_switch "$self" _monitor "drive_del drive-$1" >/dev/null
  fi
  sed -i "/^$1\$/d" "$state/plugged"
}

is_released() { [[ $(on_switch "$self" _monitor 'info qtree') != *"id \"disk-$1\""* ]]; }

vm_grow() {
  check_disk "$1"
  if vm_is_on && is_plugged "$1"; then
    monitor "block_resize drive-$1 $2"
  else
    truncate --size ">$2" "$state/disks/$1.raw"
  fi
}

monitor() {
  local answer
  answer=$(on_switch "$self" _monitor "$1")
  [[ $answer =~ ^\{\"return\":\ \"(OK\\r\\n)?\" ]] || die "QEMU refused '$1': $answer"
}

# Goes through QMP, which unlike the plain monitor marks the end of an answer.
ask_monitor() {
  exec 3<>"/dev/tcp/127.0.0.1/$monitor_port"
  echo '{"execute": "qmp_capabilities"}' >&3
  echo "{\"execute\": \"human-monitor-command\", \"arguments\": {\"command-line\": \"$1\"}, \"id\": \"asked\"}" >&3
  timeout 60 grep -m 1 '"id": "asked"' <&3
}
