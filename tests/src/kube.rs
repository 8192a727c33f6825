//! The cluster as `kubectl` sees it. This, and never Drover's own report, is what tests judge by.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Background, Ran, eventually, run};

pub const NAMESPACE: &str = "shop";
pub const IMAGE: &str = "lab.invalid/pause:3.10";

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new("kubectl");
    command.args(["--namespace", NAMESPACE]).args(arguments);
    command
}

#[track_caller]
pub fn kubectl(arguments: &[&str]) -> Ran {
    run(&mut command(arguments), "")
}

#[track_caller]
pub fn get(arguments: &[&str]) -> Value {
    kubectl(&[&["get", "--output", "json"], arguments].concat()).json()
}

/// How many patches of Nodes the API server has answered with `code`, or with any.
pub fn node_patches(code: Option<u16>) -> u64 {
    let metrics = kubectl(&["get", "--raw", "/metrics"]).line();
    let code = code.map(|code| format!("code=\"{code}\"")).unwrap_or_default();
    let parts = [
        "apiserver_request_total{",
        "resource=\"nodes\"",
        "subresource=\"\"",
        "verb=\"PATCH\"",
        &code,
    ];
    let lines = metrics.lines().filter(|line| parts.iter().all(|part| line.contains(part)));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[track_caller]
pub fn create(object: &Value) {
    run(&mut command(&["apply", "--filename", "-"]), &object.to_string()).ok();
}

#[track_caller]
pub fn apply_as(manager: &str, object: &Value) {
    let apply = ["apply", "--server-side", "--field-manager", manager, "--filename", "-"];
    run(&mut command(&apply), &object.to_string()).ok();
}

/// Prints `template` once for each object now, and again at every change. Nothing is missed between looks.
pub fn watch(kind: &str, template: &str) -> Background {
    let watch = Background::start(
        command(&["get", "--watch", "--output", &format!("jsonpath={template}{{\"\\n\"}}")])
            .args(kind.split(' ')),
        "",
    );
    eventually("the watch has begun", 30, || !watch.so_far().stdout.is_empty());
    watch
}

/// Records which Nodes are cordoned at once.
pub struct Cordons(Background);

impl Cordons {
    pub fn watch() -> Cordons {
        Cordons(watch("nodes", "{.metadata.name} {.spec.unschedulable}"))
    }

    /// Every distinct non-empty set so far, in order, as `n1+n2`.
    pub fn history(&self) -> Vec<String> {
        let (output, mut now, mut sets) = (self.0.so_far().stdout, BTreeMap::new(), Vec::new());
        for (name, cordoned) in output.lines().filter_map(|line| line.split_once(' ')) {
            now.insert(name, cordoned == "true");
            sets.push(
                now.iter()
                    .filter(|(_, cordoned)| **cordoned)
                    .map(|(name, _)| *name)
                    .collect::<Vec<_>>()
                    .join("+"),
            );
        }
        sets.dedup();
        sets.retain(|set| !set.is_empty());
        sets
    }
}

#[track_caller]
pub fn node(name: &str) -> Value {
    get(&["node", name])
}

#[track_caller]
pub fn label(name: &str, key: &str) -> Option<String> {
    node(name)["metadata"]["labels"][key].as_str().map(str::to_owned)
}

/// Sorted, and without those that Kubernetes itself sets.
#[track_caller]
pub fn taints(name: &str) -> Vec<String> {
    let text = |taint: &Value, field: &str| taint[field].as_str().unwrap_or_default().to_owned();
    let mut taints: Vec<_> = (node(name)["spec"]["taints"].as_array().into_iter().flatten())
        .map(|taint| {
            format!("{}={}:{}", text(taint, "key"), text(taint, "value"), text(taint, "effect"))
        })
        .filter(|taint| !taint.starts_with("node.kubernetes.io/"))
        .collect();
    taints.sort();
    taints
}

#[track_caller]
pub fn is_cordoned(name: &str) -> bool {
    node(name)["spec"]["unschedulable"] == true
}

#[track_caller]
pub fn is_ready(name: &str) -> bool {
    node(name)["status"]["conditions"]
        .as_array()
        .unwrap()
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

/// The running kubelet's own view of its configuration. Waits for a kubelet that is starting.
#[track_caller]
pub fn configz(name: &str) -> Value {
    let mut config = Value::Null;
    eventually(&format!("{name} answers /configz"), 60, || {
        let ran = kubectl(&["get", "--raw", &format!("/api/v1/nodes/{name}/proxy/configz")]);
        serde_json::from_str::<Value>(&ran.stdout)
            .map(|answer| config = answer["kubeletconfig"].clone())
            .is_ok()
    });
    config
}

/// A pod's spec, with `extra` laid over it.
pub fn pod_spec(extra: Value) -> Value {
    let mut spec = json!({"containers": [{"name": "main", "image": IMAGE}], "terminationGracePeriodSeconds": 2});
    spec.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    spec
}

#[track_caller]
pub fn bare_pod(name: &str, spec: Value) {
    create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec(spec)}),
    );
    kubectl(&["wait", "--for", "condition=Ready", "--timeout", "90s", "pod", name]).ok();
}

/// A Deployment, StatefulSet or DaemonSet, once all of its pods are ready.
#[track_caller]
pub fn workload(kind: &str, name: &str, replicas: Option<u32>, spec: Value) {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec(spec)});
    let spec =
        json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let mut object =
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    object["spec"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    create(&object);
    kubectl(&["rollout", "status", "--timeout", "90s", &format!("{kind}/{name}")]).ok();
}

/// A new pod starts there, resolves and reaches a Service, reaches `other_pod`, and has logs.
#[track_caller]
pub fn assert_node_works(node: &str, other_pod: &str) {
    let other = get(&["pod", other_pod])["status"]["podIP"].as_str().unwrap().to_owned();
    let script = format!(
        "until nc -w 2 kubernetes.default 443 </dev/null && ping -c 1 -W 2 {other}; do sleep 1; done; echo it works"
    );
    let container = json!({"name": "main", "image": IMAGE, "args": ["sh", "-c", script]});
    let spec =
        pod_spec(json!({"nodeName": node, "restartPolicy": "Never", "containers": [container]}));
    create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "witness"}, "spec": spec}),
    );
    eventually(&format!("a new pod on {node} works"), 90, || {
        kubectl(&["logs", "witness"]).stdout.contains("it works")
    });
    kubectl(&["delete", "pod", "witness", "--force"]).ok();
}

/// Lets pods run only on these nodes.
pub fn only_on(nodes: &[&str]) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
}

#[track_caller]
pub fn disruption_budget(name: &str, min_available: u32) {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": name}}});
    create(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}),
    );
    eventually("the budget has been counted", 30, || {
        get(&["pdb", name])["status"]["expectedPods"].as_u64() > Some(0)
    });
}

/// Each pod's UID, phase and restart count, by name. Equal before and after means none was disturbed.
#[track_caller]
pub fn pods() -> BTreeMap<String, String> {
    let describe = |pod: &Value| {
        let (status, name) = (&pod["status"], pod["metadata"]["name"].as_str().unwrap().to_owned());
        (
            name,
            format!(
                "{} {} {}",
                pod["metadata"]["uid"],
                status["phase"],
                status["containerStatuses"][0]["restartCount"]
            ),
        )
    };
    get(&["pods"])["items"].as_array().unwrap().iter().map(describe).collect()
}

/// Puts the coordinator's role back as Drover ships it.
#[track_caller]
pub fn restore_role() {
    let role = crate::lab::repository("packaging/kubernetes/rbac.yaml");
    // A plain `apply` takes five times as long, before every test.
    let apply = ["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename"];
    run(Command::new("kubectl").args(apply).arg(role), "").ok();
}

/// What the kubelet posts for a device plug-in. `None` takes the resource off the Node.
#[track_caller]
pub fn offer_devices(node: &str, count: Option<u32>) {
    let offer = json!({"example.com/gpu": count.map(|it| it.to_string())});
    let patch = json!({"status": {"capacity": offer, "allocatable": offer}});
    kubectl(&["patch", "node", node, "--subresource", "status", "--patch", &patch.to_string()])
        .ok();
}
