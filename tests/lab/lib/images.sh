# Container images, packed by hand because the lab reaches no public registry.
# shellcheck disable=SC2154  # the roots come from cache.sh

coredns_version=1.8.4

# pack_image TREE TAG ENTRYPOINT [PATH]: turns the folder TREE into TREE.tar, in the
# format of `docker save`. ENTRYPOINT is split at its spaces. Go's variables are as in system.conf.d/lab.conf.
pack_image() {
  local tree=$1 parts=$1.parts layer
  mkdir "$parts"
  tar -C "$tree" --sort=name --owner=0 --group=0 --numeric-owner -cf "$parts/layer.tar" .
  layer=$(sha256sum <"$parts/layer.tar")
  cat >"$parts/config.json" <<END
{
  "os": "linux",
  "architecture": "$(go_arch)",
  "config": {"Entrypoint": ["${3// /\", \"}"], "Env": ["PATH=${4:-/usr/local/bin:/bin}", "GOMAXPROCS=1", "GOGC=300"]},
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
  install -d -m 1777 "$tree/tmp"
  pack_image "$tree" lab.invalid/pause:3.10 /pause
}

# As on real nodes: one program that waits, and no shell.
build_sandbox_image() {
  install -D "$debian_root/usr/bin/catatonit" "$1/sandbox/pause"
  pack_image "$1/sandbox" lab.invalid/sandbox:3.10 "/pause -P"
}

build_coredns_image() {
  local tree=$1/coredns url=https://github.com/coredns/coredns/releases/download/v$coredns_version
  add_glibc "$debian_root" "$tree"
  if command -v micromamba >/dev/null; then
    conda_install "$1/conda" "coredns==$coredns_version"
    install "$1/conda/env/bin/coredns" "$tree"
    rm -rf "$1/conda"
  else
    curl --fail --silent --show-error --location --retry 3 "$url/coredns_${coredns_version}_linux_$(go_arch).tgz" |
      tar -xz -C "$tree" coredns
  fi
  pack_image "$tree" "lab.invalid/coredns:v$coredns_version" /coredns
}

build_proxy_image() {
  local tree=$1/kube-proxy extensions tool
  install -D "$kubernetes_root/opt/control-plane/kube-proxy" "$tree/usr/local/bin/kube-proxy"
  install "$debian_root/usr/sbin/xtables-nft-multi" "$tree/usr/local/bin/"
  for tool in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$tree/usr/local/bin/$tool"; done
  add_glibc "$debian_root" "$tree"
  cp -L "$debian_root"/usr/lib/*-linux-gnu/lib{mnl.so.0,nftnl.so.11,xtables.so.12} "$tree/lib/"
  extensions=("$debian_root"/usr/lib/*-linux-gnu/xtables)
  (cd "$debian_root" && cp -a --parents "${extensions[0]#"$debian_root/"}" etc/protocols "$tree")
  pack_image "$tree" "lab.invalid/kube-proxy:v$version" kube-proxy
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
  build_sandbox_image "$1"
  build_coredns_image "$1"
  build_etcd_image "$1"
  build_control_plane_image "$1"
}
