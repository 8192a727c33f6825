//! Whether an add-on's object is ready, by its status. No I/O.

use std::collections::BTreeSet;

use drover_proto::text::one_line;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// Ready on every node but these, which were down before.
    ReadyWithout(Vec<String>),
    Lacks(String),
    Failed(String),
    /// Kubernetes replaces no more of its pods, since those on these nodes are unavailable.
    HeldUpBy(Vec<String>),
}

/// The kinds that are waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Replicated,
    DaemonSet,
    Job,
    /// Only a hook's is meant to end.
    HookPod,
    Definition,
}

impl Kind {
    pub fn of(group: &str, kind: &str, is_hook: bool) -> Option<Kind> {
        match (group, kind) {
            ("apps", "Deployment" | "StatefulSet") if !is_hook => Some(Kind::Replicated),
            ("apps", "DaemonSet") if !is_hook => Some(Kind::DaemonSet),
            ("batch", "Job") => Some(Kind::Job),
            ("", "Pod") if is_hook => Some(Kind::HookPod),
            ("apiextensions.k8s.io", "CustomResourceDefinition") => Some(Kind::Definition),
            _ => None,
        }
    }

    pub fn runs_once(self) -> bool {
        matches!(self, Kind::Job | Kind::HookPod)
    }
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)
}

fn count(object: &Value, key: &str) -> i64 {
    object["status"][key].as_i64().unwrap_or(0)
}

pub fn judge(kind: Kind, generation: i64, object: &Value) -> Readiness {
    let holding = |kind| condition(object, kind).filter(|it| it["status"] == "True");
    let lacks = |what: &str| Readiness::Lacks(what.into());
    match kind {
        Kind::Job => match holding("Failed") {
            Some(it) => Readiness::Failed(one_line(it["message"].as_str().unwrap_or("it failed"))),
            None if holding("Complete").is_some() => Readiness::Ready,
            None if object["spec"]["suspend"] == true => Readiness::Ready,
            None => lacks("it has not completed"),
        },
        Kind::HookPod => match object["status"]["phase"].as_str() {
            Some("Succeeded") => Readiness::Ready,
            Some("Failed") => Readiness::Failed("a container has failed".into()),
            _ => lacks("it has not completed"),
        },
        Kind::Definition if holding("Established").is_some() => Readiness::Ready,
        Kind::Definition => lacks("it is not established"),
        Kind::Replicated | Kind::DaemonSet => {
            let (ready, wanted) = pods_ready(kind, object);
            let has_old = count(object, "replicas") > wanted;
            if count(object, "observedGeneration") < generation || ready < wanted || has_old {
                return lacks(&format!("{ready} of {wanted} pods are new and available"));
            }
            Readiness::Ready
        }
    }
}

fn rolls(workload: &Value) -> bool {
    workload["spec"]["updateStrategy"]["type"] != "OnDelete"
}

/// How many are new and available, and how many should be.
fn pods_ready(kind: Kind, workload: &Value) -> (i64, i64) {
    let (wanted, updated, available) = if kind == Kind::DaemonSet {
        (count(workload, "desiredNumberScheduled"), "updatedNumberScheduled", "numberAvailable")
    } else {
        (workload["spec"]["replicas"].as_i64().unwrap_or(1), "updatedReplicas", "availableReplicas")
    };
    let updated = count(workload, updated);
    let available = count(workload, available);
    (if rolls(workload) { available.min(updated) } else { available }, wanted)
}

/// For a DaemonSet that lacks pods, and whose newest template has the hash `revision`. `None` unless nodes
/// that are `down` are the whole reason.
pub fn beside_down_nodes(
    daemon_set: &Value,
    revision: &str,
    pods: &[Pod],
    down: &BTreeSet<String>,
) -> Option<Readiness> {
    let mut left_out = Vec::new();
    let mut new = 0;
    let mut old = 0;
    for pod in pods {
        let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
        let is_ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        let hash = pod.labels().get("controller-revision-hash");
        if !is_ready || pod.metadata.deletion_timestamp.is_some() {
            left_out.push(down.get(pod.spec.as_ref()?.node_name.as_ref()?)?.clone());
        } else if !rolls(daemon_set) || hash.is_some_and(|it| it == revision) {
            new += 1;
        } else {
            old += 1;
        }
    }
    left_out.sort();
    left_out.dedup();
    // Between an old pod and its successor, a node has none.
    let wanted = usize::try_from(count(daemon_set, "desiredNumberScheduled")).ok()?;
    if left_out.is_empty() || new + old + left_out.len() < wanted {
        None
    } else if old == 0 {
        Some(Readiness::ReadyWithout(left_out))
    } else {
        (left_out.len() >= may_be_unavailable(daemon_set, wanted)?)
            .then_some(Readiness::HeldUpBy(left_out))
    }
}

/// `None` where it surges instead.
fn may_be_unavailable(daemon_set: &Value, wanted: usize) -> Option<usize> {
    let limit = &daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"];
    let pods = match limit.as_str().and_then(|it| it.strip_suffix('%')) {
        Some(percent) => wanted.saturating_mul(percent.parse().ok()?).div_ceil(100),
        None => limit.as_u64()?.try_into().ok()?,
    };
    (pods > 0).then_some(pods)
}

pub fn has_running_container(pod: &Pod) -> bool {
    let status = pod.status.iter();
    let mut containers = status
        .flat_map(|it| [&it.init_container_statuses, &it.container_statuses])
        .flatten()
        .flatten();
    containers.any(|it| it.state.as_ref().is_some_and(|state| state.running.is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_node_that_was_down_may_lack_its_pod() {
        let pod = |node: &str, hash: &str, ready: &str| -> Pod {
            let pod = json!({
                "metadata": {"labels": {"controller-revision-hash": hash}},
                "spec": {"nodeName": node, "containers": []},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            });
            serde_json::from_value(pod).unwrap()
        };
        let judged = |limit: Value, pods: &[Pod]| {
            let strategy = json!({"rollingUpdate": {"maxUnavailable": limit}});
            let set = json!({"spec": {"updateStrategy": strategy}, "status": {"desiredNumberScheduled": 2}});
            beside_down_nodes(&set, "new", pods, &["dead".into()].into())
        };
        let with_dead = |up| [pod("dead", "old", "False"), up];
        let (updated, behind) =
            (with_dead(pod("up", "new", "True")), with_dead(pod("up", "old", "True")));
        assert_eq!(judged(json!(1), &updated), Some(Readiness::ReadyWithout(vec!["dead".into()])));
        assert_eq!(judged(json!("10%"), &behind), Some(Readiness::HeldUpBy(vec!["dead".into()])));
        assert_eq!(judged(json!(2), &behind), None);
        assert_eq!(judged(json!(1), &with_dead(pod("up", "new", "False"))), None);
        assert_eq!(judged(json!(1), &updated[..1]), None);
    }
}
