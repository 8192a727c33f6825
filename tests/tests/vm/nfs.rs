use std::path::Path;

use drover_tests::api_server::ApiServer;
use drover_tests::eventually;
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

#[test]
fn a_folder_on_someone_elses_nfs_mount_is_not_published() {
    let mut machine = Machine::enrolled();
    let state = vm(&["dir"]).line();
    let api =
        ApiServer::start(&Path::new(&state).join("kubernetes"), &Path::new(&state).join("etcd"));
    let node =
        "{apiVersion: v1, kind: Node, metadata: {name: vm, labels: {kubernetes.io/hostname: vm}}}";
    api.kubectl(&["create", "--filename", "-"], &format!("---\n{node}")).ok();
    machine.options = vec!["--kubeconfig".into(), api.kubeconfig()];
    machine.restart();
    machine.await_connected();
    write("/etc/exports", "/shared 127.0.0.1(rw,no_root_squash,no_subtree_check)\n");
    on(
        "mkdir -p /shared /srv/nas; systemctl restart nfs-server; mount -t nfs4 127.0.0.1:/shared /srv/nas",
    );

    let volumes = "volumes: [{share: /srv/nas/v, count: 1, storageClass: a}, {share: /srv/own, count: 1, storageClass: a}]";
    machine.apply(&Machine::spec("").replace("mounts: []", volumes)).ok();
    let published = || {
        api.kubectl(&["get", "pv", "--output", "jsonpath={.items[*].spec.local.path}"], "").line()
    };
    eventually("the local folder is published", 60, || !published().is_empty());
    machine.await_status(&["/srv/nas/v/", "other machines may have its filesystem too"]);
    assert!(
        published().starts_with("/srv/own/") && !published().contains("/srv/nas"),
        "{}",
        published()
    );

    machine.mount("").ok();
    on("umount /srv/nas; systemctl stop nfs-server");
    machine.options.clear();
    machine.restart();
    machine.await_connected();
}
