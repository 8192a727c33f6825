#!/bin/sh
# Written by Drover. Edits are undone; change the cluster spec instead.
# Usage: check-disk TAG [IDENTITY...]
# Fails unless TAG, such as UUID=..., leads to one disk only, and that disk, or a member of it, has an IDENTITY.
# A copy of a disk has its UUID and its label too, and systemd would mount whichever it saw last.

tag=$1 found='' count=0
shift
identities=$(printf '%s\n' "$@")
objection="is not the disk $*; unplug that copy"
# Half of a mirror that dropped out long ago starts as well as the other half.
noted=/etc/drover/up-to-date/${tag#UUID=}
if [ -f "$noted" ]; then
  identities=$(cat "$noted")
  objection="has only old files; bring back $(paste -sd ' ' "$noted") and reboot, or delete $noted to go on with those"
fi

# shellcheck source-path=SCRIPTDIR source=disk-names.sh
. /etc/drover/disk-names

names() { for folder in "$1" "$1"/slaves/*; do names_of "$folder"; done; }

[ ! -e /run/udev/control ] || udevadm settle --timeout 10
for device in $(blkid --cache-file /dev/null --output device --match-token "$tag"); do
  sysfs=/sys/class/block/$(basename "$(readlink -f "$device")")
  # The paths to a multipath disk show what it holds.
  [ -z "$(ls "$sysfs/holders" 2>/dev/null)" ] || continue
  if [ -n "$identities" ] && ! names "$sysfs" 2>/dev/null | grep -qxF -- "$identities"; then
    echo "$device has $tag and $objection" >&2
    exit 1
  fi
  # The disks of one btrfs filesystem differ in this.
  part=$(blkid --cache-file /dev/null --output value --match-tag UUID_SUB "$device")
  case "$found " in *" [$part] "*) count=2 ;; esac
  found="$found $device [$part]"
done
if [ "$count" -gt 1 ]; then
  echo "several disks have $tag:$(echo "$found" | sed 's/ \[[^]]*\]//g'); unplug the copy" >&2
  exit 1
fi
