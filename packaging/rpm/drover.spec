# packaging/build stages the files, and defines the drover_* macros.
Name: drover
Version: %{drover_version}
Release: 1
Summary: Safe changes to Kubernetes nodes: command and coordinator
License: Apache-2.0
Group: System/Management
Requires: systemd
Requires(post): systemd
Recommends: ca-certificates

%description
Drover rolls out kubelet settings, labels, taints and mounts in order, and
takes a bad change back. This package has the drover command, and the
coordinator's unit, which is off until you enable it.

%install
cp -a %{drover_root}/. %{buildroot}

%post
systemd-sysusers drover.conf
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  systemctl try-restart drover-coordinator.service || :
fi

%preun
# The database holds the CA, so it stays, and so does the user that owns it.
if [ "$1" -eq 0 ]; then
  systemctl --quiet --no-reload disable drover-coordinator.service || :
  [ ! -d /run/systemd/system ] || systemctl stop drover-coordinator.service || :
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%dir /etc/drover
%config(noreplace) /etc/drover/coordinator.env
/usr/lib/drover
/usr/lib/sysusers.d/drover.conf
/usr/share/drover
/usr/bin/drover
/usr/lib/systemd/system/drover-coordinator.service
/usr/share/bash-completion/completions/drover
/usr/share/fish/vendor_completions.d/drover.fish
/usr/share/zsh/site-functions/_drover
%doc /usr/share/man/man1/*
%license /usr/share/licenses/drover

%changelog
* %{drover_date} %{packager} - %{version}-1
- Version %{version}.
