use drover_tests::kube::{self, Cordons, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::json;

use crate::{THREE, max_pods};

const EVERYTHING: &str =
    "labels: {tier: a}, mounts: [{path: /mnt/a, tmpfs: {}}], kubelet: {args: {max-pods: 50}}";

#[test]
fn maintenance_drains_nodes_and_keeps_them_out() {
    let cluster = Cluster::with(&THREE);
    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1"]));
    let (pods, started) = (kube::pods(), lab::invocations(&["n1", "n2"]));
    let spec = cluster.spec(&max_pods(50), "");
    cluster
        .apply(&format!("{spec}maintenance: {{nodes: [n1], cidrs: [10.77.0.12/32]}}\n"))
        .ok()
        .says(&["n1 enters maintenance", "shop/web-"]);
    assert_eq!(THREE.map(kube::is_cordoned), [true, true, false]);
    assert!(kube::pods().keys().all(|name| !pods.contains_key(name)));
    assert_eq!(lab::invocations(&["n1", "n2"]), started);
    assert!(lab::runs_with("n3", "--max-pods=50"));
    kubectl(&["uncordon", "n1"]).ok();
    eventually("n1 is out again", 10, || kube::is_cordoned("n1"));

    cluster.apply(&spec).ok();
    assert_eq!(THREE.map(kube::is_cordoned), [false; 3]);
    assert!(THREE.iter().all(|node| lab::runs_with(node, "--max-pods=50")));
}

#[test]
fn a_reboot_drains_and_stays_within_the_budget() {
    let cluster = Cluster::with(&["n1", "n2"]);
    cluster.apply(&cluster.spec(&max_pods(50), "")).ok();
    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1", "n2"]));
    let (boots, pods, cordons) = (THREE.map(lab::boot_id), kube::pods(), Cordons::watch());
    cluster
        .drover(&["node", "reboot", "--pool", "workers", "--yes"])
        .ok()
        .says(&["Rebooted 2 nodes"]);
    assert_eq!(
        THREE
            .map(lab::boot_id)
            .iter()
            .zip(&boots)
            .map(|(now, then)| now != then)
            .collect::<Vec<_>>(),
        [true, true, false]
    );
    assert_eq!(cordons.history(), ["n1", "n2"]);
    assert!(kube::pods().keys().all(|name| !pods.contains_key(name)));
    assert!(
        lab::runs_with("n2", "--max-pods=50") && kube::is_ready("n2") && !kube::is_cordoned("n2")
    );

    kube::bare_pod("stray", json!({"nodeName": "n1"}));
    let boot = lab::boot_id("n1");
    cluster.drover(&["node", "reboot", "n1", "--yes"]).exits(1).says(&["shop/stray"]);
    kubectl(&["delete", "pod", "stray"]).ok();
    stays("a refused reboot does not come later", 2, || {
        lab::boot_id("n1") == boot && !kube::is_cordoned("n1")
    });

    // A setting of the reboot class takes the same way.
    cluster
        .apply(
            &cluster
                .spec("kubelet: {config: {kubeletCgroups: /kubelet}}", "")
                .replace("[n1, n2]", "[n1]"),
        )
        .ok()
        .says(&["1 reboot"]);
    assert_ne!(lab::boot_id("n1"), boot);
    assert_eq!(kube::configz("n1")["kubeletCgroups"], "/kubelet");
}

#[test]
fn drift_everywhere_is_reported_and_repaired_within_the_budget() {
    let cluster = Cluster::with(&THREE);
    cluster.apply(&cluster.spec(EVERYTHING, "")).ok();
    // With the only slot taken, whatever needs a restart has to wait.
    kubectl(&["cordon", "n3"]).ok();
    for node in THREE {
        on(
            node,
            "umount /mnt/a; rm /etc/systemd/system/kubelet.service.d/zz-drover.conf; systemctl daemon-reload; systemctl restart kubelet",
        );
        kubectl(&["label", "node", node, "tier-"]).ok();
    }
    let drifted = THREE.iter().filter(|node| !lab::runs_with(node, "--max-pods=50")).count();
    assert!(drifted >= 2, "the agents were too quick for the test");
    let repaired = |node: &&str| {
        !lab::mounted(node, "/mnt/a").is_empty() && kube::label(node, "tier").is_some()
    };
    eventually("what needs no restart is back", 60, || THREE.iter().all(repaired));
    cluster.await_status(&["waits for a slot", "n3 (cordoned)"]);
    assert!(!lab::runs_with("n1", "--max-pods=50") || !lab::runs_with("n2", "--max-pods=50"));
    cluster.drover(&["events"]).ok().says(&[
        "n1 repaired drift: mounted /mnt/a",
        "zz-drover.conf",
        "n2 repaired drift: set label tier",
    ]);

    kubectl(&["uncordon", "n3"]).ok();
    eventually("all are in sync", 60, || cluster.json("status")["inSync"] == 3);
    assert!(THREE.iter().all(|node| lab::runs_with(node, "--max-pods=50")));
    let events = cluster.drover(&["events"]).line();
    let repairs = events
        .lines()
        .filter(|line| line.contains("starts a drift repair") || line.contains("is repaired"));
    let one_at_a_time =
        repairs.enumerate().all(|(index, line)| line.contains("starts") == (index % 2 == 0));
    assert!(one_at_a_time, "{events}");
}

#[test]
fn a_fight_over_a_label_ends_in_a_reported_conflict() {
    let cluster = Cluster::with(&["n1"]);
    cluster.apply(&cluster.spec("labels: {tier: ours}", "")).ok();
    eventually("Drover gives way", 60, || {
        kubectl(&["label", "node", "n1", "--overwrite", "tier=theirs"]).ok();
        cluster.node("n1")["message"].as_str().unwrap().contains("conflict")
    });
    kubectl(&["label", "node", "n1", "--overwrite", "tier=theirs"]).ok();
    stays("there is no loop", 3, || kube::label("n1", "tier").unwrap() == "theirs");
    assert_eq!(cluster.node("n1")["inSync"], false);
    cluster.drover(&["status"]).ok().says(&["n1", "conflict", "label tier"]);
}

#[test]
fn a_node_can_be_explained_from_both_ends_and_released() {
    let mut cluster = Cluster::with(&["n1", "n2"]);
    let arguments = lab::kubelet_arguments("n1");
    let spec = format!("{}defaults:\n  labels:\n    site: here\n", cluster.spec(EVERYTHING, ""));
    cluster.apply(&spec).ok();
    let explained = cluster.drover(&["explain", "n1", "-o", "json"]).json();
    let setting = |name: &str| {
        explained["settings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .unwrap()
            .clone()
    };
    assert_eq!(
        setting("labels.site"),
        json!({"name": "labels.site", "wanted": "here", "current": "here", "source": "cluster.yaml:9"})
    );
    assert_eq!(setting("kubelet.args.max-pods")["source"], "cluster.yaml:6");

    cluster.kill();
    eventually("the agent knows", 10, || {
        on("n1", "drover-agent status").contains("cannot reach the coordinator")
    });
    on("n1", "bash -o pipefail -c '(sleep 0.2; exec drover-agent status) | true'");
    lab::try_on("n1", "drover-agent status").ok().says(&[
        "Revision     1",
        "kubelet.args.max-pods: 50",
        "Kubelet      running",
    ]);
    on("n1", "systemctl stop drover-agent");
    lab::try_on("n1", "drover-agent status -o json")
        .ok()
        .says(&["the agent is not running", "\"labels.site\": \"here\""]);
    cluster.restart();
    on("n1", "systemctl start drover-agent");
    cluster.await_connected(&["n1", "n2"]);

    cluster.drover(&["node", "release", "n1", "--yes"]).ok();
    assert_eq!(
        (lab::kubelet_arguments("n1"), lab::mounted("n1", "/mnt/a"), kube::label("n1", "tier")),
        (arguments, String::new(), None)
    );
    assert_eq!(on("n1", "grep -rl 'Written by Drover' /etc /run/systemd/system* || true"), "");
    assert!(!kube::is_cordoned("n1") && lab::runs_with("n2", "--max-pods=50"));
    cluster.plan(&spec).ok().says(&["1 node will change"]);
}

#[test]
fn maintenance_follows_a_corrected_drain_policy_and_leaves_the_machine_alone() {
    let cluster = Cluster::with(&["n1"]);
    let spec = |rollout| cluster.spec("mounts: [{path: /mnt/a, tmpfs: {}}]", rollout);
    cluster.apply(&spec("")).ok();
    kube::bare_pod("stray", json!({"nodeName": "n1"}));
    let parked = |rollout| format!("{}maintenance: {{nodes: [n1]}}\n", spec(rollout));
    cluster.apply(&parked("")).ok().says(&["not drained", "shop/stray"]);
    cluster.apply(&parked("drain: {evictUnmanaged: true}")).ok();
    assert!(kube::pods().is_empty());
    cluster.drover(&["node", "release", "n1", "--yes"]).exits(1).says(&["in maintenance"]);

    // A starting agent looks for drift at once.
    on("n1", "umount /mnt/a; systemctl restart drover-agent");
    stays("the technician's unmount stands", 3, || lab::mounted("n1", "/mnt/a").is_empty());
    cluster.apply(&spec("")).ok();
    eventually("it is mounted again", 10, || !lab::mounted("n1", "/mnt/a").is_empty());
}

#[test]
fn reboots_can_be_called_off_and_one_that_never_ends_is_reported() {
    let cluster = Cluster::with(&["n1", "n2"]);
    cluster.apply(&cluster.spec("", "rebootTimeout: 5s")).ok();
    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1"]));
    kube::disruption_budget("web", 1);
    let boots = THREE.map(lab::boot_id);
    let reboot = cluster.spawn(&["node", "reboot", "--pool", "workers", "--yes"], "");
    cluster.await_status(&["n1: draining"]);
    cluster.drover(&["rollout", "abort"]).ok().says(&["called off 2"]);
    reboot.wait().exits(1).says(&["called its reboot off"]);
    assert_eq!((THREE.map(lab::boot_id), kube::is_cordoned("n1")), (boots, false));

    on("n2", "systemctl disable --quiet drover-agent");
    let old = lab::boot_id("n2");
    cluster.drover(&["node", "reboot", "n2", "--yes"]).exits(1).says(&["n2: timed out"]);
    assert!(kube::is_cordoned("n2"));
    eventually("the next test finds it up", 120, || {
        ![old.as_str(), ""].contains(&lab::boot_id("n2").as_str())
            && lab::try_on("n2", "systemctl is-active containerd kubelet").stdout
                == "active\nactive\n"
    });
}
