# packaging/build stages the files, and defines the drover_* macros.
Name: terraform-provider-drover
Version: %{drover_version}
Release: 1
Summary: Safe changes to Kubernetes nodes: Terraform provider
License: Apache-2.0
Group: System/Management

%description
Lets Terraform and OpenTofu plan and roll out Drover's node pools. Both find
it by the source drover/drover, with no registry.

%install
cp -a %{drover_root}/. %{buildroot}

%files
/usr/lib/terraform-provider-drover
/usr/share/terraform
%license /usr/share/licenses/terraform-provider-drover

%changelog
* %{drover_date} %{packager} - %{version}-1
- Version %{version}.
