use std::process::Command;

use drover_tests::run;
use drover_tests::vm::{Machine, NODE, device, on, raw};

use crate::VIRTIO;

const BUSY: [&str; 3] = ["LVM", "RAID", "SWAP"];

#[test]
fn disks_in_use_are_neither_formatted_nor_wiped() {
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &BUSY.map(|serial| (serial, VIRTIO)));
    let [lvm, raid, swap] = BUSY.map(device);
    on(&format!(
        "vgcreate group {lvm}; lvcreate --size 16M group
         mdadm --create /dev/md0 --run --level 1 --force --raid-devices 1 {raid}
         mkswap {swap}; swapon {swap}; udevadm settle"
    ));
    let root = device("ROOT");
    let fingerprints = || {
        // The root disk is being written to, so only its partition tables can be compared.
        let tables = on(&format!("sync; (head -c 1M {root}; tail -c 16K {root}) | md5sum"));
        (tables, run(Command::new("md5sum").args(BUSY.map(raw)), "").line())
    };
    let before = fingerprints();

    for serial in ["ROOT", "LVM", "RAID", "SWAP"] {
        let listed = machine.disk(serial);
        assert!(listed["eligible"] == false && listed["reason"] != "", "{listed}");
        machine
            .mount(&format!("{{path: /mnt/data, disk: {{serial: {serial}}}, format: xfs}}"))
            .exits(1)
            .says(&[serial]);
        machine
            .drover(&["disk", "wipe", NODE, serial, "--confirm", serial])
            .exits(1)
            .says(&[serial]);
    }
    assert_eq!(fingerprints(), before);

    // Out of use, the same command wipes them: it was the use that it refused.
    on(&format!(
        "vgchange --activate n group; mdadm --stop /dev/md0; swapoff {swap}; udevadm settle"
    ));
    for serial in BUSY {
        machine.drover(&["disk", "wipe", NODE, serial, "--confirm", serial]).ok();
        assert_eq!(on(&format!("wipefs --no-act {}", device(serial))), "");
        assert_eq!(machine.disk(serial)["eligible"], true);
    }
}
