# The Kubernetes programs, laid out as a layer of the machines' root.
# shellcheck disable=SC2154  # settings come from common.sh

kubernetes_programs=(kubelet kubeadm kubectl kube-apiserver kube-controller-manager kube-scheduler kube-proxy)

# download_program NAME FOLDER: NAME appears in FOLDER only if its checksum matches.
download_program() (
  local url expected actual partial=$2/$1.partial
  local fetch=(curl --fail --silent --show-error --location --retry 3 --connect-timeout 20)
  url=${KUBERNETES_DOWNLOAD_URL:-https://dl.k8s.io/release}/v$version/bin/linux/$(go_arch)/$1
  trap 'rm -f "$partial"' EXIT
  expected=$("${fetch[@]}" "$url.sha256") || die "could not download $url.sha256"
  "${fetch[@]}" --output "$partial" "$url" || die "could not download $url"
  actual=$(sha256sum <"$partial")
  [[ ${actual%% *} == "${expected%%[[:space:]]*}" ]] || die "wrong checksum for $url"
  chmod 755 "$partial"
  mv "$partial" "$2/$1"
)

go_arch() {
  case $HOSTTYPE in
  x86_64) echo amd64 ;;
  aarch64) echo arm64 ;;
  *) die "the lab runs on x86_64 and aarch64, not on $HOSTTYPE" ;;
  esac
}

programs_from_download() {
  local program
  need curl
  for program in "${kubernetes_programs[@]}"; do
    download_program "$program" "$1"
  done
}

# conda_install FOLDER PACKAGE...: their programs are then in FOLDER/env/bin.
conda_install() {
  micromamba create --yes --quiet --root-prefix "$1/root" --prefix "$1/env" \
    --override-channels --channel conda-forge "${@:2}" >&2 || die "micromamba could not install ${*:2}"
}

programs_from_conda() {
  local program work=$1/conda
  conda_install "$work" kubernetes-{server,node,client}=="$version"
  for program in "${kubernetes_programs[@]}"; do
    install -m 755 "$work/env/bin/$program" "$1/"
  done
  rm -rf "$work"
}

build_kubernetes() {
  local bin=$1/usr/bin
  mkdir -p "$bin" "$1/opt/control-plane"
  if command -v micromamba >/dev/null; then
    programs_from_conda "$bin"
  else
    programs_from_download "$bin"
  fi
  mv "$bin"/kube-* "$1/opt/control-plane/"
}
