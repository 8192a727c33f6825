# What the tests of pools need: OpenTofu with its AWS provider, stand-ins for EC2 and Redfish, and a gRPC client.
# shellcheck disable=SC2154  # settings come from common.sh

tofu_version=1.11.5
aws_provider_version=6.46.0
grpcurl_version=1.9.3

clouds_from_conda() {
  conda_install "$1" "opentofu==$tofu_version" "terraform-provider-aws==$aws_provider_version" "grpcurl==$grpcurl_version"
  install "$1"/env/bin/{tofu,grpcurl} "$1/bin"
  cp -rL "$1/env/plugins/registry.terraform.io" "$1/providers/registry.opentofu.org"
  rm -rf "$1"/{root,env}
}

clouds_from_download() {
  local fetch=(curl --fail --silent --show-error --location --retry 3)
  "${fetch[@]}" "https://github.com/opentofu/opentofu/releases/download/v$tofu_version/tofu_${tofu_version}_linux_$(go_arch).tar.gz" |
    tar -xz -C "$1/bin" tofu
  "${fetch[@]}" "https://github.com/fullstorydev/grpcurl/releases/download/v$grpcurl_version/grpcurl_${grpcurl_version}_linux_${HOSTTYPE/aarch64/arm64}.tar.gz" |
    tar -xz -C "$1/bin" grpcurl
  printf 'terraform {\nrequired_providers {\naws = "%s"\n}\n}\n' "$aws_provider_version" >"$1/main.tf"
  "$1/bin/tofu" -chdir="$1" providers mirror providers >&2
}

build_clouds() {
  mkdir "$1"/{bin,providers}
  if command -v micromamba >/dev/null; then clouds_from_conda "$1"; else clouds_from_download "$1"; fi
  python3 -m pip install --quiet --target "$1/python" 'moto[ec2,server]==5.2.7' sushy-tools==2.2.0 >&2
}

print_clouds() {
  local folder
  folder=$cache/clouds-$(digest "$here/lib/clouds.sh")
  cached "$folder" build_clouds
  echo "$folder"
}
