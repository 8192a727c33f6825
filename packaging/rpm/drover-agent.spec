# packaging/build stages the files, and defines the drover_* macros.
Name: drover-agent
Version: %{drover_version}
Release: 1
Summary: Safe changes to Kubernetes nodes: node agent
License: Apache-2.0
Group: System/Management
Requires: systemd
Requires(post): systemd
Requires: dbus
Requires: util-linux

%description
Drover rolls out kubelet settings, labels, taints and mounts in order, and
takes a bad change back. This package has the agent, which runs on each node
once "drover-agent join" has enrolled it.

%install
cp -a %{drover_root}/. %{buildroot}

%post
# The unit's condition keeps it from starting on a machine that is not enrolled.
action=try-restart
if [ "$1" -eq 1 ]; then
  systemctl --quiet --no-reload enable drover-agent.service || :
  action=restart
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  systemctl "$action" drover-agent.service || :
fi

%preun
# What the agent wrote stays: the node needs it to boot, and /etc/drover/keys opens its disks.
if [ "$1" -eq 0 ]; then
  systemctl --quiet --no-reload disable drover-agent.service || :
  if [ -d /run/systemd/system ]; then
    systemctl stop drover-agent.service || :
    drover-agent end-trial || :
  fi
fi

%postun
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%dir /etc/drover
/usr/bin/drover-agent
/usr/lib/systemd/system/drover-agent.service
/usr/share/bash-completion/completions/drover-agent
/usr/share/fish/vendor_completions.d/drover-agent.fish
/usr/share/zsh/site-functions/_drover-agent
%doc /usr/share/man/man1/*
%license /usr/share/licenses/drover-agent

%changelog
* %{drover_date} %{packager} - %{version}-1
- Version %{version}.
