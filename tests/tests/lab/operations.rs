//! Operations can be listed, paused, followed and called off.

use drover_tests::{Cluster, eventually, kube, lab, stays};
use serde_json::json;

#[test]
fn a_pools_reboot_is_paused_waited_for_and_called_off() {
    let mut cluster = Cluster::with(&["n1", "n2"]);
    cluster.apply(&cluster.spec("labels: {a: b}", "")).ok();
    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1"]));
    kube::disruption_budget("web", 1);
    let boots = || ["n1", "n2"].map(lab::boot_id);
    let before = boots();
    cluster.drover(&["node", "reboot", "--pool", "workers", "--yes", "--no-wait"]).ok();
    eventually("the list says what holds it up", 30, || {
        let list = cluster.drover(&["operations"]).line();
        list.contains("reboot 2 nodes") && list.contains("n1: draining: waits for")
    });
    cluster.drover(&["rollout", "wait", "--timeout", "1s"]).exits(1);

    cluster.drover(&["rollout", "pause"]).ok();
    eventually("n1 is back at work", 30, || !kube::is_cordoned("n1"));
    kube::kubectl(&["delete", "deployment/web", "pdb/web"]).ok();
    cluster.restart();
    cluster.await_connected(&["n1", "n2"]);
    stays("nothing is drained", 2, || !kube::is_cordoned("n1") && !kube::is_cordoned("n2"));
    let operation = cluster.json("operations")[0].clone();
    assert_eq!(operation["phase"], "paused");

    cluster.drover(&["operation", "cancel", &operation["id"].to_string()]).ok();
    cluster.drover(&["operation", "wait", &operation["id"].to_string()]).exits(1).says(&["called"]);
    assert_eq!(boots(), before);

    cluster.drover(&["node", "reboot", "n2", "--yes", "--no-wait"]).ok();
    cluster.drover(&["rollout", "wait"]).ok();
    assert!(boots()[0] == before[0] && boots()[1] != before[1] && kube::is_ready("n2"));
}

#[test]
fn a_release_that_the_node_cannot_take_fails_and_leaves_it_managed() {
    let cluster = Cluster::with(&["n1"]);
    let spec = cluster.spec("mounts: [{path: /mnt/a, tmpfs: {}}]", "");
    cluster.apply(&spec).ok();
    kube::bare_pod("stray", json!({"nodeName": "n1"}));
    let release = cluster.drover(&["node", "release", "n1", "--yes"]);
    release.exits(1).says(&["n1 is not released", "shop/stray"]);
    kube::kubectl(&["delete", "pod", "stray"]).ok();
    stays("it is not released later", 3, || !lab::mounted("n1", "/mnt/a").is_empty());
    assert_eq!(cluster.plan_json(&spec)["hasChanges"], false);
}
