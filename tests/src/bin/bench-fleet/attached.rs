//! The coordinator on the lab's real API server, which is filled with 1,000 Nodes and their pods.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use drover_tests::fleet::{self, RUNTIME};
use drover_tests::kube::kubectl;
use drover_tests::{Cluster, Coordinator};
use futures::{StreamExt, stream};
use http::header::{ACCEPT, CONTENT_TYPE};
use kube::Client;
use serde_json::{Value, json};

use crate::objects::{self, NAMESPACES, PODS_PER_NODE};
use crate::replay::Samples;
use crate::{median, stop_controllers, timed};

const NODES: usize = 1000;
const ROUNDS: usize = 3;
const OUTAGE: Duration = Duration::from_secs(10);
pub const NODE_LIST: &str = "/api/v1/nodes";
pub const POD_LIST: &str = "/api/v1/pods";
pub const LEASE_LIST: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

async fn send(client: &Client, request: http::request::Builder, body: &Value) -> Value {
    client.request(request.body(body.to_string().into()).unwrap()).await.unwrap()
}

async fn create(client: &Client, path: &str, object: &Value) -> Value {
    send(client, http::Request::post(path).header(CONTENT_TYPE, "application/json"), object).await
}

async fn create_pod(client: &Client, number: usize) -> Value {
    let pod = objects::pod(number, NODES);
    let [namespace, name] = ["namespace", "name"].map(|it| pod["metadata"][it].as_str().unwrap());
    let path = format!("/api/v1/namespaces/{namespace}/pods");
    create(client, &path, &pod).await;
    let patch = http::Request::patch(format!("{path}/{name}/status?fieldManager=kubelet"))
        .header(CONTENT_TYPE, "application/merge-patch+json");
    send(client, patch, &json!({"status": pod["status"]})).await
}

/// The last of the answers.
async fn for_all<F: Future<Output = Value>>(calls: impl Iterator<Item = F>) -> Value {
    stream::iter(calls).buffer_unordered(32).fold(Value::Null, async |_, it| it).await
}

async fn fill() -> Samples {
    let client = &Client::try_default().await.unwrap();
    for name in (0..NAMESPACES).map(objects::namespace) {
        create(client, "/api/v1/namespaces", &json!({"metadata": {"name": name}})).await;
        let accounts = format!("/api/v1/namespaces/{name}/serviceaccounts");
        create(client, &accounts, &json!({"metadata": {"name": "default"}})).await;
    }
    for_all(objects::budgets(NODES).map(async |budget| {
        let namespace = budget["metadata"]["namespace"].as_str().unwrap();
        let path = format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets");
        create(client, &path, &budget).await
    }))
    .await;
    let nodes = (0..NODES).map(async |it| create(client, NODE_LIST, &objects::node(it)).await);
    let leases = (0..NODES).map(async |it| create(client, LEASE_LIST, &objects::lease(it)).await);
    Samples {
        node: for_all(nodes).await,
        lease: for_all(leases).await,
        pod: for_all((0..NODES * PODS_PER_NODE).map(|it| create_pod(client, it))).await,
    }
}

/// Fetches the three lists at once, and reads nothing of them.
async fn bare_list(kubeconfig: &Path, format: &str) {
    let file = kube::config::Kubeconfig::read_from(kubeconfig).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    let client = Client::try_from(config).unwrap();
    futures::future::join_all([NODE_LIST, LEASE_LIST, POD_LIST].map(async |path| {
        let request = http::Request::get(path).header(ACCEPT, format).body(Vec::new()).unwrap();
        let answer = client.request_stream(request).await.unwrap();
        futures::io::copy_buf(answer, &mut futures::io::sink()).await.unwrap()
    }))
    .await;
}

/// The size of all lists of pods that the API server has sent, by its own count.
fn listed_bytes() -> f64 {
    let metrics = kubectl(&["get", "--raw", "/metrics"]).line();
    let marks = [
        "apiserver_response_sizes_sum{",
        "resource=\"pods\"",
        "scope=\"cluster\"",
        "verb=\"LIST\"",
    ];
    let line = metrics.lines().find(|line| marks.iter().all(|it| line.contains(it))).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// Plans a change that drains every node. Only a coordinator that knows every pod gets the count right.
pub fn plan_drains(coordinator: &Coordinator, nodes: usize) {
    let spec = fleet::spec("taints: ['new=rule:NoExecute']");
    coordinator.plan(&spec).ok().says(&[&format!(" {} pods to evict", objects::evicted(nodes))]);
}

pub fn measure() -> (Value, Samples) {
    let (mut cluster, proxy) = Cluster::behind_proxy(&[]);
    stop_controllers();
    let samples = RUNTIME.block_on(fill());
    let _agents = fleet::start(&cluster, NODES);
    cluster.apply(&fleet::spec("labels: {}")).ok();
    let kubeconfig = Cluster::kubeconfig().with_extension("proxied");
    let rounds = [(); ROUNDS].map(|()| {
        cluster.kill();
        let [json, protobuf] = ["application/json", "application/vnd.kubernetes.protobuf"]
            .map(|format| timed(|| RUNTIME.block_on(bare_list(&kubeconfig, format))));
        let before = listed_bytes();
        let first_plan = timed(|| {
            cluster.restart();
            plan_drains(&cluster, NODES);
        });
        let started = listed_bytes();
        proxy.outage.set(true);
        sleep(OUTAGE);
        cluster.await_status(&["out of reach"]);
        proxy.outage.set(false);
        let plan_again = timed(|| plan_drains(&cluster, NODES));
        [json, protobuf, first_plan, plan_again, started - before, listed_bytes() - started]
    });
    let [json, protobuf, first_plan, plan_again, at_start, after_outage] =
        std::array::from_fn(|figure| median(rounds.map(|it| it[figure])));
    let figures = json!({
        "bare_json_list_s": json, "bare_protobuf_list_s": protobuf, "first_plan_s": first_plan,
        "ratio_to_json": first_plan / json, "ratio_to_protobuf": first_plan / protobuf,
        "plan_after_outage_s": plan_again, "listed_bytes_at_start": at_start, "listed_bytes_after_outage": after_outage,
        "pod_json_bytes": samples.pod.to_string().len(),
    });
    (figures, samples)
}
