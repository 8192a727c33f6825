use drover_tests::lab::added_machines;
use drover_tests::pools::{self, assert_ready, await_ready, of_size, planned};
use drover_tests::{eventually, kube, stays};

use crate::on_the_pool;

#[test]
fn a_bad_image_costs_one_machine_and_a_good_one_replaces_all_within_the_budget() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&of_size(2, "options: {image: old}")).ok();
    let old = assert_ready(2);
    kube::workload("Deployment", "web", Some(2), on_the_pool());
    kube::disruption_budget("web", 1);
    let pods = kube::pods();

    let mut apply = cluster.start_apply(&of_size(2, "options: {image: broken}, joinTimeout: 20s"));
    let mut seen = std::collections::BTreeSet::new();
    eventually("apply ends", 180, || {
        seen.extend(added_machines());
        !apply.is_running()
    });
    apply.wait().exits(1).says(&["never enrolled", "the old machines stay"]);
    assert_eq!((seen.len(), await_ready(2)), (3, old.clone()));
    stays("no other is tried", 10, || added_machines() == old);
    assert_eq!(kube::pods(), pods);

    let spec = of_size(2, "options: {image: new}");
    let plan = cluster.plan_json(&spec);
    assert_eq!(planned(&plan, "destroys"), old);
    let available = kube::watch("deployment web", "available={.status.availableReplicas}");
    let mut apply = cluster.start_apply(&spec);
    eventually("apply ends", 400, || {
        let serving = pools::nodes().iter().filter(|it| it.1).count();
        assert!(serving >= 2 && added_machines().len() <= 3, "{:?}", pools::nodes());
        !apply.is_running()
    });
    apply.wait().ok();
    assert_eq!(assert_ready(2), planned(&plan, "makes"));
    assert!(available.so_far().stdout.lines().all(|it| it >= "available=1"));
}

#[test]
fn a_pool_that_cannot_grow_tries_one_machine_and_then_waits() {
    let cluster = pools::cluster(&[], &[]);
    let mut apply = cluster.start_apply(&of_size(3, "options: {image: broken}, joinTimeout: 10s"));
    eventually("apply ends", 180, || {
        assert!(added_machines().len() <= 1);
        !apply.is_running()
    });
    apply.wait().exits(1).says(&["never enrolled", "the next try is at"]);
    await_ready(0);
    stays("no other is tried", 10, || added_machines().is_empty());
}

#[test]
fn a_node_that_its_cloud_never_initializes_does_not_pass() {
    let cluster = pools::cluster(&[], &[]);
    let settings = "size: 1, kubelet: {args: {cloud-provider: external}}, machines: {driver: lab}";
    cluster
        .apply(&pools::spec(settings, "healthTimeout: 20s"))
        .exits(1)
        .says(&["has not initialized its Node"]);
    await_ready(0);
}
