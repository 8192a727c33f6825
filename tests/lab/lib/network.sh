# The switch: a bridge in a namespace of its own, with no link to the host.
# shellcheck disable=SC2154  # settings come from common.sh

switch=drover-lab.$lab

switch_exists() { [[ -e /run/netns/$switch ]]; }

switch_create() {
  ip netns add "$switch"
  # Without an address of its own, a bridge changes it as ports come and go.
  ip -netns "$switch" -batch - <<END
link set lo up
link add bridge0 address $(mac_address 1) up type bridge
address add $subnet.1/24 dev bridge0
END
  # It routes between the machines' pods. With a redirect, a machine would learn routes that no real one has.
  on_switch sh -c 'cd /proc/sys/net/ipv4; echo 1 >ip_forward; echo 0 | tee conf/*/send_redirects' >/dev/null
}

# Fixed, so that neighbours' ARP caches stay right across a reboot.
mac_address() { printf '02:77:00:00:00:%02x' "$1"; }

# switch_plug OCTET: connects the calling process's network namespace.
switch_plug() {
  ip -batch - <<END
link set lo up
link add eth0 address $(mac_address "$1") type veth peer name port$1 netns $switch
address add $subnet.$1/24 dev eth0
link set eth0 up
route add default via $subnet.1
END
  ip -netns "$switch" link set "port$1" master bridge0 up
  ip -netns "$switch" route replace "10.244.$1.0/24" via "$subnet.$1"
}

# The kernel frees a dead machine's port too, but at its leisure.
switch_unplug() { ip -netns "$switch" link delete "port$1" 2>/dev/null || true; }

# One round of killing; succeeds once nobody else is in the namespace.
switch_sweep() {
  local pid clean=true
  for pid in $(ip netns pids "$switch" 2>/dev/null); do
    if ((pid != $$)) && kill -KILL "$pid" 2>/dev/null; then clean=false; fi
  done
  $clean
}

switch_destroy() {
  switch_exists || return 0
  retry 30 switch_sweep || die "processes in the namespace $switch will not end"
  ip netns delete "$switch"
}

become_on_switch() {
  switch_exists || die "the lab '$lab' is not up"
  # No proxy can be reached from here.
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
  export KUBECONFIG=$state/admin.conf KUBECACHEDIR=$state/kubectl-cache PATH=$state/bin:$PATH
  exec nsenter --net="/run/netns/$switch" -- "$@"
}

on_switch() { (become_on_switch "$@"); }
