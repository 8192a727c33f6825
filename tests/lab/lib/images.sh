# Container images, packed by hand because the lab has no registry.
# shellcheck disable=SC2154  # the roots come from cache.sh

# pack_image TREE TAG ENTRYPOINT [PATH]: turns the folder TREE into TREE.tar, in the
# format of `docker save`.
pack_image() {
  local tree=$1 parts=$1.parts layer
  mkdir "$parts"
  tar -C "$tree" --sort=name --owner=0 --group=0 --numeric-owner -cf "$parts/layer.tar" .
  layer=$(sha256sum <"$parts/layer.tar")
  cat >"$parts/config.json" <<END
{
  "os": "linux",
  "architecture": "$(go_arch)",
  "config": {"Entrypoint": ["$3"], "Env": ["PATH=${4:-/usr/local/bin:/bin}"]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:${layer%% *}"]}
}
END
  echo "[{\"RepoTags\": [\"$2\"], \"Config\": \"config.json\", \"Layers\": [\"layer.tar\"]}]" \
    >"$parts/manifest.json"
  tar -C "$parts" -cf "$tree.tar" manifest.json config.json layer.tar
  rm -rf "$tree" "$parts"
}

# add_glibc ROOT TREE: Debian's and conda-forge's Go programs link dynamically.
add_glibc() {
  local library
  mkdir -p "$2/lib"
  ln -s lib "$2/lib64"
  for library in "$1"/usr/lib/*-linux-gnu/{ld-linux-*,lib{c,dl,m,pthread,resolv,rt}}.so.[0-9]; do
    cp -L "$library" "$2/lib/"
  done
}

build_pause_image() {
  local tree=$1/pause applet
  install -D "$debian_root/bin/busybox" "$tree/bin/busybox"
  for applet in $("$tree/bin/busybox" --list); do
    [[ $applet == busybox ]] || ln -s busybox "$tree/bin/$applet"
  done
  install "$here/pause" "$tree/pause"
  # It only idles, but lets kubeadm's own DaemonSet roll out.
  install -D "$here/pause" "$tree/usr/local/bin/kube-proxy"
  sed -i '1a set --' "$tree/usr/local/bin/kube-proxy"
  install -d -m 1777 "$tree/tmp"
  pack_image "$tree" lab.invalid/pause:3.10 /pause
}

# kubeadm probes endpoints that came with etcd 3.5, and Debian 12 has 3.4. The
# new root's keyring is used since an older host's may not know Debian 13.
build_etcd_image() {
  local tree=$1/etcd unpacked=$1/trixie
  bootstrap trixie "$debian_root$debian_keyring" "$unpacked" --variant=extract --include=etcd-server,etcd-client
  install -D --target-directory "$tree/bin" "$unpacked"/usr/bin/etcd{,ctl,utl}
  add_glibc "$unpacked" "$tree"
  rm -rf --one-file-system "$unpacked"
  pack_image "$tree" lab.invalid/etcd:3.5.16-0 etcd
}

# Only a C library: the programs are mounted in (see kubeadm.yaml), which spares
# every `up` from unpacking some 300 MB.
build_control_plane_image() {
  add_glibc "$debian_root" "$1/control-plane"
  pack_image "$1/control-plane" lab.invalid/control-plane:base kube-apiserver
}

build_images() {
  build_pause_image "$1"
  build_etcd_image "$1"
  build_control_plane_image "$1"
}
