use std::process::Command;

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, added_machines, boot_id, invocation, lab, on};
use drover_tests::pools::{self, assert_ready, await_ready};
use drover_tests::{eventually, run, stays};
use serde_json::json;

use crate::{on_the_pool, patch_status};

fn spec(size: usize, repair: &str) -> String {
    let settings = format!(
        "size: {size}, labels: {{pool: web}}, machines: {{driver: lab}}, repair: {{after: 2s, {repair}}}"
    );
    pools::spec(&settings, "healthTimeout: 20s")
}

/// As node-problem-detector does.
fn report_deadlock(node: &str, status: &str) {
    patch_status(node, json!({"conditions": [{"type": "KernelDeadlock", "status": status}]}));
}

#[track_caller]
fn await_no_repair(cluster: &drover_tests::Cluster) {
    eventually("the repair has ended", 120, || {
        !cluster.drover(&["status"]).line().contains("repair ")
    });
}

#[test]
fn a_listed_condition_gets_a_restart_and_a_relapse_gets_a_reboot_unless_someone_has_the_node() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec(1, "conditions: [KernelDeadlock]")).ok();
    let made = assert_ready(1);
    let name = &made[0];
    let (boot, kubelet) = (boot_id(name), invocation(name));

    kubectl(&["cordon", name]).ok();
    report_deadlock(name, "True");
    stays("a node that someone drains is left alone", 8, || invocation(name) == kubelet);
    cluster.drover(&["node", "hold", name]).ok();
    kubectl(&["uncordon", name]).ok();
    stays("a held node is left alone", 8, || invocation(name) == kubelet);
    cluster.drover(&["node", "resume", name]).ok();
    eventually("the kubelet is restarted", 60, || invocation(name) != kubelet);
    report_deadlock(name, "False");
    await_no_repair(&cluster);
    assert_eq!(boot_id(name), boot);

    report_deadlock(name, "True");
    eventually("it is rebooted", 90, || ![&boot, ""].contains(&&*boot_id(name)));
    let boot = boot_id(name);
    report_deadlock(name, "False");
    await_no_repair(&cluster);
    eventually("it is back at work", 90, || kube::is_ready(name) && !kube::is_cordoned(name));
    stays("what the reboot has cured is left alone", 8, || boot_id(name) == boot);
    assert_eq!(added_machines(), made);
}

#[test]
fn a_frozen_node_has_its_power_cycled() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec(1, "")).ok();
    let made = assert_ready(1);
    let name = &made[0];
    let boot = boot_id(name);
    let init =
        std::fs::read_to_string(lab::folder().join(format!("machines/{name}/init.pid"))).unwrap();
    run(Command::new("kill").args(["-STOP", init.trim()]), "").ok();
    // Only the processes of that machine are in its namespace.
    on(name, "kill -STOP -1");
    eventually("it is NotReady", 120, || !kube::is_ready(name));
    eventually("it has booted anew", 300, || ![&boot, ""].contains(&&*boot_id(name)));
    assert_eq!(await_ready(1), made);
    await_no_repair(&cluster);
}

#[test]
fn a_dead_node_is_replaced_although_a_budget_protects_its_pods() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec(1, "steps: [replace]")).ok();
    let dead = assert_ready(1).remove(0);
    kube::workload("StatefulSet", "db", Some(1), on_the_pool());
    kube::disruption_budget("db", 1);
    let taints = kube::watch(&format!("node {dead}"), "{.spec.taints[*].key}");
    // It runs on, and would write to its volumes.
    on(&dead, "systemctl stop kubelet drover-agent");
    eventually("it is out of service", 240, || taints.so_far().stdout.contains("out-of-service"));
    assert_eq!(boot_id(&dead), "");
    eventually("it is gone", 120, || !added_machines().contains(&dead));
    let new = await_ready(1).remove(0);
    eventually("its pod runs again", 120, || {
        let pod = kubectl(&["get", "pod", "db-0", "--output", "wide"]).text();
        pod.contains(&new) && pod.contains("Running")
    });
}

#[test]
fn nothing_is_repaired_while_many_are_ill_or_the_coordinator_may_be_cut_off() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec(2, "conditions: [KernelDeadlock], maxUnhealthy: 1")).ok();
    let made = assert_ready(2);
    let lives = || Vec::from_iter(made.iter().map(|it| boot_id(it) + &invocation(it)));
    let before = lives();

    kubectl(&["cordon", &made[0]]).ok();
    made.iter().for_each(|it| report_deadlock(it, "True"));
    kubectl(&["uncordon", &made[0]]).ok();
    cluster.await_status(&["2 of the pool's nodes are ill at once"]);
    stays("nothing is done", 5, || lives() == before);

    for name in &made {
        on(name, "ip route add blackhole 10.77.0.1");
    }
    eventually("the agents are offline", 180, || cluster.json("status")["connected"] == 0);
    report_deadlock(&made[1], "False");
    cluster.await_status(&["the coordinator may be the one that is cut off"]);
    stays("nothing is done", 40, || lives() == before);

    lab(&["cut", "cp"]).ok();
    made.iter().for_each(|it| drop(on(it, "ip route delete blackhole 10.77.0.1")));
    cluster.await_status(&["out of reach"]);
    stays("nothing is done", 20, || lives() == before);
    lab(&["boot", "cp"]).ok();
    eventually("the API is back", 120, || kubectl(&["get", "--raw", "/readyz"]).code == Some(0));
    eventually("the one that is ill has its turn", 180, || lives()[0] != before[0]);
    assert_eq!((&lives()[1], added_machines()), (&before[1], made.clone()));
}
