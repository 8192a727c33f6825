//! What is not destroyed, or not yet.

use drover_tests::kube::{self, kubectl};
use drover_tests::lab::{self, added_machines, on};
use drover_tests::network::{Switch, http_server};
use drover_tests::pools::{self, assert_ready, await_ready, of_size, planned};
use drover_tests::{eventually, stays};
use serde_json::json;

use crate::{claim_a_local_volume, on_the_pool, patch_status};

const SHIELD: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

#[test]
fn a_machine_with_data_and_a_node_that_drover_did_not_make_stay() {
    let cluster = pools::cluster(&["n1"], &[]);
    let spec = |size: usize, image: &str| {
        let machines = format!("{{driver: lab, max: 5, options: {{image: {image}}}}}");
        pools::spec(&format!("size: {size}, nodes: [n1], machines: {machines}"), "")
    };
    cluster.apply(&spec(2, "a")).ok();
    let made = assert_ready(1);
    let name = &made[0];
    claim_a_local_volume(name);
    let is_shielded = || kube::node(name)["metadata"]["annotations"][SHIELD] == "true";
    eventually("the autoscaler is told", 30, is_shielded);
    cluster
        .drover(&["node", "destroy", "n1", "--yes"])
        .exits(1)
        .says(&["no machine that Drover made"]);
    cluster.apply(&spec(2, "b")).says(&["not yet, since it has the local volume data"]);

    kubectl(&["delete", "pvc", "data"]).ok();
    kubectl(&["wait", "--for", "jsonpath={.status.phase}=Released", "pv", "data"]).ok();
    cluster.drover(&["node", "destroy", name, "--yes"]).exits(1).says(&["local volume data"]);
    assert_eq!(planned(&cluster.plan_json(&spec(0, "a")), "destroys"), [""; 0]);
    cluster.apply(&spec(0, "a")).says(&["keeps 2 nodes more than 0"]);

    // No plan has named it, so a count alone does not take it.
    kubectl(&["delete", "pv", "data"]).ok();
    eventually("the autoscaler is told", 30, || !is_shielded());
    stays("it stays", 5, || added_machines() == made && !kube::is_cordoned(name));
    cluster.drover(&["pool", "scale", "web", "1", "--yes"]).ok();
    assert_ready(0);
    assert!(kube::is_ready("n1") && !kube::is_cordoned("n1"));
}

#[test]
fn a_deletion_waits_for_the_gates_the_hooks_the_budget_and_the_volumes() {
    let cluster = pools::cluster(&[], &[]);
    let is_rebuilding = Switch::default();
    let seen = is_rebuilding.clone();
    let port = http_server(move |_| !seen.is_on());
    let rollout = format!(
        "gates: [{{http: 'http://127.0.0.1:{port}/'}}], hooks: {{beforeDrain: touch /srv/before, afterDrain: touch /srv/after}}"
    );
    cluster
        .apply(&pools::spec("size: 1, labels: {pool: web}, machines: {driver: lab}", &rollout))
        .ok();
    let made = assert_ready(1);
    let name = &made[0];
    kube::workload("Deployment", "web", Some(1), on_the_pool());
    kube::disruption_budget("web", 1);
    patch_status(
        name,
        json!({"volumesAttached": [{"name": "kubernetes.io/csi/lab^one", "devicePath": ""}]}),
    );
    let pods = kube::pods();

    is_rebuilding.set(true);
    cluster.drover(&["pool", "scale", "web", "0", "--yes", "--no-wait"]).ok();
    cluster.await_status(&["waits for the gate"]);
    assert!(!kube::is_cordoned(name));
    is_rebuilding.set(false);
    eventually("it is cordoned", 60, || kube::is_cordoned(name));
    stays("the budget holds", 8, || kube::pods() == pods);
    assert_eq!(on(name, "ls /srv"), "before");

    kubectl(&["delete", "pdb", "web"]).ok();
    cluster.await_status(&["its volumes to detach"]);
    stays("the machine is there", 5, || added_machines() == made);
    let attachment =
        json!({"attacher": "lab", "nodeName": name, "source": {"persistentVolumeName": "one"}});
    let metadata = json!({"name": "one", "finalizers": ["lab.invalid/detaching"]});
    kube::create(
        &json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": attachment}),
    );
    patch_status(name, json!({"volumesAttached": null}));
    eventually("the hook has run", 60, || on(name, "ls /srv").contains("after"));
    stays("the machine is there", 12, || added_machines() == made);
    kubectl(&[
        "patch",
        "volumeattachment",
        "one",
        "--type",
        "merge",
        "--patch",
        r#"{"metadata": {"finalizers": null}}"#,
    ])
    .ok();
    kubectl(&["delete", "volumeattachments", "--all"]).ok();
    await_ready(0);
}

#[test]
fn a_provider_id_that_is_set_stays_and_a_destroyed_machine_is_made_up_for() {
    let cluster = pools::cluster(&[], &[]);
    let settings = "size: 1, kubelet: {args: {provider-id: 'theirs://1'}}, machines: {driver: lab}";
    cluster.apply(&pools::spec(settings, "")).ok();
    let name = &assert_ready(1)[0];
    stays("it is theirs", 5, || kube::node(name)["spec"]["providerID"] == "theirs://1");
    assert!(!cluster.drover(&["status"]).line().contains("providerID"));

    cluster.apply(&of_size(1, "")).ok();
    cluster.drover(&["node", "destroy", name, "--yes"]).ok();
    assert_ne!(&await_ready(1)[0], name);
}

#[test]
fn a_volume_protects_a_machine_whose_node_was_deleted() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&of_size(1, "")).ok();
    let name = &assert_ready(1)[0];
    kubectl(&["label", "node", name, "shelf=7"]).ok();
    let on_the_shelf =
        json!({"matchExpressions": [{"key": "shelf", "operator": "In", "values": ["7"]}]});
    crate::claim_a_volume_of(json!({"nodeSelectorTerms": [on_the_shelf]}));
    lab::lab(&["cut", name]).ok();
    kubectl(&["delete", "node", name]).ok();
    cluster.drover(&["node", "destroy", name, "--yes"]).exits(1).says(&["local volume data"]);
}

#[test]
fn a_pool_that_an_unfinished_rollout_takes_away_makes_no_machine() {
    let cluster = pools::cluster(&["n1"], &[]);
    let other = |pods: u32| {
        format!("  - {{name: other, nodes: [n1], kubelet: {{args: {{max-pods: {pods}}}}}}}\n")
    };
    cluster.apply(&(of_size(1, "") + &other(50))).ok();
    let made = assert_ready(1);
    let without = format!(
        "apiVersion: drover/v1\nkind: Cluster\nname: lab\nrollout: {{soak: 20s}}\npools:\n{}",
        other(60)
    );
    cluster.apply(&without).ok();
    assert_eq!(added_machines(), made);
}
