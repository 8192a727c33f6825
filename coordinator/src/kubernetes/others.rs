//! The marks that other tools put on a Node or a pod, and those by which Drover keeps them off a node.

use std::collections::BTreeMap;

use drover_engine::planner::CLOUD_SHUTDOWN;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1 as core;

/// Taints that say the Node is about to go, and whose they are. The soft ones, which only name a candidate, are not here.
const TAINTS: [(&str, &str); 7] = [
    ("ToBeDeletedByClusterAutoscaler", "cluster-autoscaler"),
    ("karpenter.sh/disrupted", "Karpenter"),
    ("karpenter.sh/disruption", "Karpenter"),
    ("cloud.google.com/impending-node-termination", "its cloud"),
    ("aws-node-termination-handler/spot-itn", "its cloud"),
    ("node.kubernetes.io/out-of-service", "an out-of-service taint"),
    ("node.cloudprovider.kubernetes.io/shutdown", CLOUD_SHUTDOWN),
];
const KURED: [&str; 2] =
    ["weave.works/kured-reboot-in-progress", "kured.dev/kured-reboot-in-progress"];
/// kured annotates every Node that needs a reboot, and may then be blocked for days. Only its cordon shows that it has begun.
const KURED_BEGINS_WITHIN: SignedDuration = SignedDuration::from_mins(30);
/// The kubelet has no other way to say so than these words in its Ready condition.
const SHUTTING_DOWN: &str = "node is shutting down";
const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// With the value `true`, each keeps an autoscaler from removing a Node, which a drained one would invite.
pub const SHIELDS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", DO_NOT_DISRUPT];

/// Who is removing or rebooting this Node.
pub fn taken_by(node: &core::Node) -> Option<&'static str> {
    let taints = || node.spec.iter().flat_map(|it| &it.taints).flatten();
    let mut conditions = node.status.iter().flat_map(|it| &it.conditions).flatten();
    let is_shutdown = |it: &core::NodeCondition| {
        it.type_ == "Ready" && it.message.as_ref().is_some_and(|it| it.contains(SHUTTING_DOWN))
    };
    if let Some((_, tool)) = TAINTS.iter().find(|(key, _)| taints().any(|it| it.key == *key)) {
        Some(tool)
    } else if is_with_kured(node) {
        Some("kured")
    } else if node.metadata.deletion_timestamp.is_some() {
        Some("its deletion")
    } else {
        conditions.any(is_shutdown).then_some("a shutdown")
    }
}

fn is_with_kured(node: &core::Node) -> bool {
    let mut marks = KURED.iter().filter_map(|it| node.metadata.annotations.as_ref()?.get(*it));
    let is_old = |time: &str| {
        time.parse().is_ok_and(|it| Timestamp::now().duration_since(it) > KURED_BEGINS_WITHIN)
    };
    marks.any(|time| !is_old(time) || has_cordoned(node))
}

/// Someone besides Drover has written this cordon. `kubectl cordon` writes nothing to a Node that has one.
pub fn has_cordoned(node: &core::Node) -> bool {
    node.metadata.managed_fields.iter().flatten().any(|entry| {
        let fields = entry.fields_v1.as_ref().map(|it| &it.0["f:spec"]["f:unschedulable"]);
        // The API server gives that name to whatever has no known writer.
        !matches!(entry.manager.as_deref(), Some("drover" | "before-first-apply"))
            && fields.is_some_and(|it| !it.is_null())
    })
}

/// A pod with these annotations asks not to be evicted.
pub fn is_protected(annotations: &BTreeMap<String, String>) -> bool {
    let value = |key: &str| annotations.get(key).map(String::as_str);
    value("cluster-autoscaler.kubernetes.io/safe-to-evict") == Some("false")
        || value("karpenter.sh/do-not-evict") == Some("true")
        || value(DO_NOT_DISRUPT).is_some_and(|it| it != "false")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_node_that_is_about_to_go_is_taken() {
        let of = |node: Value| taken_by(&serde_json::from_value(node).unwrap());
        let tainted = |key| of(json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}));
        assert_eq!(tainted("karpenter.sh/disrupted"), Some("Karpenter"));
        assert_eq!(tainted("DeletionCandidateOfClusterAutoscaler"), None);
        assert_eq!(tainted("weave.works/kured-node-reboot"), None);
        let kured = |time: String, fields: Value| {
            let writers = json!([{"manager": "kured", "fieldsV1": fields}]);
            of(json!({"metadata": {"annotations": {KURED[0]: time}, "managedFields": writers}}))
        };
        let long_ago = || Timestamp::UNIX_EPOCH.to_string();
        assert_eq!(kured(Timestamp::now().to_string(), json!({})), Some("kured"));
        assert_eq!(kured(long_ago(), json!({})), None);
        assert_eq!(kured(long_ago(), json!({"f:spec": {"f:unschedulable": {}}})), Some("kured"));
        let ready = json!({"type": "Ready", "status": "False", "message": "node is shutting down"});
        assert_eq!(of(json!({"status": {"conditions": [ready]}})), Some("a shutdown"));
    }
}
