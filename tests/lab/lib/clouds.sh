# Outside programs for tests: OpenTofu and Terraform; and for pools the AWS provider, stand-ins for EC2 and Redfish, and a gRPC client.
# shellcheck disable=SC2154  # settings come from common.sh

tofu_version=1.11.5
terraform_version=1.15.5
aws_provider_version=6.46.0
grpcurl_version=1.9.3

download() { curl --fail --silent --show-error --location --retry 3 "$@"; }

build_terraform() {
  if command -v micromamba >/dev/null; then
    conda_install "$1" "opentofu==$tofu_version" "terraform==$terraform_version"
    install "$1"/env/bin/{tofu,terraform} "$1"
    rm -rf "$1"/{root,env}
    return
  fi
  download "https://github.com/opentofu/opentofu/releases/download/v$tofu_version/tofu_${tofu_version}_linux_$(go_arch).tar.gz" |
    tar -xz -C "$1" tofu
  download "https://releases.hashicorp.com/terraform/$terraform_version/terraform_${terraform_version}_linux_$(go_arch).zip" --output "$1/zip"
  busybox unzip -q "$1/zip" terraform -d "$1"
  rm "$1/zip"
}

print_terraform() {
  local folder=$cache/terraform-$terraform_version-$tofu_version
  cached "$folder" build_terraform
  echo "$folder"
}

clouds_from_conda() {
  conda_install "$1" "terraform-provider-aws==$aws_provider_version" "grpcurl==$grpcurl_version"
  install "$1/env/bin/grpcurl" "$1/bin"
  cp -rL "$1/env/plugins/registry.terraform.io" "$1/providers/registry.opentofu.org"
  rm -rf "$1"/{root,env}
}

clouds_from_download() {
  download "https://github.com/fullstorydev/grpcurl/releases/download/v$grpcurl_version/grpcurl_${grpcurl_version}_linux_${HOSTTYPE/aarch64/arm64}.tar.gz" |
    tar -xz -C "$1/bin" grpcurl
  printf 'terraform {\nrequired_providers {\naws = "%s"\n}\n}\n' "$aws_provider_version" >"$1/main.tf"
  "$1/bin/tofu" -chdir="$1" providers mirror providers >&2
}

build_clouds() {
  mkdir "$1"/{bin,providers}
  install "$cache/terraform-$terraform_version-$tofu_version/tofu" "$1/bin"
  if command -v micromamba >/dev/null; then clouds_from_conda "$1"; else clouds_from_download "$1"; fi
  python3 -m pip install --quiet --target "$1/python" 'moto[ec2,server]==5.2.7' sushy-tools==2.2.0 >&2
}

print_clouds() {
  local folder
  print_terraform >/dev/null
  folder=$cache/clouds-$(digest "$here/lib/clouds.sh")
  cached "$folder" build_clouds
  echo "$folder"
}
