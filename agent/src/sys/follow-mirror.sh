#!/bin/sh
# Written by Drover. Edits are undone; change the cluster spec instead.
# Usage: follow-mirror ARRAY FILESYSTEM
# Notes which members of the mirror have all of its data. The half that has dropped out cannot tell that it has,
# so check-disk goes by this note at the next boot.

array=$(echo "$1" | tr -d -) noted=/etc/drover/up-to-date/$2 md='' seen='' named=''
# shellcheck source-path=SCRIPTDIR source=disk-names.sh
. /etc/drover/disk-names

find_array() {
  for folder in /sys/block/md*; do
    mdadm --detail --export "/dev/${folder##*/}" 2>/dev/null | tr -d : | grep -qx "MD_UUID=$array" && md=$folder/md
  done
}

# It starts no program, since a shutdown may stop the array a moment after a disk has failed.
read_members() {
  members=''
  for member in "${md:-/nowhere}"/dev-*; do
    read -r state 2>/dev/null <"$member/state" || continue
    case ,$state, in
    *,faulty,*) ;;
    *,in_sync,*) members="$members ${member##*/}" ;;
    esac
  done
}

# This is slow, so each member's line is kept in $named.
name_member() {
  shared=$(for disk in /sys/block/*; do names_of "$disk"; done | sort | uniq -d)
  names_of "$md/$1/block" | grep -vxF -m1 -- "$shared" | sed "s/^/$1 /"
}

note() {
  read_members
  [ "$members" != "$seen" ] || [ ! -e "$noted" ] || return 0
  named=$(for member in $members; do echo "$named" | grep "^$member " || name_member "$member"; done)
  whole=$(echo "$named" | cut -d ' ' -f 2)
  [ -n "$whole" ] || return 0
  # An array that has started from old files must not pass them for the newest.
  if [ ! -s "$noted" ] || echo "$whole" | grep -qxFf "$noted"; then
    mkdir -p "${noted%/*}" && echo "$whole" >"$noted.new" && sync "$noted.new" &&
      mv "$noted.new" "$noted" && sync "${noted%/*}" || return 0
  fi
  seen=$members
}

trap 'note; exit 0' TERM
while :; do
  [ -n "${members:-}" ] || find_array
  note
  sleep 0.5 &
  wait
done
