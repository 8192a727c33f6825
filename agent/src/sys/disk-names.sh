# Written by Drover. Edits are undone; change the cluster spec instead.
# shellcheck shell=sh

# As Drover spells a serial or a WWID.
spell() {
  LC_ALL=C tr -cs 'A-Za-z0-9._-' ' ' | sed 's/^ //; s/ $//; s/ /_/g' | tail -c 48 | sed 's/^[.-]*//'
  echo
}

# What the disk with this folder in sysfs answers to, in the order that Drover prefers.
names_of() {
  for file in serial device/serial device/vpd_pg80 wwid device/wwid loop/backing_file; do
    [ -e "$1/$file" ] || continue
    case $file in
    *pg80) tail -c +5 "$1/$file" | spell ;;
    loop/*) printf 'loop-%.12s\n' "$(printf %s "$(cat "$1/$file")" | sha256sum)" ;;
    *) spell <"$1/$file" ;;
    esac
  done 2>/dev/null | grep . | uniq
}
