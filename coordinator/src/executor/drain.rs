//! Empties one cordoned node. Pods leave only by eviction, so disruption budgets always hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::planner::Drain;
use drover_proto::text::some_of;
use drover_spec::DrainPolicy;
use k8s_openapi::api::core::v1 as core;
use kube::api::{Api, DeleteParams, EvictParams, ListParams, Preconditions};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::kubernetes::budgets::Budgets;
use crate::kubernetes::pods::Pod;
use crate::kubernetes::{Kubernetes, code, describe, probe};
use crate::term::Coordinator;

/// Nothing announces that a budget has room again.
const RETRY: Duration = Duration::from_secs(1);

/// When each pod's eviction was last refused, and why, by UID.
type Refusals = HashMap<String, (Instant, String)>;

pub(crate) async fn run(
    coordinator: Arc<Coordinator>,
    name: String,
    policy: DrainPolicy,
    pods_changed: Arc<Notify>,
) {
    let Some(kubernetes) = coordinator.kubernetes.get() else { return };
    let mut refusals = Refusals::new();
    loop {
        let broken = coordinator
            .fleet
            .lock()
            .await
            .nodes
            .get(&name)
            .is_some_and(|node| node.seen.health().is_broken());
        let drain = round(&coordinator, kubernetes, &name, &policy, broken, &mut refusals).await;
        let drain = drain.unwrap_or_else(|error| {
            Drain::Waiting(format!("the list of its pods: {}", describe(&error)))
        });
        if let Some(node) = coordinator
            .fleet
            .lock()
            .await
            .nodes
            .get_mut(&name)
            .filter(|node| node.seen.drain != drain)
        {
            node.seen.drain = drain;
            coordinator.wake.notify_one();
        }
        drop(timeout(RETRY, pods_changed.notified()).await);
    }
}

async fn round(
    coordinator: &Coordinator,
    kubernetes: &Kubernetes,
    node: &str,
    policy: &DrainPolicy,
    broken: bool,
    refusals: &mut Refusals,
) -> kube::Result<Drain> {
    // Not from the cache, which may lack a pod that was bound just before the cordon.
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = Api::<core::Pod>::all(kubernetes.client.clone()).list(&on_node).await?;
    // A kubelet that is down will never confirm that a pod has ended.
    let pods: Vec<_> = (listed.iter().filter(|pod| !probe::is_probe(pod)).map(Pod::of))
        .filter(|pod| pod.is_evicted_by_drain() && !(broken && pod.is_terminating()))
        .collect();
    let blockers: Vec<_> = pods.iter().filter_map(|pod| pod.blocks_drain(policy)).collect();
    if !blockers.is_empty() {
        return Ok(Drain::Blocked(some_of(&blockers, 10)));
    }
    let mut held = Vec::new();
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        if coordinator.is_leading()
            && refusals.get(&pod.uid).is_none_or(|(at, _)| at.elapsed() >= RETRY)
        {
            match evict(kubernetes, pod).await {
                Ok(None) => refusals.remove(&pod.uid),
                Ok(Some(why)) => refusals.insert(pod.uid.clone(), (Instant::now(), why)),
                Err(hopeless) => {
                    return Ok(Drain::Blocked(format!("pod {}: {hopeless}", pod.id())));
                }
            };
        }
        held.extend(refusals.get(&pod.uid).map(|(_, why)| format!("pod {}, {why}", pod.id())));
    }
    Ok(match pods.iter().map(Pod::id).collect::<Vec<_>>() {
        left if left.is_empty() => Drain::Empty,
        left if held.is_empty() => Drain::Waiting(format!("{} to end", some_of(&left, 3))),
        _ => Drain::Waiting(some_of(&held, 3)),
    })
}

/// `Ok(Some(why))` is worth another try, and `Err` is not.
async fn evict(kubernetes: &Kubernetes, pod: &Pod) -> Result<Option<String>, String> {
    // A StatefulSet's next pod has the same name, and may be on another node.
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { preconditions, ..Default::default() }),
        ..Default::default()
    };
    let api = Api::<core::Pod>::namespaced(kubernetes.client.clone(), &pod.namespace);
    let Err(error) = api.evict(&pod.name, &params).await else { return Ok(None) };
    let said = describe(&error);
    match code(&error) {
        Some(404 | 409) => Ok(None),
        Some(429) if said.contains("disruption budget") => {
            let budgets =
                Budgets::list(Api::namespaced(kubernetes.client.clone(), &pod.namespace)).await;
            let names = budgets.map(|budgets| budgets.covering(pod)).unwrap_or_default();
            Ok(Some(format!("held by disruption budget {}", names.join(" and "))))
        }
        Some(500) if said.contains("more than one PodDisruptionBudget") => Err(said),
        Some(403) if !said.contains("being terminated") => Err(said),
        _ => Ok(Some(format!("whose eviction failed: {said}"))),
    }
}
