use crate::*;

fn group(name: &str) -> Value {
    json!({"name": name, "cluster": "c1", "node_count": 2, "labels": {"a": "b"}, "ssh_keys": null, "custom_plan": [],
           "taint": [{"key": "k", "value": "", "effect": "NoExecute"}], "kubelet_args": [{"key": "v", "value": "3"}]})
}

fn pulumi_secret() -> Value {
    json!({"4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", "plaintext": "\"hush\""})
}

#[test]
fn every_envelope_gives_the_same_spec() {
    let of = "upcloud_kubernetes_node_group";
    let state = json!({"version": 4, "lineage": "l", "outputs": {"a": {"value": "hush"}}, "resources": [
        {"mode": "data", "type": of, "name": "d", "instances": [{"attributes": group("read-only")}]},
        {"mode": "managed", "type": "random_password", "name": "p", "instances": [{"attributes": {"result": "hush"}}]},
        {"mode": "managed", "type": of, "name": "g", "module": "module.m", "instances": [
            {"index_key": 0, "attributes": group("live")}, {"deposed": "1", "attributes": group("old")}]},
    ]});
    let modules = json!({"root_module": {"child_modules": [{"child_modules": [{"resources": [
        {"mode": "managed", "type": of, "name": "g", "address": "g", "values": group("live")},
        {"mode": "managed", "type": of, "name": "g", "address": "g", "deposed_key": "1", "values": group("old")},
    ]}]}]}});
    let of = "upcloud:index/kubernetesNodeGroup:KubernetesNodeGroup";
    let resources = json!({"resources": [
        {"type": "pulumi:providers:upcloud", "inputs": {"password": "hush"}},
        {"type": of, "urn": "urn::old", "delete": true, "outputs": group("old")},
        {"type": of, "urn": "urn::g", "inputs": {
            "__defaults": ["name"], "name": "live", "cluster": "c1", "nodeCount": 2, "labels": {"a": "b"},
            "sshKeys": pulumi_secret(), "taints": [{"key": "k", "effect": "NoExecute"}],
            "kubeletArgs": [{"key": "v", "value": "3"}]}},
    ]});
    for document in [
        state,
        json!({"format_version": "1.0", "values": modules}),
        json!({"format_version": "1.2", "planned_values": modules}),
        json!({"version": 3, "deployment": resources}),
        json!({"version": 3, "checkpoint": {"latest": resources}}),
    ] {
        assert_eq!(
            imported(&format!("{document:#}")).says(&["about to be removed"]).spec["pools"],
            json!([{"name": "live", "size": 2, "labels": {"a": "b"}, "taints": ["k:NoExecute"], "kubelet": {"args": {"v": "3"}}}])
        );
    }
}

#[test]
fn a_state_with_cluster_yaml_has_its_nodes_there() {
    let attributes = json!({"cluster_yaml": RKE, "nodes": [], "services": [], "rke_state": "hush",
                            "worker_hosts": [{"address": "192.0.2.99"}]});
    let marks = json!([[{"type": "get_attr", "value": "cluster_yaml"}]]);
    let state = json!({"version": 4, "lineage": "l", "resources": [{"mode": "managed", "type": "rke_cluster",
        "name": "a", "instances": [{"attributes": attributes, "sensitive_attributes": marks}]}]});
    assert_eq!(
        imported(&state.to_string()).says(&["rke_state"]).meaning["nodes"],
        imported(RKE).meaning["nodes"]
    );
}

#[test]
fn a_value_that_is_marked_as_a_secret_never_reaches_the_spec() {
    let mut values = group("g");
    values["labels"]["a"] = json!("hush");
    let shown = json!({"format_version": "1.0", "values": {"root_module": {"resources": [
        {"type": "upcloud_kubernetes_node_group", "values": values, "sensitive_values": {"labels": {"a": true}}}]}}});
    refused(&shown.to_string(), &["`labels.a`: it is marked as a secret"]);
    let export = json!({"version": 3, "deployment": {"resources": [{"type": "rke:index/cluster:Cluster",
        "outputs": {"nodes": [{"address": pulumi_secret(), "roles": ["worker"]}]}}]}});
    refused(&export.to_string(), &["`nodes.address`: it is marked as a secret"]);
}

#[test]
fn what_is_not_read_says_why() {
    refused(r#"{"version": 3, "lineage": "l", "modules": []}"#, &["only version 4"]);
    refused("", &["is empty"]);
    refused("colour: blue", &["--from"]);
    refused(&imported(RKE).yaml, &["a spec already"]);
    refused("apiVersion: v1\nkind: ConfigMap", &["nothing to import", "`ConfigMap`"]);
}

#[test]
fn what_a_plan_does_not_know_yet_is_named() {
    let plan = |unknown: Value| {
        let resource =
            json!({"type": "upcloud_kubernetes_node_group", "address": "g", "values": group("g")});
        json!({"format_version": "1.2", "planned_values": {"root_module": {"resources": [resource]}},
               "resource_changes": [{"address": "g", "change": {"after_unknown": unknown}}]})
        .to_string()
    };
    imported(&plan(json!({"id": true, "anti_affinity": true, "labels": {}})));
    refused(&plan(json!({"labels": {"zone": true}})), &["`labels.zone`", "only after an apply"]);
    refused(&plan(json!({"taint": [{"value": true}]})), &["`taint.value`", "only after an apply"]);
}

#[test]
fn pulumis_cluster_yaml_is_read_once_it_is_shown() {
    let export = |key: &str, value: String| {
        let mut secret = json!({key: value});
        secret["4dabf18193072939515e22adb298388d"] = json!("1b47061264138c4ac30d75fd1eb44270");
        json!({"version": 3, "deployment": {"resources": [{"type": "rke:index/cluster:Cluster", "outputs": {"clusterYaml": secret}}]}})
            .to_string()
    };
    assert_eq!(
        imported(&export("plaintext", json!(RKE).to_string())).spec["pools"],
        imported(RKE).spec["pools"]
    );
    refused(&export("ciphertext", "hush".into()), &["--show-secrets"]);
}

#[test]
fn a_state_and_an_export_give_what_the_source_does_however_they_were_saved() {
    for cluster in ["kiln", "quarry"] {
        let spec = |text: &str| {
            attempt(text, &Options { cluster: Some(cluster), ..Options::default() }).unwrap().spec
        };
        for text in [STATE, PULUMI] {
            assert_eq!(spec(text), spec(POOLS));
            assert_eq!(spec(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), spec(POOLS));
        }
    }
}

#[test]
fn an_api_service_is_the_same_in_a_state_and_in_an_export() {
    let service = json!({"namespace": "sea", "name": "tide", "port": 443});
    let spec = json!({"group": "tide.example", "version": "v2", "groupPriorityMinimum": 9, "versionPriority": 8, "service": service});
    let manifest = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v2.tide.example"}, "spec": spec});
    let attributes = json!({"metadata": [{"name": "v2.tide.example"}], "spec": [{"group": "tide.example", "version": "v2",
        "group_priority_minimum": 9, "version_priority": 8, "ca_bundle": "", "service": [service]}]});
    let state = json!({"version": 4, "lineage": "l", "resources": [
        {"mode": "managed", "type": "kubernetes_api_service", "name": "a", "instances": [{"attributes": attributes}]}]});
    let export = json!({"version": 3, "deployment": {"resources": [
        {"type": "kubernetes:apiregistration.k8s.io/v1:APIService", "outputs": manifest}]}});
    let [expected, of_state, of_export] =
        [manifest, state, export].map(|it| imported(&it.to_string()).spec["apiServices"].clone());
    assert_eq!(expected[0]["group"], "tide.example");
    assert_eq!([&of_state, &of_export], [&expected; 2]);
}
