//! Nodes and pods as a cluster in use has them. Each is made from its number alone.

use serde_json::{Value, json};

pub const PODS_PER_NODE: usize = 30;
pub const NAMESPACES: usize = 50;
const DAEMONS_PER_NODE: usize = 3;
const REPLICAS: usize = 10;
const SINCE: &str = "2026-01-01T00:00:00Z";

pub fn node_name(number: usize) -> String {
    format!("w{}", number + 1)
}

pub fn namespace(number: usize) -> String {
    format!("team-{}", number % NAMESPACES)
}

fn uid(kind: usize, number: usize) -> String {
    format!("{kind:08x}-1111-4222-8333-{number:012x}")
}

fn digest(number: usize) -> String {
    format!("sha256:{number:064x}")
}

pub fn node(number: usize) -> Value {
    let name = node_name(number);
    let condition = |kind: &str, status: &str| {
        json!({"type": kind, "status": status, "reason": "KubeletReports", "message": "the kubelet is posting this status",
            "lastHeartbeatTime": SINCE, "lastTransitionTime": SINCE})
    };
    let image = |it| {
        let names = [format!("@{}", digest(it)), ":1.2.3".into()];
        json!({"names": names.map(|end| format!("registry.example.com/team/app-{it}{end}")), "sizeBytes": 90_000_000})
    };
    let amounts =
        json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "500Gi", "pods": "110"});
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                "topology.kubernetes.io/zone": format!("zone-{}", number % 3), "node.kubernetes.io/instance-type": "large"},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        },
        "status": {
            "capacity": amounts, "allocatable": amounts, "images": (0..30).map(image).collect::<Vec<_>>(),
            "addresses": [{"type": "InternalIP", "address": format!("172.16.{}.{}", number / 250, number % 250 + 1)}],
            "conditions": [condition("MemoryPressure", "False"), condition("DiskPressure", "False"),
                condition("PIDPressure", "False"), condition("Ready", "True")],
            "nodeInfo": {"kubeletVersion": "v1.33.4", "containerRuntimeVersion": "containerd://2.1.4"},
        },
    })
}

pub fn lease(number: usize) -> Value {
    let name = node_name(number);
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": name, "namespace": "kube-node-lease",
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid(0, number)}]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": "2026-01-01T00:00:00.000000Z"},
    })
}

/// One for every fifth workload.
pub fn budgets(nodes: usize) -> impl Iterator<Item = Value> {
    (DAEMONS_PER_NODE..nodes * PODS_PER_NODE / REPLICAS).step_by(5).map(|workload| {
        json!({
            "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
            "metadata": {"name": format!("app-{workload}"), "namespace": namespace(workload)},
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app.kubernetes.io/name": format!("app-{workload}")}}},
        })
    })
}

/// Pods are dealt to the nodes in turn, the DaemonSets' first.
pub fn pod_metadata(number: usize, nodes: usize) -> Value {
    let (kind, workload) = match number / nodes {
        set @ ..DAEMONS_PER_NODE => ("DaemonSet", set),
        _ => ("ReplicaSet", number / REPLICAS),
    };
    let app = format!("app-{workload}");
    json!({
        "name": format!("{app}-6d4cf56db6-{number:05x}"), "namespace": namespace(workload), "uid": uid(1, number),
        "labels": {"app.kubernetes.io/name": app, "app.kubernetes.io/component": "server",
            "app.kubernetes.io/version": "1.2.3", "pod-template-hash": "6d4cf56db6"},
        "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "9090", "checksum/config": digest(workload)},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": uid(2, workload), "controller": true}],
    })
}

/// How many of a cluster's pods a drain of every node evicts.
pub fn evicted(nodes: usize) -> usize {
    nodes * (PODS_PER_NODE - DAEMONS_PER_NODE)
}

pub fn pod(number: usize, nodes: usize) -> Value {
    let names = ["app", "sidecar"];
    let variable =
        |it| json!({"name": format!("SETTING_{it}"), "value": "https://service.example.com/v1"});
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let container = |name| {
        json!({"name": name, "image": format!("registry.example.com/team/{name}:1.2.3"), "env": (0..8).map(variable).collect::<Vec<_>>(),
            "resources": {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
            "readinessProbe": probe, "livenessProbe": probe, "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}]})
    };
    let running = |name| {
        json!({"name": name, "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": SINCE}},
            "image": format!("registry.example.com/team/{name}:1.2.3"), "imageID": digest(1), "containerID": format!("containerd://{number:064x}")})
    };
    let conditions =
        ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
            .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": SINCE}));
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": pod_metadata(number, nodes),
        "spec": {"nodeName": node_name(number % nodes), "containers": names.map(container),
            "volumes": [{"name": "config", "configMap": {"name": "config"}}]},
        "status": {"phase": "Running", "conditions": conditions, "containerStatuses": names.map(running), "startTime": SINCE,
            "podIP": format!("10.200.{}.{}", number / 250 % 250, number % 250 + 1)},
    })
}
