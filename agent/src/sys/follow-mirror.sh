#!/bin/sh
# Written by Drover. Edits are undone; change the cluster spec instead.
# Usage: follow-mirror ARRAY FILESYSTEM
# Notes which members of the mirror have all of its data. The half that has dropped out cannot tell that it has,
# so check-disk goes by this note at the next boot.

array=$(echo "$1" | tr -d -) noted=/etc/drover/up-to-date/$2 seen=''
# shellcheck source-path=SCRIPTDIR source=disk-names.sh
. /etc/drover/disk-names

whole_members() {
  shared=$(for disk in /sys/block/*; do names_of "$disk"; done | sort | uniq -d)
  for folder in /sys/block/md*; do
    mdadm --detail --export "/dev/${folder##*/}" 2>/dev/null | tr -d : | grep -qx "MD_UUID=$array" || continue
    for member in "$folder"/md/dev-*; do
      if grep -qw in_sync "$member/state" && ! grep -qw faulty "$member/state"; then
        names_of "$member/block" | grep -vxF -m1 -- "$shared"
      fi
    done
  done
}

note() {
  whole=$(whole_members)
  [ -n "$whole" ] || return
  # An array that has started from old files must not pass them for the newest.
  [ ! -s "$noted" ] || echo "$whole" | grep -qxFf "$noted" || return 0
  mkdir -p "${noted%/*}" && echo "$whole" >"$noted.new" && sync "$noted.new" &&
    mv "$noted.new" "$noted" && sync "${noted%/*}"
}

trap 'note; exit 0' TERM
while :; do
  now=$(grep -sH . /sys/block/md*/md/dev-*/state)
  if [ "$now" != "$seen" ] || [ ! -e "$noted" ]; then note && seen=$now; fi
  sleep 1 &
  wait
done
