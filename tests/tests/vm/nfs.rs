use drover_tests::vm::{Machine, on, vm, wait_until, write};

use crate::{assert_marker, assert_no_ordering_cycle, write_marker};

fn assert_mounted() {
    let found = on("findmnt --noheadings --raw --output FSTYPE,SOURCE --mountpoint /mnt/nfs");
    assert_eq!(found, "nfs4 127.0.0.1:/export");
    assert_marker("/mnt/nfs");
}

#[test]
fn an_nfs_mount_comes_back_at_boot_without_drover() {
    let mut machine = Machine::enrolled();
    write("/etc/exports", "/export 127.0.0.1(rw,no_root_squash,no_subtree_check)\n");
    // A server elsewhere would be up before this machine's network, and outlast its mounts.
    write(
        "/etc/systemd/system/nfs-server.service.d/first.conf",
        "[Unit]\nWants=remote-fs-pre.target\nBefore=remote-fs-pre.target\n",
    );
    on("mkdir /export; systemctl enable --now --quiet nfs-server");
    write_marker("/export");
    machine.mount("{path: /mnt/nfs, nfs: '127.0.0.1:/export', required: true}").ok();
    assert_mounted();

    machine.stop_drover();
    vm(&["reboot"]).ok();
    wait_until("mountpoint -q /mnt/nfs");
    assert_mounted();
    assert_no_ordering_cycle();
    on("echo written >/mnt/nfs/new; grep written /export/new");

    machine.start_drover();
    machine.mount("").ok();
    assert_marker("/export");
    on("systemctl disable --now --quiet nfs-server");
}
