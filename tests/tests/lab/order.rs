use drover_tests::kube::kubectl;
use drover_tests::lab;
use drover_tests::{Cluster, kube, stays};
use jiff::{Timestamp, ToSpan};

use crate::max_pods;

#[test]
fn the_control_plane_goes_first_and_then_one_zone_at_a_time() {
    let cluster = Cluster::with(&["cp", "n1", "n2", "n3", "n4", "n5"]);
    let bystander = lab::invocation("n5");
    kubectl(&["label", "node", "n2", "n4", "zone=a"]).ok();
    kubectl(&["label", "node", "n1", "n3", "zone=b"]).ok();
    let spec = "apiVersion: drover/v1\nkind: Cluster\nname: lab\ndefaults: {kubelet: {args: {max-pods: 99}}}\n\
                rollout: {soak: 2s, maxUnavailable: 100%, topologyKey: zone}\n\
                pools: [{name: workers, match: {names: [n1, n2, n3, n4]}}, {name: control, roles: [control-plane], nodes: [cp]}]\n";
    let plan = cluster.plan_json(spec);
    let planned: Vec<_> = plan["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["name"].as_str().unwrap())
        .collect();
    assert_eq!(planned, ["cp", "n2", "n4", "n1", "n3"]);

    cluster.apply(spec).ok().says(&[
        "zones in turn: a, b",
        "n2 (canary)",
        "keep what they have: n5",
    ]);
    assert_eq!(lab::invocation("n5"), bystander);
    let [cp, n1, n2, n3, n4] = ["cp", "n1", "n2", "n3", "n4"].map(lab::kubelet_started);
    let soak = 2_000_000;
    assert!(cp + soak < n2 && n2 + soak < n4 && n4 < n1.min(n3), "{:?}", [cp, n1, n2, n3, n4]);
}

#[test]
fn a_closed_window_holds_restarts_and_lets_labels_through() {
    let cluster = Cluster::with(&["n1"]);
    let window = |from: i64, to: i64| {
        let [from, to] = [from, to].map(|hours| {
            (Timestamp::now() + hours.hours())
                .in_tz("Asia/Tokyo")
                .unwrap()
                .strftime("%H:%M")
                .to_string()
        });
        format!("windows: [{{hours: '{from}-{to}', timeZone: Asia/Tokyo}}]")
    };
    cluster.apply(&cluster.spec("labels: {a: b}", &window(2, 3))).ok();
    assert_eq!(kube::label("n1", "a").unwrap(), "b");

    let started = lab::invocation("n1");
    let held = cluster.start_apply(&cluster.spec(&max_pods(50), &window(2, 3)));
    cluster.await_status(&["n1: waits for the next rollout window", "until 20"]);
    stays("nothing restarts", 2, || lab::invocation("n1") == started);
    cluster.apply(&cluster.spec(&max_pods(50), &window(-1, 1))).ok();
    held.wait().exits(1).says(&["wait for the window at"]);
    assert!(lab::runs_with("n1", "--max-pods=50"));
}

#[test]
fn the_plan_names_the_canary_that_the_rollout_uses() {
    let cluster = Cluster::with(&["n1", "n2", "n3", "n4"]);
    lab::on("n2", "systemctl stop drover-agent");
    drover_tests::eventually("n2 is offline", 30, || cluster.node("n2")["connected"] == false);
    let spec = cluster.spec(&max_pods(99), "maxUnavailable: 2") + "maintenance: {nodes: [n1]}\n";
    let plan = cluster.plan_json(&spec);
    let planned = plan["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["name"].as_str().unwrap(), it["canary"] == true));
    assert_eq!(planned.collect::<Vec<_>>()[..2], [("n3", true), ("n4", false)]);

    let _applying = cluster.start_apply(&spec);
    drover_tests::eventually("n4 has the change", 60, || lab::runs_with("n4", "--max-pods=99"));
    assert!(cluster.log().contains("n3: starts revision 1 as a canary"), "{}", cluster.log());
    assert!(
        lab::kubelet_started("n3") < lab::kubelet_started("n4")
            && !lab::runs_with("n1", "--max-pods=99")
    );
}

#[test]
fn a_machine_without_a_node_is_the_canary_neither_of_the_plan_nor_of_the_rollout() {
    let cluster = Cluster::with(&["n1", "n2"]);
    // A kubelet registers only when it starts, and this has the next test start it.
    lab::on("n1", "echo >>/var/lib/kubelet/config.yaml");
    kube::kubectl(&["delete", "node", "n1"]).ok();
    drover_tests::eventually("that is seen", 30, || cluster.node("n1")["health"] != "healthy");
    let spec = cluster.spec(&max_pods(99), "maxUnavailable: 2");
    let first = &cluster.plan_json(&spec)["nodes"][0];
    assert_eq!((&first["name"], &first["canary"]), (&"n2".into(), &true.into()));

    cluster.apply(&spec).ok();
    assert!(lab::kubelet_started("n2") < lab::kubelet_started("n1") && kube::is_ready("n1"));
}
