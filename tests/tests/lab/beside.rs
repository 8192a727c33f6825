//! Rollouts beside autoscalers, kured, admins and dead nodes.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, lab, on};
use drover_tests::{Cluster, eventually, stays};
use serde_json::json;

use crate::{DRAINING, FATAL, THREE, max_pods};

const FIVE: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
const KURED: &str = "weave.works/kured-reboot-in-progress";
const SCALE_DOWN: &str = "ToBeDeletedByClusterAutoscaler";
const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

fn drain(node: &str) {
    kubectl(&["drain", node, "--ignore-daemonsets", "--timeout", "120s"]).ok();
}

fn has_the_change(node: &str) -> bool {
    lab::kubelet_arguments(node).iter().any(|it| it.starts_with("--config-dir="))
}

fn play_kured(node: &str) {
    kubectl(&["annotate", "node", node, &format!("{KURED}=now")]).ok();
    drain(node);
    let boot = lab::boot_id(node);
    lab::try_on(node, "systemctl reboot");
    eventually("it is back", 120, || {
        ![boot.as_str(), ""].contains(&lab::boot_id(node).as_str())
            && !lab::kubelet_arguments(node).is_empty()
    });
    kubectl(&["uncordon", node]).ok();
    kubectl(&["annotate", "node", node, &format!("{KURED}-")]).ok();
}

fn play_autoscaler(node: &str) {
    kubectl(&["taint", "node", node, &format!("{SCALE_DOWN}=1:NoSchedule")]).ok();
    drain(node);
    on(node, "systemctl stop drover-agent kubelet");
    lab(&["cut", node]).ok();
    kubectl(&["delete", "node", node]).ok();
}

#[test]
fn a_good_change_completes_beside_kured_an_autoscaler_and_an_outage_and_a_bad_one_does_not() {
    let (mut cluster, proxy) = Cluster::behind_proxy(&FIVE);
    let spread = json!([{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    kube::workload("Deployment", "web", Some(4), json!({"topologySpreadConstraints": spread}));
    kube::disruption_budget("web", 3);
    let ready = kube::watch("deployment/web", "{.status.readyReplicas}");
    // It keeps the rollout open until the others have had their way.
    kubectl(&["taint", "node", "n5", "karpenter.sh/disrupted:NoSchedule"]).ok();
    let (untouched, rollout) = (
        lab::invocation("n5"),
        "maxUnavailable: 3, gates: [{workload: {namespace: shop, name: web}}]",
    );

    let apply = cluster.start_apply(&cluster.spec(DRAINING, &format!("soak: 8s, {rollout}")));
    cluster.await_status(&["n1: soaks"]);
    proxy.outage.set(true);
    cluster.await_status(&["out of reach"]);
    stays("the outage outlasts the soak", 10, || !has_the_change("n2"));
    cluster.restart();
    proxy.outage.set(false);
    eventually("the canary is passed", 120, || has_the_change("n2"));
    play_kured("n1");
    eventually("n2 has had its turn", 120, || cluster.node("n2")["inSync"] == true);
    play_autoscaler("n2");
    cluster.await_status(&["running", "4 in sync", "n5: is taken by Karpenter"]);
    assert_eq!(lab::invocation("n5"), untouched);
    kubectl(&["taint", "node", "n5", "karpenter.sh/disrupted-"]).ok();
    apply.wait().ok().says(&["n2 is skipped until it is back"]);
    let left = ["n1", "n3", "n4", "n5"];
    assert!(left.into_iter().all(|it| has_the_change(it) && !kube::is_cordoned(it)));
    let fewest = ready.so_far().stdout.lines().map(|count| count.parse().unwrap_or(0)).min();
    assert_eq!(fewest, Some(3));

    let bad = FATAL.replace("address:", "topologyManagerPolicy: best-effort, address:");
    cluster.apply(&cluster.spec(&bad, rollout)).exits(1).says(&["rolled back", "the kubelet died"]);
    lab(&["boot", "n2"]).ok();
    eventually("its Node is back", 90, || kubectl(&["get", "node", "n2"]).code == Some(0));
}

#[test]
fn later_pools_go_on_past_a_dead_worker_which_catches_up() {
    let cluster = Cluster::with(&THREE);
    on("n2", "systemctl stop kubelet; systemctl stop drover-agent");
    let spec = format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 0s, maxUnavailable: 2}}\n\
         defaults: {{{}}}\npools: [{{name: a, nodes: [n1, n2]}}, {{name: b, nodes: [n3]}}]\n",
        max_pods(50)
    );
    let apply = cluster.start_apply(&spec);
    eventually("the later pool has it", 90, || lab::runs_with("n3", "--max-pods=50"));
    cluster.await_status(&["n2: waits for its agent", "gone on without pool a"]);
    cluster.drover(&["events", "--node", "n2"]).ok().says(&["is offline since"]);
    on("n2", "systemctl start kubelet drover-agent");
    apply.wait().ok().says(&["later pools go on while pool a waits for n2"]);
    assert!(lab::runs_with("n2", "--max-pods=50"));
}

#[test]
fn a_cordoned_pool_is_drained_one_node_at_a_time_and_kept_from_the_autoscaler_meanwhile() {
    let cluster = Cluster::with(&THREE);
    kube::workload("DaemonSet", "stays", None, kube::only_on(&THREE));
    for node in THREE {
        kube::workload("Deployment", &format!("on-{node}"), Some(1), kube::only_on(&[node]));
        kubectl(&["cordon", node]).ok();
    }
    kubectl(&["annotate", "node", "n3", &format!("{SHIELD}=false")]).ok();
    let template =
        format!("{{.metadata.name}} {{.metadata.annotations.{}}}", SHIELD.replace('.', "\\."));
    let shields = kube::watch("nodes", &template);
    cluster.apply(&cluster.spec(DRAINING, "maxUnavailable: 1")).ok();
    eventually("the annotations are as they were", 10, || {
        THREE.map(|it| kube::node(it)["metadata"]["annotations"][SHIELD].clone())
            == [json!(null), json!(null), json!("false")]
    });
    let output = shields.so_far().stdout;
    let mut turns: Vec<_> = output.lines().filter_map(|it| it.strip_suffix(" true")).collect();
    turns.dedup();
    assert_eq!(turns, THREE);
    let [n1, n2, n3] = THREE.map(lab::kubelet_started);
    assert!(n1 < n2 && n2 < n3 && THREE.into_iter().all(kube::is_cordoned));
    let events = cluster.drover(&["events"]).ok().stdout;
    assert!(
        events.find("n2 has revision").unwrap() < events.find("n3 starts").unwrap(),
        "{events}"
    );
}

#[test]
fn a_drain_ends_where_kubectls_does_and_waits_for_protected_pods_and_for_volumes() {
    let cluster = Cluster::with(&["n1"]);
    let mut anywhere = kube::only_on(&["n1"]);
    anywhere["tolerations"] = json!([{"operator": "Exists"}]);
    kube::workload("Deployment", "operator", Some(1), anywhere);
    kube::workload("Deployment", "stuck", Some(1), kube::only_on(&["n1"]));
    let stuck = kubectl(&["get", "pods", "--selector", "app=stuck", "--output", "name"]).line();
    let finalize = |list: &str| {
        let patch = format!(r#"{{"metadata": {{"finalizers": {list}}}}}"#);
        kubectl(&["patch", &stuck, "--type", "merge", "--patch", &patch]).ok();
    };
    for (name, mark) in [
        ("job-a", "cluster-autoscaler.kubernetes.io/safe-to-evict=false"),
        ("job-b", "karpenter.sh/do-not-disrupt=true"),
    ] {
        let script = "until [ -e /dev/shm/done ]; do sleep 1; done";
        let container = json!({"name": "main", "image": kube::IMAGE, "args": ["sh", "-c", script]});
        kube::bare_pod(
            name,
            json!({"nodeName": "n1", "restartPolicy": "Never", "containers": [container]}),
        );
        kubectl(&["annotate", "pod", name, mark]).ok();
    }
    finalize(r#"["example.com/never"]"#);
    let (operators, started) =
        (kube::watch("pods --selector app=operator", "{.metadata.name}"), lab::invocation("n1"));

    let apply = cluster.start_apply(&cluster.spec(DRAINING, ""));
    cluster.await_status(&["pod shop/job-a to end, since it is marked", "shop/job-b"]);
    // Someone else wants it cordoned too, and says so in a way that leaves a trace.
    let theirs = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "spec": {"unschedulable": true}});
    kube::apply_as("theirs", &theirs);
    attach(json!([{"name": "kubernetes.io/csi/example.com^disk", "devicePath": ""}]));
    for job in ["job-a", "job-b"] {
        kubectl(&["exec", job, "--", "touch", "/dev/shm/done"]).ok();
    }
    cluster.await_status(&["its volumes to detach", "example.com^disk"]);
    assert_eq!(lab::invocation("n1"), started);
    attach(json!(null));
    let applied = apply.wait();
    finalize("null");
    applied
        .ok()
        .says(&["WAITS for pods that are marked as not to be disrupted: shop/job-a, shop/job-b"]);
    assert!(kube::pods()["job-a"].contains("Succeeded") && kube::is_cordoned("n1"));
    let names = operators.so_far().stdout;
    assert_eq!(std::collections::BTreeSet::from_iter(names.lines()).len(), 2, "{names}");
}

/// The lab has no driver that attaches volumes, so this writes what the controller would.
fn attach(volumes: serde_json::Value) {
    let patch = json!({"status": {"volumesAttached": volumes}}).to_string();
    kubectl(&[
        "patch",
        "node",
        "n1",
        "--subresource",
        "status",
        "--type",
        "merge",
        "--patch",
        &patch,
    ])
    .ok();
}
