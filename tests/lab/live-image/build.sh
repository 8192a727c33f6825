# A Debian that runs from memory, as a folder that `drover serve --boot-dir` can hand out.
# shellcheck disable=SC2154  # settings come from common.sh and qemu.sh

live_packages=(
  linux-image-cloud-amd64 live-boot zstd cloud-init curl
  systemd systemd-sysv dbus udev kmod procps iproute2
)

build_live_image() {
  local root=$1/root image=$1/default
  need mksquashfs
  bootstrap bookworm "$debian_keyring" "$root" --variant=minbase --include="${live_packages[*]}"
  # It asks no cloud's metadata address, and keeps the network that the initrd has set up.
  printf '%s\n' 'datasource_list: [ NoCloud, None ]' 'network: {config: disabled}' 'ssh_genkeytypes: []' \
    >"$root/etc/cloud/cloud.cfg.d/99_lab.cfg"
  chroot "$root" systemctl --quiet --root=/ mask "${vm_masked_units[@]}" networking.service
  : >"$root/etc/machine-id"
  : >"$root/etc/resolv.conf"

  mkdir "$image"
  mv "$root"/boot/vmlinuz-* "$image/kernel"
  mv "$root"/boot/initrd.img-* "$image/initrd"
  mksquashfs "$root" "$image/root.squashfs" -quiet -no-progress -comp lz4
  rm -rf --one-file-system "$root"
  echo "boot=live fetch={files}/root.squashfs ${vm_kernel_options[*]}" >"$image/cmdline"
  touch "$image/diskless"
}

vm_live_image() {
  local entry
  entry=$cache/live-$(digest "$here"/{live-image/build.sh,vm-image/build.sh,lib/vm.sh})
  cached "$entry" build_live_image
  echo "$entry"
}
