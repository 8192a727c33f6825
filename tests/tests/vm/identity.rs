use drover_tests::vm::{Machine, NODE, device, mounted, on, raw, vm, wait_until, write};

use crate::{VIRTIO, assert_all_zeros, assert_marker, write_marker};

#[test]
fn a_mount_follows_its_disk_when_a_blank_one_takes_the_kernel_name() {
    const DATA: &str = "{path: /mnt/data, disk: {serial: A1}, format: ext4}";
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("A1", "nvme")]);
    machine.add_disks("64M", &[("B2", "nvme")]);
    machine.mount(DATA).ok();
    write_marker("/mnt/data");
    let old_name = device("A1");

    machine.stop_drover();
    vm(&["halt"]).ok();
    vm(&["unplug", "A1"]).ok();
    vm(&["plug", "A1"]).ok();
    vm(&["boot"]).ok();
    wait_until("mountpoint -q /mnt/data");
    on("udevadm settle");
    assert_eq!(device("B2"), old_name);
    assert_eq!(mounted("/mnt/data"), "ext4 on A1");

    machine.start_drover();
    machine.mount(DATA).ok();
    assert_eq!(mounted("/mnt/data"), "ext4 on A1");
    assert_marker("/mnt/data");
    assert_eq!(machine.disk("A1")["mount"], "/mnt/data");
    assert_eq!(machine.disk("B2")["eligible"], true);
    on("sync");
    assert_all_zeros("B2");
}

#[test]
fn a_format_and_a_wipe_that_udev_did_not_notice_are_announced() {
    const RULE: &str = "/run/udev/rules.d/99-unwatched.rules";
    let mut machine = Machine::enrolled();
    write(RULE, "SUBSYSTEM==\"block\", OPTIONS:=\"nowatch\"\n");
    on("udevadm control --reload");
    machine.add_disks("64M", &[("U1", VIRTIO)]);
    let known_to_udev = || on(&format!("udevadm settle; lsblk -no FSTYPE {}", device("U1")));
    on(&format!("mkswap {}", device("U1")));
    assert_eq!(known_to_udev(), "");
    on(&format!("wipefs --all {0}; dd if=/dev/zero of={0} bs=1M count=1 conv=fsync", device("U1")));

    machine.mount("{path: /mnt/data, disk: {serial: U1}, format: ext4}").ok();
    assert_eq!(mounted("/mnt/data"), "ext4 on U1");
    machine.mount("").ok();
    machine.spawn(&["disk", "wipe", NODE, "U1"], "U1\n").wait().ok();
    assert_eq!(known_to_udev(), "");
    on(&format!("rm {RULE}; udevadm control --reload"));
}

#[test]
fn disks_are_selected_by_what_lsblk_shows_and_folders_are_named_by_serial() {
    let mut machine = Machine::enrolled();
    machine.add_disks(
        "64M",
        &[
            ("S1", "scsi-hd,product=Spinner,wwn=0x5000c500000000a1"),
            ("S2", "scsi-hd,product=Shelf"),
            ("S3", "scsi-hd,product=Shelf"),
            ("S4", "scsi-hd,product=Spinner,wwn=0x5000c500000000a4"),
            ("S5", "scsi-hd,product=Spinner"),
            ("N1", "nvme"),
        ],
    );
    let shown = |column, serial| on(&format!("lsblk --noheadings -o {column} {}", device(serial)));
    machine
        .mount("{path: /mnt/one, disk: {model: Shelf}, format: ext4}")
        .exits(1)
        .says(&["S2", "S3"]);
    machine
        .mount(&format!(
            "{{path: /mnt/wwid, disk: {{wwid: '{}'}}, format: ext4}}, \
             {{path: /mnt/model, disk: {{model: '{}', rotational: false}}, format: ext4}}, \
             {{path: /mnt/serial, disk: {{serial: S5}}, format: ext4}}, \
             {{path: /mnt/shelf, disk: {{model: Shelf, each: true}}, format: ext4}}",
            shown("WWN", "S1"),
            shown("MODEL", "N1"),
        ))
        .ok();
    assert_eq!(on("echo /mnt/shelf/*"), "/mnt/shelf/S2 /mnt/shelf/S3");
    for (folder, serial) in
        [("wwid", "S1"), ("model", "N1"), ("serial", "S5"), ("shelf/S2", "S2"), ("shelf/S3", "S3")]
    {
        assert_eq!(mounted(&format!("/mnt/{folder}")), format!("ext4 on {serial}"));
    }
    on("sync");
    assert_all_zeros("S4");

    let listed = machine.disk("S1");
    assert_eq!(format!("/dev/{}", listed["name"].as_str().unwrap()), device("S1"));
    assert_eq!(listed["uuid"], shown("UUID", "S1"));
    assert_eq!(listed["identity"], "S1");
    assert_eq!(listed["model"], "Spinner");
    assert_eq!(listed["sizeBytes"], 64 << 20);
    assert!(listed["wwid"].as_str().unwrap().ends_with("5000c500000000a1"), "{listed}");
}

#[test]
fn a_copy_with_another_serial_is_not_mounted_at_boot() {
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("REAL", VIRTIO), ("REAL2", VIRTIO)]);
    machine.mount("{path: /mnt/data, disk: {serial: REAL}, format: ext4}").ok();
    write_marker("/mnt/data");
    machine.stop_drover();
    on(&format!("dd if={} of={} bs=1M conv=fsync", device("REAL"), device("REAL2")));
    let before = std::fs::read(raw("REAL2")).unwrap();
    vm(&["reboot"]).ok();
    wait_until("[[ $(journalctl --boot --unit 'drover-check-*') == *'unplug that copy'* ]]");
    on("! mountpoint -q /mnt/data");
    machine.start_drover();
    machine.await_status(&["is not the disk REAL"]);
    assert!(std::fs::read(raw("REAL2")).unwrap() == before);
    on(&format!("wipefs --all {}", device("REAL2")));
    on("udevadm trigger --settle --subsystem-match=block");
    wait_until("mountpoint -q /mnt/data");
    assert_eq!(mounted("/mnt/data"), "ext4 on REAL");
}

#[test]
fn a_removable_or_remote_disk_is_taken_only_by_its_serial() {
    let mut machine = Machine::enrolled();
    machine.add_disks("64M", &[("FIXED", "scsi-hd"), ("STICK", "scsi-hd,removable=on")]);
    // The machine serves itself a disk over NVMe/TCP.
    on("modprobe -a nvmet-tcp nvme-tcp; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
        truncate --size 64M /root/served; cd /sys/kernel/config/nvmet; mkdir -p subsystems/san/namespaces/1 ports/1
        echo SAN1 >subsystems/san/attr_serial; echo 1 >subsystems/san/attr_allow_any_host
        echo -n /root/served >subsystems/san/namespaces/1/device_path; echo 1 >subsystems/san/namespaces/1/enable
        cd ports/1; echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr; echo 4420 >addr_trsvcid
        ln -s /sys/kernel/config/nvmet/subsystems/san subsystems/san
        echo -n transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=san >/dev/nvme-fabrics");
    wait_until("lsblk -dno SIZE /dev/nvme*n1 | grep -q 64M");

    let shelf = "{path: /mnt/all, disk: {maxSize: 1Gi, each: true}, format: ext4}";
    machine.mount(shelf).ok();
    assert_eq!(on("echo /mnt/all/*"), "/mnt/all/FIXED");
    for (serial, why) in [("STICK", "is removable"), ("SAN1", "is remote")] {
        assert!(
            machine.disk(serial)["reason"].as_str().unwrap().contains(why),
            "{}",
            machine.disk(serial)
        );
    }
    on("sync; cmp --bytes 64M /dev/zero /root/served");
    assert_all_zeros("STICK");

    machine
        .mount(&format!("{shelf}, {{path: /mnt/stick, disk: {{serial: STICK}}, format: ext4}}"))
        .ok();
    assert_eq!(mounted("/mnt/stick"), "ext4 on STICK");
    on(
        "for it in /sys/class/nvme/*/delete_controller; do echo 1 >$it; done; rm /sys/kernel/config/nvmet/ports/1/subsystems/san",
    );
}
