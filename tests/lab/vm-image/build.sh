# The QEMU machine's root disk, initramfs and SSH keys, as one cache entry.
# shellcheck disable=SC2154  # the roots come from cache.sh and qemu.sh

vm_packages=(
  systemd systemd-sysv dbus udev kmod procps iproute2 openssh-server
  containerd runc containernetworking-plugins iptables curl
  cryptsetup e2fsprogs xfsprogs fdisk lvm2 mdadm nfs-kernel-server nfs-common
  selinux-policy-default strace grub-pc-bin grub2-common
)

# Emulated, each of these costs seconds at every boot. A test starts what it needs.
vm_disabled_units=(containerd.service nfs-server.service nfs-blkmap.service rpcbind.{service,socket} nfs-client.target)
vm_masked_units=(
  getty.target serial-getty@.service systemd-logind.service timers.target e2scrub_reap.service
  selinux-autorelabel-mark.service modprobe@.service systemd-network-generator.service
  systemd-{binfmt,pstore,random-seed,sysusers,update-utmp,update-utmp-runlevel}.service
  dev-{hugepages,mqueue}.mount sys-kernel-{config,debug,tracing}.mount proc-sys-fs-binfmt_misc.automount
)

build_vm_root() {
  local root=$1 keys=$2
  # Finding no configuration, mdadm's installer would scan the host's disks.
  # shellcheck disable=SC2016  # expanded by mmdebstrap
  bootstrap bookworm "$debian_keyring" "$root" --variant=minbase --include="${vm_packages[*]}" \
    --setup-hook='mkdir -p "$1/etc/mdadm" && echo "HOMEHOST <system>" >"$1/etc/mdadm/mdadm.conf"'
  cp -r "$kernel/lib/modules" "$root/usr/lib/"
  chroot "$root" depmod "$(ls "$kernel/lib/modules")"
  cp "$kubernetes_root/usr/bin/kubelet" "$root/usr/bin/"
  cp -r "$here/rootfs/usr" "$here"/vm-image/rootfs/* "$root/"
  (cd "$here/rootfs" && cp --parents etc/containerd/config.toml etc/systemd/system/kubelet.service.d/* "$root")
  chroot "$root" systemctl --quiet --root=/ enable network.service
  chroot "$root" systemctl --quiet --root=/ disable "${vm_disabled_units[@]}"
  chroot "$root" systemctl --quiet --root=/ mask "${vm_masked_units[@]}"
  # What container-selinux adds on RHEL, and Debian's policy lacks.
  printf '%s\n' '(type container_file_t)' '(roletype object_r container_file_t)' >"$root/tmp/container.cil"
  chroot "$root" semodule --noreload --install /tmp/container.cil
  random_uuid | tr -d - >"$root/etc/machine-id"
  : >"$root/etc/resolv.conf"

  ssh-keygen -q -t ed25519 -N '' -C drover-vm -f "$keys/key"
  install -D -m 600 "$keys/key.pub" "$root/root/.ssh/authorized_keys"
  echo "* $(<"$root/etc/ssh/ssh_host_ed25519_key.pub")" >"$keys/known_hosts"
}

build_vm_image() {
  local said
  chmod 700 "$1"
  build_vm_root "$1/root" "$1"
  tar -C "$1/root" -cf "$1/root.tar" .
  rm -rf --one-file-system "$1/root"

  mkdir "$1/initramfs"
  (cd "$kernel" && cp -r --parents lib/modules/*/{modules.dep,kernel/drivers/{virtio,block/virtio_blk.ko}} "$1/initramfs")
  pack_initramfs "$1/initramfs" "$here/vm-image/init"

  # The guest partitions and formats, so that no disk tool runs on the host.
  truncate --size 3G "$1/root.raw"
  said=$(timeout --foreground 15m "${qemu[@]}" -nic none -serial stdio -no-reboot -m 3G \
    -kernel "$kernel/vmlinuz" -initrd "$1/initramfs.cpio" -append "${kernel_options[*]} -- install" \
    -drive "if=none,id=archive,format=raw,readonly=on,file=$1/root.tar" -device virtio-blk-pci,drive=archive \
    -drive "if=none,id=root,format=raw,cache=unsafe,discard=unmap,detect-zeroes=unmap,file=$1/root.raw" \
    -device virtio-blk-pci,drive=root,serial=ROOT </dev/null) || true
  [[ $said == *installed* ]] || die "could not install the root disk: $said"
  rm "$1/root.tar"
}

build_vm() {
  local recipe
  command -v ssh-keygen >/dev/null || die "ssh-keygen is missing: run tests/install-tools vm"
  build_for_qemu
  mapfile -t recipe < <(find "$here"/{vm-image,rootfs,lib/{debian,kubernetes,qemu}.sh} -type f | LC_ALL=C sort)
  vm_image=$cache/vm-$version-$(digest "${recipe[@]}")
  cached "$vm_image" build_vm_image
}
