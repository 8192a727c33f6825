# The build cache, shared by all labs. An entry's name carries a digest of its
# recipe, so a changed recipe never alters files under a running lab.
# shellcheck disable=SC2154  # settings come from common.sh

digest() { cat "$@" | sha256sum | cut -c1-12; }

# cached ENTRY BUILDER: BUILDER fills a scratch folder, which gets its real name
# only when complete. A killed build therefore leaves nothing that looks usable.
cached() {
  local entry=$1
  [[ ! -d $entry ]] || return 0
  mkdir -p "$cache"
  (
    flock -n 9 || { say "waiting for another build" && flock 9; }
    [[ ! -d $entry ]] || exit 0
    say "building ${entry##*/}"
    umask 022
    scratch=$cache/unfinished
    rm -rf --one-file-system "$scratch"
    mkdir "$scratch"
    trap 'rm -rf --one-file-system "$scratch"' EXIT
    "$2" "$scratch"
    sync --file-system "$scratch"
    mv -T "$scratch" "$entry"
  ) 9>"$cache/lock"
}

build_all() {
  if ! [[ $version =~ ^1\.([0-9]+)\.[0-9]+$ ]] || ((BASH_REMATCH[1] < 31)); then
    die "KUBERNETES_VERSION must be a release from 1.31.0 on, not '$version'"
  fi
  debian_root=$cache/debian-$(digest "$here/lib/debian.sh")
  kubernetes_root=$cache/kubernetes-$version-$(digest "$here/lib/kubernetes.sh")
  image_folder=$cache/images-$(digest "$here"/lib/{debian,images}.sh "$here/pause")
  containerd_root=$cache/containerd-${debian_root##*-}
  proxy_folder=$cache/proxy-${kubernetes_root##*/kubernetes-}-${image_folder##*-}
  helm_folder=$cache/helm-$helm_version
  cached "$debian_root" build_debian
  cached "$containerd_root" build_containerd
  cached "$kubernetes_root" build_kubernetes
  cached "$image_folder" build_images
  cached "$proxy_folder" build_proxy_image
  cached "$helm_folder" build_helm
}

helm_version=4.2.0

build_helm() {
  if command -v micromamba >/dev/null; then
    conda_install "$1" "kubernetes-helm==$helm_version"
    install "$1/env/bin/helm" "$1"
    rm -rf "$1"/{root,env}
  else
    curl --fail --silent --show-error --location --retry 3 "https://get.helm.sh/helm-v$helm_version-linux-$(go_arch).tar.gz" |
      tar -xz -C "$1" --strip-components 1 "linux-$(go_arch)/helm"
  fi
}
