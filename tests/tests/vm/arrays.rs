use drover_tests::eventually;
use drover_tests::vm::{Machine, NODE, device, holds, on, vm, wait_until, write};

use crate::{VIRTIO, assert_all_zeros, assert_marker, assert_no_ordering_cycle, write_marker};

const SHELF: &str = "scsi-hd,product=Shelf";

/// The level, and the serials of the members that have all of their data.
#[track_caller]
fn array_at(path: &str) -> String {
    on(&format!(
        "source=$(findmnt --noheadings --output SOURCE --mountpoint {path})
         md=/sys/block/$(lsblk --inverse --noheadings --raw --output KNAME $source | grep -m1 ^md)/md
         echo $(<$md/level) $(for member in $md/dev-*; do
           if grep -q in_sync $member/state; then lsblk -dno SERIAL /dev/${{member##*-}} || true; fi
         done | sort)"
    ))
}

#[track_caller]
fn await_status(machine: &Machine, words: &str) {
    eventually(words, 90, || machine.drover(&["status"]).text().contains(words));
}

#[track_caller]
fn wipe(machine: &Machine, serial: &str) {
    machine.drover(&["disk", "wipe", NODE, serial, "--confirm", serial]).ok();
}

#[test]
fn a_mirror_outlives_a_pulled_disk_and_a_boot_without_it_and_is_rebuilt() {
    const MIRROR: &str = "{path: /mnt/data, disk: {model: Shelf, raid: 1}, format: ext4}";
    let mut machine = Machine::enrolled();
    machine.add_disks("96M", &[("M1", SHELF), ("M2", SHELF), ("OTHER", VIRTIO)]);
    machine.mount(MIRROR).ok().says(&["M1", "M2", "RAID 1"]);
    write_marker("/mnt/data");
    wait_until("! grep -q resync /proc/mdstat");
    assert_eq!(array_at("/mnt/data"), "raid1 M1 M2");

    vm(&["unplug", "M1"]).ok();
    write_marker("/mnt/data");
    await_status(&machine, "degraded, with 1 of 2 copies: it lacks M1");
    machine.drover(&["disk", "replace", NODE, "M2", "--yes"]).exits(1).says(&["only whole copy"]);

    // udev now starts no array, and the agent is off.
    let rules = on("cat /etc/mdadm/mdadm.conf");
    write("/etc/mdadm/mdadm.conf", "AUTO -all\n");
    machine.stop_drover();
    vm(&["reboot"]).ok();
    wait_until("mountpoint -q /mnt/data");
    assert_marker("/mnt/data");
    assert_no_ordering_cycle();
    write("/etc/mdadm/mdadm.conf", &rules);
    machine.start_drover();

    machine.add_disks("64M", &[("SMALL", SHELF)]);
    machine.drover(&["disk", "replace", NODE, "M1", "--yes"]).ok();
    machine.mount(MIRROR).ok().says(&["SMALL", "too small"]);
    machine.add_disks("96M", &[("M3", SHELF)]);
    machine.mount(MIRROR).ok().says(&["M3"]);
    eventually("it is rebuilt", 60, || array_at("/mnt/data") == "raid1 M2 M3");
    eventually("all is well", 60, || !machine.drover(&["status"]).text().contains("degraded"));

    // M3 drops out with no agent to see it, and then has old files. Neither it nor M1 may stand in for the array.
    machine.stop_drover();
    assert!(holds("systemctl is-active 'drover-array-*-members.service'"));
    vm(&["unplug", "M3"]).ok();
    on("echo newer >/mnt/data/newer; sync");
    vm(&["halt"]).ok();
    vm(&["unplug", "M2"]).ok();
    vm(&["plug", "M3"]).ok();
    vm(&["boot"]).ok();
    wait_until("journalctl --boot --quiet --grep 'has only old files; bring back M2'");
    assert!(!holds("mountpoint -q /mnt/data"));
    machine.start_drover();
    let boot_with = |out: &str, only: &str| {
        vm(&["halt"]).ok();
        vm(&["unplug", out]).ok();
        vm(&["plug", only]).ok();
        vm(&["boot"]).ok();
    };
    for (out, outdated) in [("M3", "M1"), ("M1", "M3")] {
        boot_with(out, outdated);
        machine.await_connected();
        wait_until(
            "grep -q 'active.*raid1' /proc/mdstat && journalctl --boot --quiet --grep 'has only old files; bring back M2'",
        );
        assert!(!holds("mountpoint -q /mnt/data"));
        machine
            .drover(&["disk", "replace", NODE, "M2", "--yes"])
            .exits(1)
            .says(&["only whole copy"]);
    }
    await_status(&machine, "has only old files");
    boot_with("M3", "M2");
    machine.await_connected();
    wait_until("mountpoint -q /mnt/data");
    assert_eq!(on("cat /mnt/data/newer"), "newer");
    assert_marker("/mnt/data");
    ["SMALL", "OTHER"].into_iter().for_each(assert_all_zeros);
}

#[test]
fn a_stripe_keeps_its_files_through_a_new_name_and_a_removal_and_is_never_made_anew() {
    const STRIPE: &str =
        "{path: /mnt/fast, disk: {model: Shelf, raid: 0}, format: xfs, encrypt: true}";
    let mut machine = Machine::enrolled();
    machine.add_disks("256M", &[("S1", SHELF), ("S2", SHELF), ("USED", SHELF)]);
    on(&format!("mkswap {}", device("USED")));
    machine.mount(STRIPE).exits(1).says(&["USED", "swap"]);
    ["S1", "S2"].into_iter().for_each(assert_all_zeros);
    vm(&["unplug", "USED"]).ok();
    machine.mount(STRIPE).ok();
    assert_eq!(array_at("/mnt/fast"), "raid0 S1 S2");
    write_marker("/mnt/fast");
    machine.mount(&STRIPE.replace("raid: 0", "raid: 1")).exits(1).says(&["does not convert"]);
    machine.drover(&["disk", "wipe", NODE, "S1", "--confirm", "S1"]).exits(1);

    machine.mount("").ok();
    on(&format!(
        "mdadm --stop --scan; mdadm --assemble /dev/md7 {} {}",
        device("S1"),
        device("S2")
    ));
    machine.mount(STRIPE).ok().says(&["mounted as it is"]);
    assert_marker("/mnt/fast");

    vm(&["unplug", "S2"]).ok();
    await_status(&machine, "bring that back and reboot");
    vm(&["halt"]).ok();
    vm(&["plug", "S2"]).ok();
    vm(&["boot"]).ok();
    wait_until("mountpoint -q /mnt/fast");
    assert_marker("/mnt/fast");

    vm(&["halt"]).ok();
    vm(&["unplug", "S2"]).ok();
    vm(&["disk", "S2", "256M", SHELF]).ok();
    vm(&["plug", "S2"]).ok();
    vm(&["boot"]).ok();
    await_status(&machine, "the array of /mnt/fast is not mounted");
    machine.mount(STRIPE).ok();
    assert_all_zeros("S2");

    machine.drover(&["disk", "replace", NODE, "S2", "--yes"]).ok().says(&["whole array"]);
    machine.mount(STRIPE).ok().says(&["no free disk matches"]);
    assert_all_zeros("S2");
    ["S1", "S2"].iter().for_each(|it| wipe(&machine, it));
    machine.mount(STRIPE).ok();
    assert_eq!(array_at("/mnt/fast"), "raid0 S1 S2");
}

#[test]
fn an_array_that_someone_else_made_is_used_only_with_adopt() {
    const MIRROR: &str = "{path: /mnt/data, disk: {model: Shelf, raid: 1}, format: ext4}";
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("H1", SHELF), ("H2", SHELF)]);
    on(&format!(
        "mdadm --create /dev/md0 --run --level 1 --raid-devices 2 {} {}; mkfs.ext4 -q /dev/md0
         mkdir -p /media/own; mount /dev/md0 /media/own",
        device("H1"),
        device("H2")
    ));
    write_marker("/media/own");
    let adopted = MIRROR.replace("ext4", "ext4, adopt: true");
    machine.mount(&adopted).exits(1).says(&["/media/own"]);
    on("umount /media/own");
    machine.mount(MIRROR).exits(1).says(&["adopt: true"]);
    machine.drover(&["disk", "wipe", NODE, "H1", "--confirm", "H1"]).exits(1).says(&["md0"]);
    machine.mount(&adopted).ok();
    assert_marker("/mnt/data");

    // A disk that still works leaves the array when it is retired.
    wait_until("! grep -q resync /proc/mdstat");
    machine.drover(&["disk", "replace", NODE, "H1", "--yes"]).ok();
    eventually("it has left", 60, || array_at("/mnt/data") == "raid1 H2");
    await_status(&machine, "put a blank disk in");
    wipe(&machine, "H1");
    machine.mount(&adopted).ok();
    eventually("it is rebuilt", 60, || array_at("/mnt/data") == "raid1 H1 H2");
    assert_marker("/mnt/data");
}

/// Until the next boot, leaves the array's header on the first disk only, and hangs.
const STALLING_MDADM: &str = r#"#!/bin/sh
[ -d /run/stalled ] && [ "$1" = --create ] || exec /usr/sbin/mdadm "$@"
/usr/sbin/mdadm "$@" && udevadm settle && /usr/sbin/mdadm --stop "$2" || exit
for last; do :; done
dd if=/dev/zero of="$last" bs=1M count=1 conv=fsync
touch /run/stalled/$$
sleep infinity
"#;

#[test]
fn an_array_that_a_power_cut_interrupts_is_made_after_the_boot() {
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("C1", SHELF), ("C2", SHELF)]);
    write("/usr/local/sbin/mdadm", STALLING_MDADM);
    on("mkdir /run/stalled; sync");
    let spec = Machine::spec("{path: /mnt/fast, disk: {model: Shelf, raid: 0}, format: ext4}");
    let apply = machine.start_apply(&spec);
    wait_until("(($(ls /run/stalled | wc -l) == 1))");
    vm(&["cut"]).ok();
    vm(&["boot"]).ok();
    apply.wait().ok();
    assert_eq!(array_at("/mnt/fast"), "raid0 C1 C2");
    on("rm /usr/local/sbin/mdadm");
}

#[test]
fn only_ephemeral_mounts_are_made_anew_when_their_disks_come_back_blank() {
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("I1", SHELF), ("I2", SHELF), ("KEPT", VIRTIO)]);
    machine.add_disks("80M", &[("V1", VIRTIO)]);
    let mounts = "{path: /mnt/scratch, disk: {model: Shelf, raid: 0}, format: ext4, ephemeral: true}, \
        {path: /mnt/cache, disk: {minSize: 70Mi, maxSize: 90Mi}, format: ext4, encrypt: true, ephemeral: true}, \
        {path: /mnt/kept, disk: {serial: KEPT}, format: ext4}";
    let shared = "], volumes: [{share: /mnt/scratch/pv, count: 2, storageClass: scratch}]}";
    let spec = Machine::spec(mounts).replace("]}\n", &format!("{shared}\n"));
    machine.apply(&spec).ok();
    // It may be a pod's, and was there all along.
    machine.add_disks("64M", &[("BESIDE", SHELF)]);
    wait_until("grep -q BESIDE /etc/drover/bystanders.json");
    ["/mnt/scratch", "/mnt/cache"].into_iter().for_each(write_marker);
    vm(&["reboot"]).ok();
    wait_until("mountpoint -q /mnt/scratch && mountpoint -q /mnt/cache");
    ["/mnt/scratch", "/mnt/cache"].into_iter().for_each(assert_marker);

    // As after a cloud's stop and start: one disk is still there, one is blank, and two are others.
    machine.kill();
    vm(&["halt"]).ok();
    ["I2", "V1", "KEPT"].iter().for_each(|it| drop(vm(&["unplug", it]).ok()));
    machine.plug_blank_disks("64M", &[("I9", SHELF), ("KEPT", VIRTIO)]);
    machine.plug_blank_disks("80M", &[("V9", VIRTIO)]);
    machine.plug_blank_disks("96M", &[("LARGER", SHELF)]);
    vm(&["boot"]).ok();
    wait_until("test -d /mnt/scratch/pv/vol2");
    assert_eq!(array_at("/mnt/scratch"), "raid0 I1 I9");
    assert!(!holds("test -e /mnt/scratch/marker"));
    // With no `model`, it takes the coordinator to say that the disk is nobody's.
    assert_all_zeros("V9");
    machine.restart();
    wait_until("mountpoint -q /mnt/cache");
    write_marker("/mnt/cache");

    machine.stop_drover();
    vm(&["reboot"]).ok();
    wait_until("mountpoint -q /mnt/scratch && mountpoint -q /mnt/cache");
    assert_marker("/mnt/cache");
    machine.start_drover();
    ["KEPT", "LARGER", "BESIDE"].into_iter().for_each(assert_all_zeros);
    machine
        .plan(&spec.replace(", ephemeral: true", ""))
        .exits(1)
        .says(&["come back on other disks"]);
}

#[test]
fn a_volume_group_gets_blank_disks_only_and_loses_no_volume() {
    let groups = |groups: &str| {
        Machine::spec("").replace("mounts: []", &format!("volumeGroups: [{groups}]"))
    };
    let disks_of = |group: &str| {
        on(&format!(
            "echo $(pvs --noheadings -o pv_name -S vg_name={group} | xargs lsblk -dno SERIAL | sort)"
        ))
    };
    const GROUP: &str = "{name: topolvm, disk: {model: Shelf}}";
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("G1", SHELF), ("PODS", SHELF), ("OWN", VIRTIO)]);
    // As the kubelet pins a pod's block volume.
    let pin = on(&format!("losetup --find --show {}", device("PODS")));
    machine.apply(&groups(GROUP)).exits(1).says(&["PODS", "in use by loop"]);
    on(&format!("vgcreate own {}", device("OWN")));
    machine.apply(&groups("{name: own, disk: {serial: G1}}")).exits(1).says(&["adopt: true"]);
    machine
        .apply(&groups("{name: topolvm, disk: {serial: G1}}"))
        .ok()
        .says(&["G1", "physical volume"]);
    on("lvcreate --name claim --size 16M topolvm; mkfs.ext4 -q /dev/topolvm/claim");

    machine.add_disks("64M", &[("G2", SHELF), ("G3", SHELF)]);
    machine.apply(&groups(GROUP)).ok();
    assert_eq!(disks_of("topolvm"), "G1 G2 G3");

    vm(&["unplug", "G2"]).ok();
    await_status(&machine, "G2 of the volume group");
    machine.drover(&["disk", "replace", NODE, "G2", "--yes"]).ok();
    wait_until("(($(vgs --noheadings -o pv_count topolvm) == 2))");
    machine.drover(&["disk", "replace", NODE, "G1", "--yes"]).ok();
    await_status(&machine, "pvmove");
    assert_eq!(disks_of("topolvm"), "G1 G3");
    assert_eq!(on(&format!("echo $(pvs --noheadings -o pv_allocatable {})", device("G1"))), "");
    on("vgchange --activate n topolvm");
    machine
        .drover(&["disk", "wipe", NODE, "G1", "--confirm", "G1"])
        .exits(1)
        .says(&["holds volumes"]);
    on("vgchange --activate y topolvm");
    on(&format!("pvmove --interval 1 {}", device("G1")));
    eventually("it has left", 60, || disks_of("topolvm") == "G3");

    machine.apply(&groups("")).ok();
    on("e2fsck -fn /dev/topolvm/claim");
    on(&format!("losetup --detach {pin}"));
    machine.apply(&groups("{name: topolvm, disk: {serial: G3}}")).ok();
    on("e2fsck -fn /dev/topolvm/claim; vgchange --activate n");
    assert_all_zeros("PODS");
}
