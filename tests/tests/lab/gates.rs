use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, on};
use drover_tests::network::{Switch, http_server};
use drover_tests::{Cluster, eventually};
use serde_json::json;

use crate::max_pods;

const TWO: [&str; 2] = ["n1", "n2"];

#[test]
fn a_probe_pod_catches_a_ready_kubelet_that_cannot_start_pods() {
    let cluster = Cluster::with(&TWO);
    // The gate alone has to catch it.
    let rollout = format!(
        "healthTimeout: 15s, proof: {{skip: [pod]}}, gates: [{{probePod: {{image: '{}'}}}}]",
        kube::IMAGE
    );
    cluster.apply(&cluster.spec(&max_pods(50), &rollout)).ok();

    let other = lab::invocation("n2");
    cluster
        .apply(&cluster.spec("kubelet: {args: {max-pods: 50, pod-max-pids: 1}}", &rollout))
        .exits(1)
        .says(&["rolled back", "its pod has not started"]);
    assert_eq!((lab::invocation("n2"), &kube::configz("n1")["podPidsLimit"]), (other, &json!(-1)));
    eventually("no probe pod is left", 30, || {
        kube::get(&["pods", "--namespace", "drover-system"])["items"] == json!([])
    });
}

#[test]
fn an_http_gate_is_asked_for_each_node_and_through_the_soak() {
    let cluster = Cluster::with(&TWO);
    let broken = Switch::default();
    let is_broken = broken.clone();
    let port = http_server(move |path| path == "/n1/10.77.0.11" && !is_broken.is_on());
    let gate = format!(
        "healthTimeout: 10s, gates: [{{http: 'http://127.0.0.1:{port}/{{node}}/{{address}}'}}]"
    );
    cluster.apply(&cluster.spec(&max_pods(50), &gate)).exits(1).says(&[
        "n1 has revision 1",
        "rolled back: n2",
        "503",
    ]);
    assert!(TWO.iter().all(|node| kube::configz(node)["maxPods"] == 110));

    let other = lab::invocation("n2");
    let apply = cluster.start_apply(&cluster.spec(&max_pods(51), &format!("soak: 2m, {gate}")));
    cluster.await_status(&["n1: soaks"]);
    broken.set(true);
    apply.wait().exits(1).says(&["a gate failed during the soak"]);
    assert_eq!(lab::invocation("n2"), other);
}

#[test]
fn a_workload_or_an_api_service_must_be_available() {
    let cluster = Cluster::with(&["n1"]);
    kube::workload("Deployment", "web", Some(1), kube::only_on(&["n1"]));
    let gates = |api: &str| {
        format!(
            "healthTimeout: 8s, gates: [{{workload: {{namespace: shop, name: web}}}}, {{apiService: {api}}}]"
        )
    };
    // Only a gate that is to fail needs the short deadline.
    let patient = gates("v1.apps").replace("healthTimeout: 8s, ", "");
    cluster.apply(&cluster.spec(&max_pods(50), &patient)).ok();
    cluster
        .apply(&cluster.spec(&max_pods(51), &gates("v1.absent.example")))
        .exits(1)
        .says(&["v1.absent.example", "not found"]);
    // The taint keeps the evicted pod from coming back.
    cluster
        .apply(&cluster.spec("taints: ['off:NoExecute']", &gates("v1.apps")))
        .exits(1)
        .says(&["0 of 1 pods are available"]);
    kubectl(&["rollout", "status", "--timeout", "60s", "deployment/web"]).ok();
}

#[test]
fn a_canary_that_fails_rolls_back_and_later_only_a_second_loss_pauses() {
    let cluster = Cluster::with(&crate::THREE);
    let other = lab::invocation("n2");
    let apply = cluster.start_apply(&cluster.spec(&max_pods(50), "soak: 2m"));
    cluster.await_status(&["n1: soaks"]);
    on("n1", "systemctl kill --signal KILL --kill-whom main kubelet");
    apply.wait().exits(1).says(&["rolled back: n1: its kubelet died after the change"]);
    assert_eq!((lab::invocation("n2"), &kube::configz("n1")["maxPods"]), (other, &json!(110)));

    // n3 is held, so the rollout is still open long after the others' turns.
    cluster.drover(&["node", "hold", "n3"]).ok();
    let apply = cluster.start_apply(&cluster.spec(&max_pods(51), "maxUnavailable: 2"));
    cluster.await_status(&["2 in sync", "n3: waits for its hold"]);
    on("n1", "systemctl stop kubelet");
    eventually("the loss is noted", 30, || cluster.log().contains("a second such node pauses"));
    assert_eq!(cluster.json("status")["phase"], "running");
    on("n2", "systemctl stop kubelet");
    apply
        .wait()
        .exits(1)
        .says(&["paused: n2: after the change, its kubelet is down, and n1 was lost too"]);
}

fn crash(pod: &str) {
    let status = || kube::get(&["pod", pod])["status"]["containerStatuses"][0].clone();
    let container = status()["containerID"].as_str().unwrap().replace("containerd://", "");
    on("n1", &format!("ctr --namespace k8s.io tasks kill --signal KILL {container}"));
    eventually("it has restarted", 30, || status()["restartCount"] == 1);
}

#[test]
fn pods_may_blink_and_one_may_crash_but_two_are_the_changes_doing() {
    let cluster = Cluster::with(&["n1"]);
    let probed = json!({"name": "main", "image": kube::IMAGE, "readinessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 1}});
    kube::bare_pod("app", json!({"nodeName": "n1", "containers": [probed]}));
    for name in ["db", "cache"] {
        kube::bare_pod(name, json!({"nodeName": "n1"}));
    }
    let apply = cluster.start_apply(&cluster.spec(&max_pods(50), "soak: 8s"));
    cluster.await_status(&["n1: soaks"]);
    crash("cache");
    apply.wait().ok();

    let apply = cluster.start_apply(&cluster.spec(&max_pods(51), "soak: 2m"));
    cluster.await_status(&["n1: soaks"]);
    ["app", "db"].into_iter().for_each(crash);
    apply.wait().exits(1).says(&["rolled back", "a container of pod shop/app restarted"]);
    assert!(lab::runs_with("n1", "--max-pods=50"));
}

#[test]
fn a_corrected_gate_replaces_the_one_that_paused_the_rollout() {
    let cluster = Cluster::with(&["n1"]);
    let port = http_server(|path| path == "/right");
    let gate = |path| {
        format!(
            "healthTimeout: 10s, onFailure: pause, gates: [{{http: 'http://127.0.0.1:{port}/{path}'}}]"
        )
    };
    cluster.apply(&cluster.spec(&max_pods(50), &gate("wrong"))).exits(1).says(&["paused", "503"]);
    cluster.apply(&cluster.spec(&max_pods(50), &gate("right"))).ok();
}
