use drover_tests::vm::{Machine, on, vm};

use crate::VIRTIO;

#[test]
fn with_selinux_a_published_mount_gets_the_container_label() {
    let mut machine = Machine::enrolled();
    vm(&["reboot", "security=selinux"]).ok();
    assert_eq!(on("cat /sys/fs/selinux/enforce"), "0");
    machine.await_connected();
    machine.add_disks("64M", &[("SHARED", VIRTIO), ("OWN", VIRTIO)]);
    machine
        .mount(
            "{path: /mnt/shared, disk: {serial: SHARED}, format: ext4, publish: {storageClass: fast}}, \
             {path: /mnt/own, disk: {serial: OWN}, format: ext4}",
        )
        .ok();
    let label = |path| on(&format!("mountpoint -q {path}; stat --format %C {path} | cut -d: -f3"));
    assert_eq!(label("/mnt/shared"), "container_file_t");
    assert_ne!(label("/mnt/own"), "container_file_t");
}
