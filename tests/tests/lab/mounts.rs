//! Mounts that the kubelet depends on, and paths that must not be mounted over.

use drover_tests::disk::Disk;
use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on, try_on};
use drover_tests::{Cluster, eventually, stays};

use crate::{FATAL, MUTE};

fn kubelet_runs(node: &str) -> bool {
    try_on(node, "systemctl is-active kubelet").code == Some(0)
}

fn source_of(node: &str, path: &str) -> String {
    try_on(node, &format!("findmnt --noheadings --output SOURCE --mountpoint {path}"))
        .stdout
        .trim()
        .into()
}

#[test]
fn a_required_disk_is_found_under_any_name_and_keeps_the_kubelet_down_while_it_is_missing() {
    let mut cluster = Cluster::with(&["n3"]);
    let mut disk = Disk::blank("n3", 32);
    on("n3", "mkdir -p /mnt/data/vol1");
    let mount = format!("path: /mnt/data, disk: {{{}}}, format: ext4", disk.selector());
    cluster.apply(&cluster.spec(&format!("mounts: [{{{mount}, required: true}}]"), "")).ok();
    on("n3", "echo kept >/mnt/data/keep.txt; sync");

    on(
        "n3",
        "systemctl stop drover-agent; systemctl stop mnt-data.mount; systemctl start mnt-data.mount",
    );
    assert!(!kubelet_runs("n3"));
    on("n3", "systemctl start drover-agent");
    eventually("the kubelet is back after a gap that the agent did not see", 20, || {
        kubelet_runs("n3")
    });

    cluster.kill();
    lab(&["cut", "n3"]).ok();
    disk.unplug();
    let stranger = Disk::blank("n3", 32);
    lab(&["boot", "n3"]).ok();
    eventually("the agent names the disk", 30, || {
        try_on("n3", "drover-agent status").text().contains("of /mnt/data is missing")
    });
    stays("the kubelet is down", 2, || !kubelet_runs("n3"));
    try_on("n3", "touch /mnt/data/lost || touch /mnt/data/vol1/lost").exits(1);
    disk.plug();
    eventually("the kubelet starts", 40, || kubelet_runs("n3"));
    assert_eq!(
        (source_of("n3", "/mnt/data"), on("n3", "cat /mnt/data/keep.txt")),
        (disk.device.clone(), "kept".into())
    );
    assert!(stranger.is_blank());

    cluster.restart();
    cluster.await_connected(&["n3"]);
    eventually("the node is healthy", 60, || cluster.node("n3")["health"] == "healthy");
    let (started, without) = (lab::invocation("n3"), cluster.spec("", ""));
    on("n3", "systemd-run --unit holder --working-directory /mnt/data sleep 600");
    cluster.apply(&without).exits(1).says(&["/mnt/data is busy"]);
    on(
        "n3",
        "test -e /etc/systemd/system/mnt-data.mount; test -e /mnt/data/keep.txt; systemctl stop holder",
    );
    cluster.spawn(&["apply", "--file", "-", "--yes", "--retry"], &without).wait().ok();
    assert_eq!((lab::invocation("n3"), disk.read("keep.txt")), (started, "kept".into()));
    on(
        "n3",
        "touch /mnt/data/free; ! grep -r 'Written by Drover' /etc/systemd /run/systemd/system*",
    );
}

#[test]
fn the_kubelets_and_containerds_folders_move_to_disks_and_back() {
    let cluster = Cluster::with(&["n5"]);
    let disks = [Disk::blank("n5", 2048), Disk::blank("n5", 4096)];
    let folders = ["/var/lib/kubelet", "/var/lib/containerd"];
    let mounts = folders.iter().zip(&disks).map(|(path, disk)| {
        format!("{{path: {path}, disk: {{{}}}, format: ext4}}", disk.selector())
    });
    let mounts = format!("mounts: [{}]", mounts.collect::<Vec<_>>().join(", "));
    kube::workload("DaemonSet", "logs", None, kube::only_on(&["n5"]));
    let sources = || folders.map(|folder| source_of("n5", folder));
    let daemon_answers = || {
        let token = "test -s /var/run/secrets/kubernetes.io/serviceaccount/token";
        let exec = ["exec", "daemonset/logs", "--", "sh", "-c", token];
        eventually("the DaemonSet's pod runs", 90, || kubectl(&exec).code == Some(0));
    };
    on(
        "n5",
        "echo first >/var/lib/kubelet/note; mount --mkdir -t tmpfs tmpfs /var/lib/kubelet/stuck",
    );
    on("n5", "systemd-run --unit holder --working-directory /var/lib/kubelet/stuck sleep 600");
    cluster.apply(&cluster.spec(&mounts, "canary: 2")).exits(1).says(&["busy", "rolled back"]);
    on(
        "n5",
        "systemctl is-active containerd kubelet; systemctl stop holder; umount /var/lib/kubelet/stuck",
    );

    cluster
        .apply(&cluster.spec(&format!("{mounts}, {FATAL}"), ""))
        .exits(1)
        .says(&["the kubelet died"]);
    assert_eq!(
        (sources(), disks[0].read("note")),
        ([String::new(), String::new()], "first".into())
    );
    assert!(kubelet_runs("n5"));

    on("n5", "echo second >/var/lib/kubelet/note");
    cluster
        .apply(&cluster.spec(&mounts, ""))
        .ok()
        .says(&["drain: n5", "while the folder is copied"]);
    assert_eq!(sources(), disks.each_ref().map(|disk| disk.device.clone()));
    assert_eq!(on("n5", "cd /var/lib/kubelet; cat note .drover-previous-*/note"), "second\nfirst");
    daemon_answers();
    assert!(on("n5", "systemctl show -p BindsTo kubelet").contains("var-lib-kubelet.mount"));

    on("n5", "echo third >/var/lib/kubelet/note");
    cluster.apply(&cluster.spec("", "")).ok();
    assert_eq!(
        (sources(), on("n5", "cat /var/lib/kubelet/note")),
        ([String::new(), String::new()], "third".into())
    );
    assert_eq!(disks[0].read("note"), "third");
    assert!(kube::is_ready("n5") && !kube::is_cordoned("n5"));
    on(
        "n5",
        "rm -r /var/lib/kubelet/{note,stuck} /var/lib/{kubelet,containerd}/.drover-previous-*",
    );
}

#[test]
fn no_mount_hides_files_or_follows_a_link() {
    let cluster = Cluster::with(&["n1"]);
    on(
        "n1",
        "mkdir -p /mnt/full/deep /mnt/empty/deep /srv/a/inner; touch /mnt/full/deep/file /srv/a/inner/file",
    );
    on("n1", "ln -s /etc /mnt/link; ln -s /etc /srv/a/link");
    let apply = |settings: &str| cluster.apply(&cluster.spec(settings, ""));
    let tmpfs = |path: &str| format!("{{path: {path}, tmpfs: {{}}}}");
    apply(&format!("mounts: [{}]", tmpfs("/mnt/full")))
        .exits(1)
        .says(&["would hide", "/mnt/full/deep/file"]);
    apply(&format!("mounts: [{}]", tmpfs("/mnt/link/x"))).exits(1).says(&["symbolic link"]);
    apply("volumes: [{share: /mnt/link/x, count: 1, storageClass: a}]")
        .exits(1)
        .says(&["symbolic link"]);
    // What another new mount brings can be seen only once that is mounted.
    for (path, why) in [("/mnt/a/inner", "would hide"), ("/mnt/a/link/x", "symbolic link")] {
        apply(&format!("mounts: [{{path: /mnt/a, bind: /srv/a}}, {}]", tmpfs(path)))
            .exits(1)
            .says(&[why]);
    }
    on("n1", "test ! -e /etc/x");
    apply(&format!("mounts: [{}]", tmpfs("/mnt/empty"))).ok();
}

#[test]
fn a_plan_does_not_take_a_mount_on_trial_for_someone_elses() {
    let cluster = Cluster::with(&["n1"]);
    let mount = "mounts: [{path: /mnt/a, tmpfs: {}}]";
    let apply = cluster.start_apply(&cluster.spec(&format!("{mount}, {MUTE}"), ""));
    cluster.await_status(&["n1: waits for the new kubelet to renew its Lease"]);
    assert!(!lab::mounted("n1", "/mnt/a").is_empty());
    cluster.plan(&cluster.spec(mount, "")).ok();
    cluster.drover(&["rollback", "--yes"]).ok();
    apply.wait().exits(1);
    assert_eq!(lab::mounted("n1", "/mnt/a"), "");
}
