//! The longer tests of pools are in `make test-machines`.

use drover_tests::fleet::{Agent, RUNTIME};
use drover_tests::lab::{self, on};
use drover_tests::pools::{self, assert_ready, of_size, planned};
use drover_tests::{eventually, kube};
use serde_json::json;

#[test]
fn a_pool_goes_from_no_machine_to_three_and_to_one() {
    let cluster = pools::cluster(&[], &[]);
    let options = "options: {a: 1, b: 2}";
    cluster.apply(&of_size(0, options)).ok();
    let named = planned(&cluster.plan_json(&of_size(3, options)), "makes");
    assert_ready(0);

    cluster.apply(&of_size(3, options)).ok();
    assert_eq!(assert_ready(3), named);
    for name in &named {
        eventually("it has its providerID", 30, || {
            kube::node(name)["spec"]["providerID"] == format!("lab://{name}")
        });
    }
    let user_data = on(&named[0], "cat /var/lib/cloud/seed/nocloud/user-data");
    let token = user_data.split('\'').find(|it| it.starts_with("drover1")).unwrap();
    for name in [&named[0], "other"] {
        assert!(RUNTIME.block_on(Agent::new(name).join(&cluster.address, token)).is_err());
    }
    assert!(!cluster.log().contains(token));

    cluster.spawn(&["secret", "set", "login"], "A=b").wait().ok();
    let same = "options: {b: '2', a: 1}, credentials: login, min: 1, max: 9, joinTimeout: 20m";
    assert_eq!(planned(&cluster.plan_json(&of_size(3, same)), "destroys"), [""; 0]);

    kube::workload("Deployment", "web", Some(3), json!({"nodeSelector": {"pool": "web"}}));
    kube::disruption_budget("web", 2);
    let available = kube::watch("deployment web", "{.status.availableReplicas}");
    let going = planned(&cluster.plan_json(&of_size(1, same)), "destroys");
    cluster.apply(&of_size(1, same)).ok();
    let left = assert_ready(1);
    assert!(going.len() == 2 && !going.contains(&left[0]) && named.contains(&left[0]));
    assert!(available.so_far().stdout.lines().all(|it| it >= "2"), "{}", available.so_far().stdout);

    let without =
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\npools: [{name: other, nodes: [n1]}]";
    cluster.apply(without).ok().says(&["keeps the machines"]);
    cluster.drover(&["rollout", "wait"]).ok();
    assert_eq!(lab::added_machines(), left);
}
