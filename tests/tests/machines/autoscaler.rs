//! grpcurl stands in for cluster-autoscaler.

use std::process::Command;

use drover_tests::lab::{added_machines, repository};
use drover_tests::pools::{self, await_ready};
use drover_tests::{Cluster, Ran, eventually, kube, run};
use serde_json::{Value, json};

use crate::{CLOUDS, claim_a_local_volume};

fn spec(more: &str) -> String {
    let settings = "labels: {pool: web}, taints: ['web=yes:PreferNoSchedule'], kubelet: {args: {max-pods: 30}}";
    pools::spec(&format!("{settings}, machines: {{driver: lab, max: 3, {more}}}"), "")
}

/// Leaves the files that its pod would have.
fn add_autoscaler(cluster: &Cluster) {
    cluster.drover(&["user", "add", "scaler", "--role", "autoscaler"]).ok();
    let secret = std::fs::read_to_string(cluster.folder.path().join("scaler.yaml")).unwrap();
    let secret: Value = serde_saphyr::from_str(&secret).unwrap();
    kube::kubectl(&[
        "create",
        "--namespace",
        "kube-system",
        "--dry-run=server",
        "--filename",
        cluster.folder.path().join("scaler.yaml").to_str().unwrap(),
    ])
    .ok();
    for (name, text) in secret["stringData"].as_object().unwrap() {
        std::fs::write(cluster.folder.path().join(name), text.as_str().unwrap()).unwrap();
    }
}

fn call_as(cluster: &Cluster, service: (&str, &str), method: &str, request: Value) -> Ran {
    let config = std::fs::read(cluster.folder.path().join("cloud-config")).unwrap();
    let config: Value = serde_json::from_slice(&config).unwrap();
    let mut grpcurl = Command::new(CLOUDS.join("bin/grpcurl"));
    for flag in ["cacert", "cert", "key"] {
        grpcurl
            .arg(format!("-{flag}"))
            .arg(config[flag].as_str().unwrap().trim_start_matches("/etc/drover/"));
    }
    grpcurl.args(["-max-time", "5", "-emit-defaults", "-d", &request.to_string(), "-import-path"]);
    grpcurl.arg(repository("proto")).args([
        "-proto",
        service.0,
        "-authority",
        config["address"].as_str().unwrap(),
        &cluster.address,
    ]);
    run(grpcurl.arg(format!("{}/{method}", service.1)).current_dir(&cluster.folder), "")
}

fn call(cluster: &Cluster, method: &str, request: Value) -> Ran {
    let service = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
    call_as(cluster, ("autoscaler/externalgrpc.proto", service), method, request)
}

fn target(cluster: &Cluster) -> Value {
    call(cluster, "NodeGroupTargetSize", json!({"id": "web"})).json()["targetSize"].take()
}

fn instances(cluster: &Cluster) -> Vec<Value> {
    serde_json::from_value(
        call(cluster, "NodeGroupNodes", json!({"id": "web"})).json()["instances"].take(),
    )
    .unwrap()
}

fn deletion(name: &str) -> Value {
    json!({"id": "web", "nodes": [{"name": name, "providerID": format!("lab://{name}")}]})
}

#[test]
fn each_call_of_the_autoscaler_is_served_from_an_empty_pool_on() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec("autoscaler: {unneededTime: 7m}")).ok();
    add_autoscaler(&cluster);
    let ask = |method, request| call(&cluster, method, request);
    let web = || json!({"id": "web"});
    call_as(&cluster, ("drover/v1/admin.proto", "drover.v1.Admin"), "ListMachines", json!({}))
        .says(&["PermissionDenied"]);

    for method in ["Refresh", "Cleanup", "GetAvailableGPUTypes"] {
        ask(method, json!({})).ok();
    }
    for method in ["PricingNodePrice", "PricingPodPrice"] {
        ask(method, json!({})).says(&["Unimplemented"]);
    }
    ask("GPULabel", json!({})).ok().says(&["nvidia.com/gpu"]);
    let group = ask("NodeGroups", json!({})).json()["nodeGroups"][0].take();
    assert_eq!(
        [&group["id"], &group["minSize"], &group["maxSize"]],
        [&json!("web"), &json!(0), &json!(3)]
    );
    let defaults = json!({"id": "web", "defaults": {"scaleDownUtilizationThreshold": 0.4}});
    let options = ask("NodeGroupGetOptions", defaults).json()["nodeGroupAutoscalingOptions"].take();
    assert_eq!(
        (
            &options["scaleDownUtilizationThreshold"],
            &options["scaleDownUnneededDuration"]["seconds"]
        ),
        (&json!(0.4), &json!("420"))
    );
    let template = || ask("NodeGroupTemplateNodeInfo", web()).json()["nodeInfo"].take();
    let empty = template();
    assert_eq!(
        [&empty["metadata"]["labels"]["pool"], &empty["spec"]["taints"][0]["key"]],
        ["web", "web"]
    );
    assert_eq!(
        [
            &empty["status"]["allocatable"]["memory"]["text"],
            &empty["status"]["allocatable"]["pods"]["text"]
        ],
        ["1Gi", "30"]
    );

    ask("NodeGroupIncreaseSize", json!({"id": "web", "delta": 4})).says(&["0 to 3"]);
    ask("NodeGroupIncreaseSize", json!({"id": "web", "delta": 3})).ok();
    assert_eq!(instances(&cluster).len(), 3);
    ask("NodeGroupDecreaseTargetSize", json!({"id": "web", "delta": -1})).ok();
    let made = await_ready(2);
    cluster.apply(&spec("joinTimeout: 20m")).ok();
    assert_eq!((target(&cluster), added_machines()), (json!(2), made.clone()));
    ask("NodeGroupDecreaseTargetSize", json!({"id": "web", "delta": -1})).says(&["name the ones"]);
    let ids = Vec::from_iter(instances(&cluster).into_iter().map(|mut it| it["id"].take()));
    assert_eq!(
        ids,
        Vec::from_iter(made.iter().map(|it| kube::node(it)["spec"]["providerID"].take()))
    );
    let group_of = |name| {
        ask("NodeGroupForNode", json!({"node": deletion(name)["nodes"][0]})).json()["nodeGroup"]["id"].take()
    };
    assert_eq!([group_of(&made[0]), group_of("n1")], ["web", ""]);
    let memory = kube::node(&made[0])["status"]["allocatable"]["memory"].take();
    eventually("a real Node is remembered", 30, || {
        template()["status"]["allocatable"]["memory"]["text"] == memory
    });

    claim_a_local_volume(&made[0]);
    ask("NodeGroupDeleteNodes", deletion(&made[0])).says(&["local volume data"]);
    ask("NodeGroupDeleteNodes", deletion("n1")).says(&["did not make n1"]);
    kube::kubectl(&["taint", "node", &made[1], "ToBeDeletedByClusterAutoscaler=1:NoSchedule"]).ok();
    (0..3).for_each(|_| drop(ask("NodeGroupDeleteNodes", deletion(&made[1])).ok()));
    assert_eq!(await_ready(1), made[..1]);
    ask("NodeGroupDeleteNodes", deletion(&made[1])).ok();
    assert_eq!(target(&cluster), 1);
}

#[test]
fn a_sold_out_pool_says_so_and_lets_the_autoscaler_take_its_order_back() {
    let cluster = pools::cluster(&[], &[]);
    cluster.apply(&spec("options: {stock: none}")).ok();
    add_autoscaler(&cluster);
    call(&cluster, "NodeGroupIncreaseSize", json!({"id": "web", "delta": 2})).ok();
    let is_sold_out = |it: &Value| it["status"]["errorInfo"]["instanceErrorClass"] == 1;
    eventually("both have failed", 60, || {
        instances(&cluster).iter().map(is_sold_out).eq([true, true])
    });
    let failed = instances(&cluster);
    assert!(failed[0].to_string().contains("no machine is in stock"));
    let nodes =
        Vec::from_iter(failed.iter().map(|it| json!({"name": it["id"], "providerID": it["id"]})));
    (0..2).for_each(|_| {
        drop(call(&cluster, "NodeGroupDeleteNodes", json!({"id": "web", "nodes": nodes})).ok())
    });
    assert_eq!((target(&cluster), instances(&cluster)), (json!(0), vec![]));
}
