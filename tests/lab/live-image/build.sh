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

# Only enough to see a kernel start. Debian 12 has no iPXE for arm64.
build_arm64_image() {
  local all=$1/unpacked image=$1/default.arm64
  bootstrap trixie "$debian_root$debian_keyring" "$all" --variant=extract --architectures=arm64 --skip=check/qemu \
    --include=ipxe,linux-image-cloud-arm64
  mkdir "$image"
  cp -L "$all/usr/lib/ipxe/ipxe-arm64.efi" "$1"
  cp "$all"/boot/vmlinuz-* "$image/kernel"
  rm -rf --one-file-system "$all"
  echo console=ttyAMA0 >"$image/cmdline"
  (cd "$image" && echo cmdline | "$debian_root/bin/busybox" cpio -o -H newc 2>/dev/null) >"$image/initrd"
  truncate --size 64K "$image/initrd"
  touch "$image/diskless"
}

vm_arm64_image() {
  local entry
  build_all
  entry=$cache/arm64-$(digest "$here/live-image/build.sh")
  cached "$entry" build_arm64_image
  echo "$entry"
}
