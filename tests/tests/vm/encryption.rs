use std::process::Command;

use drover_tests::vm::{Machine, NODE, device, holds, mounted, on, raw, vm, wait_until};
use drover_tests::{eventually, run};

use crate::{MARKER, VIRTIO, assert_marker, assert_no_ordering_cycle, write_marker};

const SECRET: &str = "{path: /mnt/secret, disk: {serial: SECRET}, format: xfs, encrypt: true}";
const PLAIN: &str = "{path: /mnt/plain, disk: {serial: PLAIN}, format: ext4}";

fn shows_marker(serial: &str) -> bool {
    let found = run(Command::new("grep").args(["--quiet", MARKER]).arg(raw(serial)), "");
    assert_eq!(found.stderr, "");
    found.code == Some(0)
}

fn mebibytes(path: &str) -> u64 {
    on(&format!("echo $(($(stat --file-system --format '%b * %S' {path}) >> 20))")).parse().unwrap()
}

/// One test, since each enrollment and format takes half a minute when emulated.
#[test]
fn the_life_of_an_encrypted_disk() {
    let mut machine = Machine::enrolled();
    machine.add_disks("512M", &[("SECRET", VIRTIO), ("PLAIN", VIRTIO)]);
    machine.mount(&format!("{SECRET}, {PLAIN}")).ok();
    assert_eq!(mounted("/mnt/secret"), "xfs on SECRET");
    on(&format!("cryptsetup isLuks --type luks2 {}", device("SECRET")));
    write_marker("/mnt/secret");
    write_marker("/mnt/plain");
    assert!(shows_marker("PLAIN") && !shows_marker("SECRET"));

    opens_at_boot_without_drover(&mut machine);
    grows_with_its_disk();
    comes_back_after_it_was_pulled();
    is_closed_and_kept_while_out_of_the_spec(&machine);
    its_key_outlives_the_node_and_the_coordinator(&mut machine);
}

fn opens_at_boot_without_drover(machine: &mut Machine) {
    machine.stop_drover();
    vm(&["reboot"]).ok();
    wait_until("mountpoint -q /mnt/secret && mountpoint -q /mnt/plain");
    assert_marker("/mnt/secret");
    assert_marker("/mnt/plain");
    assert!(!holds("pgrep drover-agent"));
    assert_no_ordering_cycle();
    machine.start_drover();
}

fn its_key_outlives_the_node_and_the_coordinator(machine: &mut Machine) {
    machine.await_status(&["no backup has the newest keys to encrypted disks"]);
    machine.mount("").ok();
    machine.drover(&["node", "remove", NODE, "--yes"]).ok();
    machine.drover(&["backup", "saved"]).ok();
    machine.restore("saved");
    assert!(!machine.drover(&["status"]).line().contains("no backup"));

    on("systemctl stop drover-agent; rm -r /var/lib/drover-agent /etc/drover");
    on(&format!(
        "drover-agent join --server {} --token {}",
        machine.address,
        machine.token(&["--node", NODE])
    ));
    machine.await_connected();
    let adopting = SECRET.replace("true", "true, adopt: true");
    machine.mount(&adopting).exits(1).says(&["has no key for it"]);
    machine.drover(&["disk", "recovery-key", NODE, "SECRET", "--out", "recovery"]).ok();
    machine.drover(&["events"]).ok().says(&["was given the key to the disk SECRET"]);
    let own = on(&format!(
        "mkdir -p /etc/drover/keys; echo /etc/drover/keys/$(cryptsetup luksUUID {}).key",
        device("SECRET")
    ));
    vm(&["copy", machine.folder.path().join("recovery").to_str().unwrap(), &own]).ok();
    machine.mount(&adopting).ok();
    assert_marker("/mnt/secret");
}

#[test]
fn an_encrypted_runtime_folder_leaves_no_original_in_the_clear() {
    let mut machine = Machine::enrolled();
    machine.add_disks("512M", &[("IMAGES", VIRTIO)]);
    on("mkdir -p /var/lib/containerd/layer");
    write_marker("/var/lib/containerd/layer");
    machine
        .mount("{path: /var/lib/containerd, disk: {serial: IMAGES}, format: ext4, encrypt: true}")
        .ok();
    assert_marker("/var/lib/containerd/layer");
    assert_eq!(
        on(
            "mount --mkdir --bind /var/lib /run/beneath; find /run/beneath/containerd -name marker; umount /run/beneath"
        ),
        ""
    );
}

fn grows_with_its_disk() {
    let disks = [("SECRET", "/mnt/secret"), ("PLAIN", "/mnt/plain")];
    for (serial, path) in disks {
        assert!(mebibytes(path) <= 512);
        vm(&["grow", serial, "1G"]).ok();
    }
    for (_, path) in disks {
        eventually(&format!("{path} has grown"), 120, || mebibytes(path) > 900);
        assert_marker(path);
    }
}

fn comes_back_after_it_was_pulled() {
    on("sync");
    vm(&["unplug", "SECRET"]).ok();
    wait_until("[[ $(drover-agent status) == *SECRET* ]]");
    assert!(!holds("touch /mnt/secret/stray && sync /mnt/secret/stray"));
    vm(&["plug", "SECRET"]).ok();
    wait_until("touch /mnt/secret/new && sync /mnt/secret/new");
    assert_eq!(mounted("/mnt/secret"), "xfs on SECRET");
    assert_marker("/mnt/secret");
}

fn is_closed_and_kept_while_out_of_the_spec(machine: &Machine) {
    machine.mount(PLAIN).ok();
    assert!(!holds("mountpoint -q /mnt/secret"));
    assert_eq!(on("dmsetup ls --target crypt"), "No devices found");
    machine.mount(&format!("{SECRET}, {PLAIN}")).ok();
    assert_eq!(mounted("/mnt/secret"), "xfs on SECRET");
    assert_marker("/mnt/secret");
}
