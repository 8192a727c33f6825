use drover_tests::vm::{Machine, device, mounted, on, vm, wait_until, write};

use crate::{VIRTIO, assert_marker, write_marker};

/// Until the next boot, stops the real program part of the way through its writes, and hangs.
const STALLING_MKFS: &str = r#"#!/bin/sh
real=/usr/sbin/${0##*/}
[ -d /run/stalled ] || exec $real "$@"
strace -o /dev/null -e trace=pwrite64 -e inject=pwrite64:signal=KILL:when=10 $real "$@"
[ $? = 137 ] || exit 1
sync
touch /run/stalled/$$
sleep infinity
"#;

#[test]
fn formats_that_a_power_cut_interrupts_are_done_after_the_boot() {
    let disks =
        [("P1", "ext4", false), ("P2", "xfs", false), ("E1", "ext4", true), ("E2", "xfs", true)];
    let mut machine = Machine::enrolled();
    machine.add_disks("512M", &disks.map(|(serial, ..)| (serial, VIRTIO)));
    write("/usr/local/sbin/mkfs.ext4", STALLING_MKFS);
    on("ln -s mkfs.ext4 /usr/local/sbin/mkfs.xfs; mkdir /run/stalled");
    let mounts = disks.map(|(serial, format, encrypt)| {
        format!("{{path: /mnt/{serial}, disk: {{serial: {serial}}}, format: {format}, encrypt: {encrypt}}}")
    });

    let apply = machine.start_apply(&Machine::spec(&mounts.join(", ")));
    wait_until("(($(ls /run/stalled | wc -l) == 4))");
    vm(&["cut"]).ok();
    vm(&["boot"]).ok();
    apply.wait().ok();

    for (serial, format, encrypt) in disks {
        let path = format!("/mnt/{serial}");
        assert_eq!(mounted(&path), format!("{format} on {serial}"));
        let outermost = on(&format!("blkid --probe -o value -s TYPE {}", device(serial)));
        assert_eq!(outermost, if encrypt { "crypto_LUKS" } else { format });
        write_marker(&path);
        assert_marker(&path);
    }
    machine.mount("").ok();
    on(&format!("e2fsck -fn {}; xfs_repair -n {}", device("P1"), device("P2")));
    on("rm /usr/local/sbin/mkfs.*");
}
