use drover_tests::kube::{self, Cordons, kubectl};
use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::json;

use crate::{DRAINING, MUTE, THREE};

const FIVE: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

fn is_changed(node: &str) -> bool {
    lab::kubelet_arguments(node).iter().any(|argument| argument.starts_with("--config-dir="))
}

#[test]
fn a_disruption_budget_holds_the_drain_and_is_named() {
    let cluster = Cluster::with(&["n1"]);
    kube::workload("StatefulSet", "db", Some(1), kube::only_on(&["n1"]));
    kube::disruption_budget("db", 1);
    let (pods, started) = (kube::pods(), lab::invocation("n1"));

    let apply = cluster.start_apply(&cluster.spec(DRAINING, "drain: {timeout: 8s}"));
    cluster.await_status(&["n1: draining", "pod shop/db-0", "disruption budget shop/db"]);
    eventually("the status counts the seconds", 5, || {
        let status = cluster.drover(&["status"]).ok().text();
        (2..=8).any(|seconds| status.contains(&format!("(for {seconds}s)")))
    });
    apply.wait().exits(1).says(&[
        "evicts: shop/db-0",
        "shop/db allows no disruption",
        "paused",
        "timed out after 8s",
    ]);
    assert!(!kube::is_cordoned("n1"));
    assert_eq!((kube::pods(), lab::invocation("n1")), (pods, started));
    cluster.drover(&["status"]).ok().says(&["paused", "shop/db-0", "shop/db"]);

    let apply = cluster.start_apply(&cluster.spec(DRAINING, "drain: {timeout: 2m}"));
    cluster.await_status(&["n1: draining", "disruption budget shop/db"]);
    kubectl(&["patch", "pdb", "db", "--patch", r#"{"spec": {"minAvailable": 0}}"#]).ok();
    apply.wait().ok();
    assert!(is_changed("n1") && !kube::is_cordoned("n1"));
}

#[test]
fn pods_that_would_be_lost_need_an_explicit_setting() {
    let cluster = Cluster::with(&["n1"]);
    let static_pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static", "namespace": "shop"}, "spec": kube::pod_spec(json!({}))});
    on(
        "n1",
        &format!(
            "mkdir -p /etc/kubernetes/manifests; echo '{static_pod}' >/etc/kubernetes/manifests/test-static.json"
        ),
    );
    kube::workload("DaemonSet", "daemon", None, kube::only_on(&["n1"]));
    let once = json!({"nodeName": "n1", "restartPolicy": "Never", "containers": [{"name": "main", "image": kube::IMAGE, "command": ["true"]}]});
    kube::create(
        &json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"spec": once}}}),
    );
    let mut cache = kube::only_on(&["n1"]);
    cache["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    kube::workload("Deployment", "cache", Some(1), cache);
    kube::bare_pod("stray", json!({"nodeName": "n1"}));
    kubectl(&["wait", "--for", "condition=Complete", "--timeout", "60s", "job/job"]).ok();
    eventually("the static pod runs", 60, || {
        kube::pods().get("static-n1").is_some_and(|pod| pod.contains("Running"))
    });
    let (pods, cordons) = (kube::pods(), Cordons::watch());

    let refused = cluster.apply(&cluster.spec(DRAINING, "")).exits(1).says(&[
        "shop/stray",
        "evictUnmanaged",
        "shop/cache-",
        "deleteEmptyDirData",
    ]);
    assert!(
        ["daemon", "static", "job"]
            .iter()
            .all(|name| !refused.text().contains(&format!("shop/{name}"))),
        "{}",
        refused.text()
    );
    cluster
        .apply(&cluster.spec(DRAINING, "drain: {evictUnmanaged: true}"))
        .exits(1)
        .says(&["deleteEmptyDirData"]);
    assert_eq!((kube::pods(), cordons.history()), (pods.clone(), vec![]));

    cluster
        .apply(&cluster.spec(DRAINING, "drain: {evictUnmanaged: true, deleteEmptyDirData: true}"))
        .ok();
    let after = kube::pods();
    for (name, pod) in &pods {
        assert_eq!(
            after.get(name) == Some(pod),
            !name.starts_with("cache") && name != "stray",
            "{name}"
        );
    }
}

#[test]
fn an_admins_cordon_outlives_every_ending_and_ours_does_not() {
    let mut cluster = Cluster::with(&THREE);
    kubectl(&["cordon", "n2"]).ok();
    kube::workload("StatefulSet", "db", Some(1), kube::only_on(&["n1"]));
    kube::disruption_budget("db", 1);
    let only_theirs = || {
        eventually("only the admin's cordon is left", 20, || {
            THREE.map(kube::is_cordoned) == [false, true, false]
        })
    };
    let spec = cluster.spec(DRAINING, "maxUnavailable: 2");

    let apply = cluster.start_apply(&spec);
    eventually("n1 is cordoned", 30, || kube::is_cordoned("n1"));
    cluster.drover(&["rollout", "abort"]).ok();
    apply.wait().exits(1).says(&["aborted"]);
    only_theirs();

    let apply = cluster.start_apply(&spec);
    eventually("n1 is cordoned", 30, || kube::is_cordoned("n1"));
    cluster.restart();
    kubectl(&["delete", "pdb", "db"]).ok();
    apply.wait().ok();
    assert!(THREE.into_iter().all(is_changed));
    only_theirs();

    cluster
        .apply(&cluster.spec(MUTE, "maxUnavailable: 2, canary: 2, healthTimeout: 8s"))
        .exits(1)
        .says(&["n2 starts revision 3", "rolled back"]);
    only_theirs();
}

#[test]
fn a_dead_node_uses_up_the_budget_until_it_is_back() {
    let cluster = Cluster::with(&FIVE);
    on("n5", "systemctl stop kubelet; systemctl stop drover-agent");
    lab(&["cut", "n5"]).ok();
    let cordons = Cordons::watch();
    let apply = cluster.start_apply(&cluster.spec(DRAINING, "maxUnavailable: 1"));
    eventually("n5 is NotReady", 90, || !kube::is_ready("n5"));
    cluster.await_status(&[
        "budget of 1",
        "used up by n5 (its Node is NotReady)",
        "drover rollout skip",
    ]);
    assert_eq!(cordons.history(), [""; 0]);

    let mut second = cluster.start_apply(&cluster.spec(DRAINING, "maxUnavailable: 2"));
    apply.wait().exits(1).says(&["Offline: n5", "superseded"]);
    cluster.await_status(&["running", "4 in sync", "n5: waits for its agent"]);
    assert_eq!(cordons.history(), ["n1", "n2", "n3", "n4"]);
    stays("it is not called complete", 2, || second.is_running());
    lab(&["boot", "n5"]).ok();
    second.wait().ok();
    assert!(is_changed("n5"));

    eventually("n5 is schedulable", 30, || kube::is_ready("n5") && !kube::is_cordoned("n5"));
    let cordons = Cordons::watch();
    cluster.apply(&cluster.spec("", "maxUnavailable: 10%")).ok().says(&["at most 1 unavailable"]);
    assert_eq!(cordons.history(), FIVE);
}

#[test]
fn a_deployment_keeps_its_budget_while_every_worker_is_drained() {
    let cluster = Cluster::with(&FIVE);
    let spread = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    kube::workload("Deployment", "web", Some(6), json!({"topologySpreadConstraints": spread}));
    kube::disruption_budget("web", 5);
    let (pods, ready, cordons) =
        (kube::pods(), kube::watch("deployment/web", "{.status.readyReplicas}"), Cordons::watch());

    cluster.apply(&cluster.spec(DRAINING, "maxUnavailable: 2")).ok();
    assert!(FIVE.into_iter().all(is_changed));
    assert!(kube::pods().keys().all(|name| !pods.contains_key(name)), "every pod has moved");
    let fewest = ready.so_far().stdout.lines().map(|count| count.parse().unwrap_or(0)).min();
    assert_eq!(fewest, Some(5));
    assert_eq!(cordons.history().iter().map(|set| set.split('+').count()).max(), Some(2));
}

#[test]
fn the_plan_names_a_pod_range_that_is_too_small_and_a_hidden_volume() {
    let cluster = Cluster::with(&["n5"]);
    kubectl(&["patch", "node", "n5", "--patch", r#"{"spec": {"podCIDR": "10.244.15.0/24"}}"#]).ok();
    eventually("the plan sees the range", 10, || {
        cluster
            .plan(&cluster.spec(&crate::max_pods(300), ""))
            .line()
            .contains("253 that its pod range 10.244.15.0/24")
    });

    let mut spec = kube::only_on(&["n5"]);
    spec["volumes"] = json!([{"name": "data", "hostPath": {"path": "/mnt/data/app", "type": "DirectoryOrCreate"}}]);
    kube::workload("Deployment", "app", Some(1), spec);
    let class = |path| {
        cluster.plan_json(&cluster.spec(&format!("mounts: [{{path: {path}, tmpfs: {{}}}}]"), ""))["nodes"][0]["disruption"].clone()
    };
    assert_eq!((class("/mnt/data"), class("/mnt/dat")), (json!("drain"), json!("live")));
}
