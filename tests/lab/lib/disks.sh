# Extra disks: loop devices over sparse files. The kernel's list of backing
# files is the only record, so none is missed and no stranger's is touched.
# shellcheck disable=SC2154  # settings come from common.sh

# disks_below FOLDER
disks_below() {
  local device file
  losetup --list --noheadings --output NAME,BACK-FILE | while read -r device file; do
    [[ $file != "$1"/* ]] || echo "$device"
  done
}

disk_attach() {
  local name=$1 size=$2 file
  machine_require "$name"
  [[ $size =~ ^[1-9][0-9]*([KMGT](i?B)?)?$ ]] || die "'$size' is not a size such as 64M or 1G"
  file=$(mktemp "$state/machines/$name/disk-XXXXXX")
  truncate --size "$size" "$file"
  disk_plug "$name" "$file"
}

disk_plug() {
  local name=$1 file=$2 device
  machine_require "$name"
  [[ ${file%/*} == "$state/machines/$name" && -f $file ]] || die "$file is not a disk of $name"
  device=$(losetup --find --show "$file")
  if machine_is_on "$name"; then
    cp -a "$device" "/proc/$init_pid/root/dev/"
  fi
  echo "$device"
}

# disk_file NAME DEVICE
disk_file() {
  machine_require "$1"
  grep --quiet --line-regexp --fixed-strings -- "$2" <<<"$(disks_below "$state/machines/$1")" ||
    die "$2 is not a disk of $1"
  losetup --noheadings --output BACK-FILE "$2"
}

# A disk that is mounted goes for good only when it is unmounted.
disk_unplug() {
  local file
  file=$(disk_file "$1" "$2")
  if machine_is_on "$1"; then
    in_machine "$1" rm -f "$2"
  fi
  losetup --detach "$2"
  echo "$file"
}

disk_resize() {
  local file
  file=$(disk_file "$1" "$2")
  truncate --size "$3" "$file"
  losetup --set-capacity "$2"
}

# disks_detach FOLDER
disks_detach() {
  local device
  for device in $(disks_below "$1"); do
    losetup --detach "$device"
  done
  # A device that is still open only detaches when its last user has gone.
  retry 30 no_disks_below "$1" || die "still in use: $(disks_below "$1")"
}

no_disks_below() { [[ -z $(disks_below "$1") ]]; }
