//! A cluster as an earlier release left it, taken over by this one. `tests/fixtures/record` made the files.

use std::fs;
use std::process::Command;

use drover_tests::lab::{self, lab, on, repository};
use drover_tests::{Cluster, Coordinator, eventually, kube, run, stays};

const FIXTURE: &str = "tests/fixtures/cluster-66d3f95";
const NODES: [&str; 2] = ["cp", "n1"];

fn running() -> String {
    let units = "systemctl show --property InvocationID kubelet containerd";
    on("cp", &format!("{units}; pidof etcd kube-apiserver kube-scheduler"))
        + &on("n1", &format!("{units}; grep ' /mnt/' /proc/self/mountinfo; cat /mnt/scratch/file"))
}

#[test]
fn the_upgrade_opens_everything_and_restarts_and_unmounts_nothing() {
    let _turn = Cluster::with(&[]);
    let fixture = repository(FIXTURE);
    let disk = drover_tests::disk::Disk::blank("n1", 19);
    for (node, file) in [("cp", "cp.tar.gz"), ("n1", "n1.tar.gz"), ("n1", "disk.gz")] {
        lab(&["copy", node, fixture.join(file).to_str().unwrap(), &format!("/root/{file}")]).ok();
    }
    disk.run("zcat /root/disk.gz >$disk");
    for node in NODES {
        on(node, &format!("tar --extract --file /root/{node}.tar.gz --directory /"));
    }
    // What a boot would do with those files.
    on("n1", "systemctl daemon-reload; systemctl start mnt-data.mount mnt-scratch.mount; echo kept >/mnt/scratch/file
              sysctl --quiet --load /etc/sysctl.d/zz-drover.conf; systemctl restart containerd kubelet");
    assert_eq!(kube::configz("n1")["maxPods"], 90);
    let before = running();

    let mut coordinator = Coordinator::stopped("10.77.0.1", &[]);
    coordinator.address = "10.77.0.1:7443".into();
    fs::create_dir(coordinator.data()).unwrap();
    let mut copy = Command::new("install");
    run(
        copy.args(["--mode", "600", "drover.db", "secrets.key"])
            .arg(coordinator.data())
            .current_dir(&fixture),
        "",
    )
    .ok();
    coordinator.restart();
    NODES.iter().for_each(|node| drop(on(node, "systemctl start drover-agent")));
    eventually("both nodes are in sync", 90, || {
        NODES.iter().all(|it| {
            coordinator.node(it)["inSync"] == true && coordinator.node(it)["health"] == "healthy"
        })
    });
    stays("nothing is restarted or unmounted", 3, || running() == before);
    assert_eq!(on("n1", "cat /mnt/data/file /srv/old /srv/token"), "data\nours\na token");
    assert_eq!(kube::label("n1", "tier").unwrap(), "a");
    assert_eq!(coordinator.outcomes(), ["completed", "completed"]);
    coordinator.drover(&["secret", "list"]).ok().says(&["token", "login"]);
    coordinator.drover(&["status"]).ok().says(&[
        "stays in force",
        "/etc/sysctl.d/50-site.conf",
        "x-systemd.mount-timeout",
    ]);

    // The host's settings can still be taken off, and what they replaced comes back.
    let spec = fs::read_to_string(fixture.join("cluster.yaml")).unwrap();
    coordinator.apply(&spec).exits(2);
    let spec = spec
        .split("    host:")
        .next()
        .unwrap()
        .replace(", options: [x-systemd.mount-timeout=30]", "");
    coordinator.apply(&spec).ok();
    assert_eq!(
        on("n1", "cat /srv/* /mnt/data/file; ls /etc/systemd/system/containerd.service.d"),
        "theirs\ndata\nlab.conf"
    );
    assert!(!coordinator.drover(&["status"]).line().contains("stays in force"));
    coordinator.drover(&["rollback", "--yes"]).ok();
    assert_eq!(on("n1", "cat /srv/old /srv/token"), "ours\na token");
    on("n1", "systemctl stop drover-agent; umount /mnt/data");
    assert!(lab::runs_with("n1", "--max-pods=90"));
}
