# What every QEMU guest is made of: Debian's kernel and a busybox initramfs.
# shellcheck disable=SC2154,SC2034  # the roots come from cache.sh; callers use the settings

qemu=(qemu-system-x86_64 -nodefaults -display none -smp 2)
kernel_options=(console=ttyS0 quiet panic=-1 mitigations=off)

build_kernel() {
  local all=$1/unpacked release
  bootstrap bookworm "$debian_keyring" "$all" --variant=extract --include=linux-image-cloud-amd64
  release=$(ls "$all/lib/modules")
  mv "$all/boot/vmlinuz-$release" "$1/vmlinuz"
  mkdir "$1/lib"
  mv "$all/lib/modules" "$1/lib/"
  "$debian_root/bin/busybox" depmod -b "$1" "$release"
  rm -rf --one-file-system "$all"
}

build_for_qemu() {
  [[ $HOSTTYPE == x86_64 ]] || die "QEMU guests need an x86_64 host"
  command -v "${qemu[0]}" >/dev/null || die "QEMU is missing: run tests/install-tools vm"
  build_all
  kernel=$cache/kernel-${debian_root##*-}
  cached "$kernel" build_kernel
}

# pack_initramfs TREE INIT: turns the folder TREE into TREE.cpio.
pack_initramfs() {
  install -D "$debian_root/bin/busybox" "$1/bin/busybox"
  install "$2" "$1/init"
  (cd "$1" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$1.cpio"
  rm -rf "$1"
}
