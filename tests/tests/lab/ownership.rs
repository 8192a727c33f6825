//! A disk is Drover's only if nobody else can have it, and only while it is surely the same disk.

use drover_tests::disk::Disk;
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::{Value, json};

const ALL: &str = "mounts: [{path: /mnt/d, disk: {minSize: 1Mi, each: true}, format: ext4}]";

#[test]
fn a_disk_that_kubernetes_has_for_someone_else_is_not_touched() {
    let cluster = Cluster::with(&["n1"]);
    let disks = [32, 33, 34].map(|mib| Disk::blank("n1", mib));
    disks[1].run("ln -s $disk /srv/by-id");
    let affinity = kube::only_on(&["n1"])["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].take();
    for (name, path) in [("direct", &*disks[0].device), ("linked", "/srv/by-id")] {
        let spec = json!({"volumeMode": "Block", "local": {"path": path}, "nodeAffinity": {"required": affinity},
                          "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "32Mi"}});
        kube::create(
            &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}),
        );
    }
    let attach = |volumes: Value| {
        let patch = json!({"status": {"volumesAttached": volumes}}).to_string();
        kubectl(&[
            "patch",
            "node",
            "n1",
            "--subresource=status",
            "--type=merge",
            "--patch",
            &patch,
        ])
        .ok();
    };
    attach(json!([{"name": "kubernetes.io/csi/san.example.com^lun-0007", "devicePath": ""}]));
    let before = disks.each_ref().map(Disk::checksum);
    let refusal = cluster.apply(&cluster.spec(ALL, ""));
    attach(Value::Null);
    refusal.exits(1).says(&["PersistentVolume direct", "PersistentVolume linked", "lun-0007"]);
    cluster
        .drover(&["disk", "wipe", "n1", &disks[0].device, "--confirm", &disks[0].device])
        .exits(1);
    assert_eq!(disks.each_ref().map(Disk::checksum), before);

    let free =
        format!("mounts: [{{path: /mnt/d, disk: {{{}}}, format: ext4}}]", disks[2].selector());
    cluster.apply(&cluster.spec(&free, "")).ok();
    assert_eq!(disks.each_ref().map(Disk::is_blank), [true, true, false]);
}

#[test]
fn a_disk_that_two_nodes_see_is_neither_taken_nor_wiped() {
    let cluster = Cluster::with(&["n1", "n2"]);
    let mut disk = Disk::blank("n1", 32);
    disk.show_to("n2");
    cluster
        .apply(&cluster.spec(ALL, ""))
        .exits(1)
        .says(&["also attached to the node n1", "also attached to the node n2"]);
    assert!(disk.is_blank());

    disk.hide();
    let spec = |mounts: &str| {
        cluster
            .spec("", "")
            .replace("[n1, n2]", &format!("[{{name: n1, {ALL}}}, {{name: n2, {mounts}}}]"))
    };
    cluster.apply(&spec("")).ok();
    on("n1", "echo kept >$(echo /mnt/d/*)/file; sync");
    disk.show_to("n2");
    let (before, listed) = (disk.checksum(), cluster.drover(&["disks", "n2", "-o", "json"]).json());
    let identity = listed[0]["identity"].as_str().unwrap();
    cluster.drover(&["disk", "wipe", "n2", identity, "--confirm", identity]).exits(1).says(&["n1"]);
    cluster.apply(&spec(&ALL.replace("ext4", "ext4, adopt: true"))).exits(1).says(&["n1"]);
    assert_eq!((disk.checksum(), on("n1", "cat /mnt/d/*/file")), (before, "kept".into()));
    on("n1", "systemctl stop drover-agent; umount /mnt/d/*");
}

#[test]
fn a_copy_of_a_disk_is_not_mounted_in_its_place_at_a_boot_without_the_agent() {
    let cluster = Cluster::with(&["n2"]);
    let (mut disk, mut copy) = (Disk::blank("n2", 32), Disk::blank("n2", 64));
    let mounts =
        format!("mounts: [{{path: /mnt/data, disk: {{{}}}, format: ext4}}]", disk.selector());
    cluster.apply(&cluster.spec(&mounts, "")).ok();
    on("n2", "echo real >/mnt/data/file; sync; systemctl disable --now --quiet drover-agent");
    copy.run(&format!("dd if={} of=$disk conv=fsync status=none", disk.device));
    let before = copy.checksum();
    lab(&["cut", "n2"]).ok();
    lab(&["boot", "n2"]).ok();
    eventually("the boot has decided", 30, || {
        on("n2", "journalctl --boot").contains("unplug that copy")
    });
    assert_eq!(lab::mounted("n2", "/mnt/data"), "");
    on("n2", "systemctl start drover-agent");
    cluster.await_status(&["/mnt/data is not mounted", &copy.device]);

    disk.unplug();
    on("n2", "systemctl restart drover-agent");
    stays("the copy alone is not mounted either", 3, || lab::mounted("n2", "/mnt/data").is_empty());
    assert_eq!(copy.checksum(), before);
    disk.plug();
    copy.unplug();
    eventually("the disk is back", 60, || try_on("n2", "cat /mnt/data/file").stdout == "real\n");
}

#[test]
fn a_mount_below_does_not_bring_back_a_disk_that_has_left_or_is_retired() {
    let cluster = Cluster::with(&["n1"]);
    let disk = Disk::blank("n1", 32);
    let outer = format!("{{path: /mnt/p, disk: {{{}}}, format: ext4}}", disk.selector());
    let apply = |mounts: &str| {
        cluster
            .apply(
                &cluster.spec(&format!("mounts: [{{path: /mnt/p/in, tmpfs: {{}}}}, {mounts}]"), ""),
            )
            .ok()
    };
    let is_left_alone = || {
        let before = disk.checksum();
        on("n1", "systemctl restart drover-agent");
        stays("the disk is not mounted", 2, || lab::mounted("n1", "/mnt/p").is_empty());
        assert!(lab::mounted("n1", "/mnt/p/in").starts_with("tmpfs"));
        assert_eq!(disk.checksum(), before);
    };
    apply(&outer);
    apply("");
    is_left_alone();
    apply(&outer);
    cluster.drover(&["disk", "replace", "n1", &disk.tag("UUID"), "--yes"]).ok();
    is_left_alone();
}

#[test]
fn someones_files_are_not_set_aside_for_the_kubelets() {
    let cluster = Cluster::with(&["n1"]);
    let disk = Disk::blank("n1", 32);
    disk.run(
        "mkdir -p /srv/theirs; echo kept >/srv/theirs/file; mkfs.ext4 -q -d /srv/theirs $disk",
    );
    let (before, started) = (disk.checksum(), lab::invocation("n1"));
    for source in [format!("disk: {{{}}}", disk.selector()), "bind: /srv/theirs".into()] {
        let mounts = format!("mounts: [{{path: /var/lib/kubelet, {source}}}]");
        cluster.apply(&cluster.spec(&mounts, "")).exits(1).says(&["adopt: true"]);
    }
    assert_eq!((disk.checksum(), lab::invocation("n1")), (before, started));
    assert_eq!(on("n1", "ls -A /srv/theirs"), "file");
}

#[test]
fn a_disk_that_was_retired_after_the_backup_stays_retired() {
    let mut cluster = Cluster::with(&["n1"]);
    let disk = Disk::blank("n1", 32);
    let spec = cluster.spec(ALL, "");
    cluster.apply(&spec).ok();
    cluster.drover(&["backup", "saved"]).ok();
    cluster.drover(&["disk", "replace", "n1", &disk.tag("UUID"), "--yes"]).ok();
    let mounts =
        || on("n1", "findmnt --list --noheadings --output TARGET | grep -c ^/mnt/d || true");
    eventually("the disk is let go", 30, || mounts() == "0");
    let before = disk.checksum();

    cluster.restore("saved");
    cluster.await_connected(&["n1"]);
    let _spare = Disk::blank("n1", 33);
    cluster.apply(&spec).ok();
    assert_eq!((mounts(), disk.checksum()), ("1".into(), before));
    assert_eq!(try_on("n1", &format!("findmnt --source {}", disk.device)).stdout, "");
}
