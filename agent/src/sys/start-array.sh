#!/bin/sh
# Written by Drover. Edits are undone; change the cluster spec instead.
# Usage: start-array UUID [SECONDS]
# Starts the array with that UUID, whatever mdadm.conf says. After SECONDS, a mirror starts without its missing disks.

uuid=$1 patience=${2:-} waited=0

find_array() {
  for folder in /sys/block/md*; do
    array=/dev/${folder##*/}
    mdadm --detail --export "$array" 2>/dev/null | tr -d : | grep -qx "MD_UUID=$(echo "$uuid" | tr -d -)" && return
  done
}

is_running() { find_array && ! grep -qxE 'inactive|clear' "$folder/md/array_state"; }

# udev mostly does this by itself.
[ ! -e /run/udev/control ] || udevadm settle --timeout 10
until is_running; do
  for disk in $(blkid --cache-file /dev/null --output device --match-token "UUID=$uuid"); do
    [ -n "$(ls "/sys/class/block/${disk##*/}/holders")" ] || mdadm --incremental --config partitions "$disk"
  done
  is_running && exit
  [ -n "$patience" ] || exit 1
  if [ "$waited" -ge "$patience" ]; then
    find_array && mdadm --run "$array"
    is_running
    exit
  fi
  waited=$((waited + 1))
  sleep 1
  # The array may have been retired meanwhile.
  [ -e "/etc/systemd/system/drover-array-$uuid.service" ] || exit 1
done
