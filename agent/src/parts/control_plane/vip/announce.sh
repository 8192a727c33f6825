#!/bin/sh
# Runs BIRD, which announces ADDRESS while it is on lo, and keeps it there while the API server is ready.
# Usage: announce CONFIG SOCKET PORT ADDRESS [INTERFACE KEEPALIVED...]
set -eu

run_keepalived() {
  # Only the node that keepalived has chosen may answer for the address, or ask in its name.
  settings=/proc/sys/net/ipv4/conf/$5
  [ "$(cat "$settings/arp_ignore")" != 0 ] || echo 3 >"$settings/arp_ignore"
  echo 2 >"$settings/arp_announce"
  shift 5
  exec "$@"
}

keepalived=$$
if [ $# -gt 4 ]; then
  run_keepalived "$@" &
  keepalived=$!
fi

bird -f -c "$1" -s "$2" &
bird=$!
held=false
failures=0
while kill -0 "$bird" && kill -0 "$keepalived"; do
  if curl --silent --fail --insecure --noproxy '*' --max-time 2 --output /dev/null "https://localhost:$3/readyz"; then
    failures=0
    $held || ip address replace "$4" dev lo scope host
    held=true
  else
    failures=$((failures + 1))
    if $held && [ "$failures" -ge 2 ]; then
      # The node's own clients would wait on connections that have no address any more. Not every kernel can end them.
      ss --kill --tcp dst "[$4]:$3" >/dev/null 2>&1 || true
      ip address flush dev lo to "$4"
      held=false
    fi
  fi
  sleep 1
done
exit 1
