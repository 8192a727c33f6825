#!/usr/bin/env bash
# Runs in a lab machine. Afterwards, a pid in /run/drover/trip-STEP is killed when the agent reaches STEP.
set -euo pipefail

install /dev/stdin /usr/local/sbin/trip <<'END'
#!/bin/sh
# trip STEP [FIRST]: FIRST is what happens just before the kill.
[ -e "/run/drover/trip-$1" ] || exit 0
pid=$(cat "/run/drover/trip-$1")
rm "/run/drover/trip-$1"
sh -ec "${2:-}"
kill -KILL "$pid"
exit 1
END

install /dev/stdin /usr/local/sbin/mkfs.ext4 <<'END'
#!/bin/sh -e
for disk; do :; done
trip marked
trip their-files "/usr/sbin/mkfs.ext4 -q -E nodiscard $disk; cksum <$disk >/run/drover/theirs"
trip their-bytes "head -c 64K /dev/urandom >$disk; cksum <$disk >/run/drover/theirs"
echo "$disk" >>/run/drover/formats
"/usr/sbin/${0##*/}" "$@"
# Each tool's last write is undone: the superblock of ext4, and the flag that XFS is in the making.
case $0 in
*ext4) trip half-made "dd if=/dev/zero of=$disk bs=4096 count=1 conv=fsync" ;;
*xfs) trip half-made "printf '\001' | dd of=$disk bs=1 seek=126 conv=fsync" ;;
esac
trip made
END
ln -s mkfs.ext4 /usr/local/sbin/mkfs.xfs

# systemd runs generators at every reload, which follows a commit's writing of units.
install -D /dev/stdin /run/systemd/system-generators/trip <<'END'
#!/bin/sh
ls /run/systemd/system.control/mnt-*.mount >/dev/null 2>&1 || /usr/local/sbin/trip committing
exit 0
END

cp /usr/bin/mount /usr/local/sbin/real-mount
install /dev/stdin /usr/local/sbin/watched-mount <<'END'
#!/bin/sh -e
/usr/local/sbin/trip unit-written
/usr/local/sbin/real-mount "$@"
/usr/local/sbin/trip mounted || true
END
mount --bind /usr/local/sbin/watched-mount /usr/bin/mount
