# Machines for a cluster that Drover itself creates and upgrades.
# shellcheck disable=SC2154  # settings come from common.sh

next_version=${KUBERNETES_NEXT_VERSION:-1.34.3}

lab_blank() {
  need ip nsenter unshare flock losetup pivot_root
  version=${KUBERNETES_VERSION:-1.33.4}
  version=${version#v}
  lab_down
  cgroup_enter control
  # Now, since nothing can be fetched from within the lab's network.
  (version=$next_version build_all)
  print_seaweedfs >/dev/null
  lab_prepare
  echo "$version $next_version" >"$state/releases"
}

# The image of a release holds only a C library, and finds its programs under
# /releases, which the spec has to bind from the machine's /var/lib/releases.
machine_stock() {
  local name=$1 programs image work
  version=$2
  machine_require "$name"
  build_all
  programs=$state/machines/$name/var/lib/releases/$version
  mkdir -p "$programs"
  ln -f "$kubernetes_root"/opt/control-plane/* "$kubernetes_root"/usr/bin/kube{let,adm} "$programs"
  work=$(mktemp --directory "$state/image.XXXXXX")
  add_glibc "$debian_root" "$work/release"
  pack_image "$work/release" "lab.invalid/release:$version" kube-apiserver "/releases/$version"
  machine_import "$name" "$work/release.tar"
  rm -r "$work"
  image_tag "$name" "release:$version" kube-{apiserver,controller-manager,scheduler}:v"$version"
  machine_import "$name" "$proxy_folder/kube-proxy.tar"
  [[ $(in_machine "$name" ctr --namespace k8s.io images list --quiet) == */etcd:* ]] || machine_load_image "$name" etcd
  for image in $(in_machine "$name" "/var/lib/releases/$version/kubeadm" config images list --kubernetes-version "$version"); do
    case ${image##*/} in
    etcd:3.5.16-0 | pause:3.10) ;;
    etcd:3.5.*) image_tag "$name" etcd:3.5.16-0 "${image##*/}" ;;
    pause:*) image_tag "$name" sandbox:3.10 "${image##*/}" ;;
    esac
  done
}

seaweedfs_version=4.18

build_seaweedfs() {
  local url=https://github.com/seaweedfs/seaweedfs/releases/download/$seaweedfs_version
  if command -v micromamba >/dev/null; then
    conda_install "$1" "seaweedfs==$seaweedfs_version"
    install "$1/env/bin/weed" "$1"
    rm -rf "$1"/{root,env}
  else
    curl --fail --silent --show-error --location --retry 3 "$url/linux_$(go_arch).tar.gz" | tar -xz -C "$1" weed
  fi
}

print_seaweedfs() {
  cached "$cache/seaweedfs-$seaweedfs_version" build_seaweedfs
  echo "$cache/seaweedfs-$seaweedfs_version/weed"
}

# image_tag NAME IMAGE TAG...
image_tag() {
  local tags=("${@:2}")
  in_machine "$1" ctr --namespace k8s.io images tag --force "${tags[@]/#/lab.invalid/}" >/dev/null
}
