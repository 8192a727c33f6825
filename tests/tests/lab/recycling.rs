//! A volume is a filesystem and a folder in it, and a claim's files reach no other claim.

use drover_tests::disk::{self, Disk};
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{on, try_on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::json;

const DISCOVER: &str = "{discover: /mnt/disks, storageClass: found}";

fn await_release() {
    eventually("it is released", 30, || {
        disk::volumes().iter().any(|it| it["status"]["phase"] == "Released")
    });
}

#[test]
fn a_recycle_empties_only_the_filesystem_that_the_claim_had() {
    let cluster = Cluster::with(&["n3"]);
    let (had, other) = (Disk::blank("n3", 32), Disk::blank("n3", 32));
    had.run("mkfs.ext4 -q $disk; mount --mkdir $disk /mnt/disks/a");
    other.run("mkdir /srv/theirs; echo kept >/srv/theirs/file; mkfs.ext4 -q -d /srv/theirs $disk");
    cluster.apply(&cluster.spec(&format!("volumes: [{DISCOVER}]"), "")).ok();
    let volume = disk::claim("db", "found");
    let recycle = || {
        cluster.drover(&[
            "volume",
            "recycle",
            volume["metadata"]["name"].as_str().unwrap(),
            "--yes",
        ])
    };
    disk::in_pod("db", "echo old >/data/file");
    disk::release("db");
    await_release();
    eventually("the pod has let go", 60, || {
        !on("n3", "cat /proc/self/mountinfo").contains("local-volume")
    });

    on("n3", "umount /mnt/disks/a");
    try_on("n3", "touch /mnt/disks/a/on-the-root-disk").exits(1);
    other.run("mount -o noatime $disk /mnt/disks/a; sync");
    let before = other.checksum();
    recycle().exits(1);
    assert_eq!(
        (on("n3", "sync; cat /mnt/disks/a/file"), other.checksum()),
        ("kept".into(), before)
    );

    had.run("umount /mnt/disks/a; mount $disk /mnt/disks/a");
    eventually("its own filesystem is recycled", 60, || recycle().code == Some(0));
    assert_eq!(on("n3", "ls -A /mnt/disks/a | grep -v lost+found || true"), "");
}

#[test]
fn a_folder_that_shows_another_volumes_files_is_not_published() {
    let cluster = Cluster::with(&["n3"]);
    let share = "{share: /srv/x/s, count: 1, storageClass: shared}";
    cluster.apply(&cluster.spec(&format!("volumes: [{share}]"), "")).ok();
    on(
        "n3",
        "mount --mkdir --bind /srv/x /mnt/disks/around; mount --mkdir --bind /etc /mnt/disks/system",
    );
    let adopting = DISCOVER.replace("found", "found, adopt: true");
    cluster.apply(&cluster.spec(&format!("volumes: [{share}, {adopting}]"), "")).ok();
    cluster.await_status(&["some of the same files", "which the node needs"]);
    assert!(disk::volume_paths().iter().all(|it| !it.starts_with("/mnt")));
}

#[test]
fn a_folder_that_is_bound_onto_itself_stays_writable_and_anothers_volume_in_it_stays_whole() {
    let cluster = Cluster::with(&["n3"]);
    on("n3", "mkdir -p /mnt/disks/a; mount --bind /mnt/disks/a /mnt/disks/a");
    cluster.apply(&cluster.spec(&format!("volumes: [{DISCOVER}]"), "")).ok();
    let volume = disk::claim("db", "found");
    disk::in_pod("db", "mkdir -p /data/theirs && echo kept >/data/theirs/file");
    let spec = json!({"hostPath": {"path": "/mnt/disks/a/theirs"}, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}});
    kube::create(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "theirs"}, "spec": spec}),
    );
    disk::release("db");
    await_release();
    let name = volume["metadata"]["name"].as_str().unwrap();
    cluster
        .drover(&["volume", "recycle", name, "--yes"])
        .exits(1)
        .says(&["PersistentVolume theirs"]);
    assert_eq!(on("n3", "cat /mnt/disks/a/theirs/file"), "kept");
}

#[test]
fn a_past_claim_is_remembered_across_a_restore_and_a_new_enrollment() {
    let mut cluster = Cluster::with(&["n3"]);
    let spec = cluster
        .spec("volumes: [{share: /srv/pool, count: 1, storageClass: shared, adopt: true}]", "");
    cluster.apply(&spec).ok();
    cluster.drover(&["backup", "saved"]).ok();
    disk::claim("db", "shared");
    disk::in_pod("db", "echo secret >/data/file");
    disk::release("db");
    await_release();
    kubectl(&["delete", "persistentvolumes", "--all"]).ok();
    let is_kept_back = |cluster: &Cluster| {
        cluster.await_connected(&["n3"]);
        cluster.apply(&spec).ok();
        stays("the files are not offered", 2, || disk::volumes().is_empty());
        cluster.drover(&["volumes"]).ok().says(&["released", "shop/db"]);
    };
    cluster.restore("saved");
    is_kept_back(&cluster);
    cluster.drover(&["node", "remove", "n3", "--yes"]).ok();
    on("n3", "systemctl stop drover-agent; rm -r /var/lib/drover-agent /etc/drover/claims");
    cluster.join("n3", &cluster.token(&[]), "").ok();
    is_kept_back(&cluster);
}
