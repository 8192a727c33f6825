use drover_tests::lab::{self, added_machines};
use drover_tests::pools::{self, assert_ready, await_ready, of_size, planned};
use drover_tests::{eventually, kube, stays};

#[test]
fn a_coordinator_that_is_killed_at_each_step_leaks_and_doubles_no_machine() {
    let mut cluster = pools::cluster(&[], &[]);
    let named = planned(&cluster.plan_json(&of_size(1, "")), "makes");
    let name = &named[0];
    let folder = lab::folder().join("machines").join(name);
    cluster.spawn_on(&of_size(1, ""), &["apply", "--yes", "--no-wait"]).wait().ok();
    let mut kill_once = |moment: &str, has_come: &dyn Fn() -> bool| {
        eventually(moment, 180, has_come);
        cluster.restart();
        assert!(added_machines().iter().all(|it| it == name), "{:?}", added_machines());
    };
    kill_once("it is stored", &|| true);
    kill_once("the driver has begun", &|| folder.exists());
    kill_once("it has booted", &|| folder.join("launched").exists());
    kill_once("it joins", &|| folder.join("upper/etc/kubernetes/pki/ca.crt").exists());
    kill_once("it has a Node", &|| !pools::nodes().is_empty());
    kill_once("it is Ready", &|| kube::is_ready(name));
    cluster.drover(&["rollout", "wait"]).ok();
    assert_eq!(assert_ready(1), named);

    cluster.drover(&["pool", "scale", "web", "0", "--yes", "--no-wait"]).ok();
    let mut kill_once = |moment: &str, has_come: &dyn Fn() -> bool| {
        eventually(moment, 180, || has_come() || pools::nodes().is_empty());
        cluster.restart();
    };
    kill_once("it is stored", &|| true);
    kill_once("it is cordoned", &|| {
        kube::kubectl(&["get", "node", name]).text().contains("Disabled")
    });
    kill_once("it is off", &|| lab::boot_id(name).is_empty());
    kill_once("it is gone", &|| !folder.exists());
    await_ready(0);
    cluster.drover(&["rollout", "wait"]).ok();
    assert_eq!(
        (cluster.json("machines"), cluster.json("nodes")),
        (serde_json::json!([]), serde_json::json!([]))
    );
}

#[test]
fn a_restored_coordinator_reports_what_it_does_not_know_and_destroys_nothing() {
    let mut cluster = pools::cluster(&[], &[]);
    cluster.apply(&of_size(1, "")).ok();
    let first = assert_ready(1).remove(0);
    // In the backup it is on its way out, and by the restore it is back at work.
    kube::workload("Deployment", "web", Some(1), crate::on_the_pool());
    kube::disruption_budget("web", 1);
    cluster.drover(&["pool", "scale", "web", "0", "--yes", "--no-wait"]).ok();
    eventually("it is cordoned", 60, || kube::is_cordoned(&first));
    cluster.drover(&["backup", "backup.age"]).ok();
    let operations = cluster.json("operations");
    let destroy = operations.as_array().unwrap().iter().find(|it| it["kind"] == "destroy").unwrap();
    cluster.drover(&["operation", "cancel", &destroy["id"].to_string()]).ok();
    cluster.drover(&["pool", "scale", "web", "2", "--yes"]).ok();
    kube::kubectl(&["delete", "pdb", "web"]).ok();
    let both = assert_ready(2);
    let second = both.iter().find(|it| **it != first).unwrap();

    cluster.restore("backup.age");
    cluster.await_status(&["does not know, and never deletes", second, "until you apply a spec"]);
    stays("both stay", 10, || added_machines() == both);
    cluster.apply(&of_size(1, ""));
    stays("both stay", 10, || added_machines() == both && !kube::is_cordoned(&first));
}

#[test]
fn after_a_restore_the_pools_may_be_applied_one_by_one() {
    let mut cluster = pools::cluster(&[], &[]);
    let spec = of_size(0, "") + "  - {name: api, size: 0, machines: {driver: lab}}\n";
    cluster.apply(&spec).ok();
    cluster.drover(&["backup", "backup.age"]).ok();
    cluster.restore("backup.age");
    for pool in ["web", "api"] {
        cluster.await_status(&["until you apply a spec"]);
        cluster.spawn_on(&spec, &["apply", "--yes", "--pool", pool]).wait().ok();
    }
    cluster.drover(&["pool", "scale", "web", "1", "--yes"]).ok();
    assert_ready(1);
}
