//! Empties one cordoned node. Pods leave only by eviction, so disruption budgets always hold.

use std::collections::{HashMap, HashSet};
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
use crate::kubernetes::{Kubernetes, code, describe, has_cause, probe};
use crate::term::Coordinator;

/// Nothing announces that a budget has room again.
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Progress {
    /// The UIDs of the pods that must go. `None` until the first list.
    due: Option<HashSet<String>>,
    /// The UIDs of their controllers.
    controllers: HashSet<String>,
    /// When each pod's eviction was last refused, and why, by UID.
    refusals: HashMap<String, (Instant, String)>,
}

impl Progress {
    /// A pod that ignores the cordon comes straight back, so, as with `kubectl drain`, it is evicted only once. A
    /// newcomer of any other controller was being placed as the cordon came, and goes too.
    fn must_go(&mut self, listed: &[core::Pod]) -> Vec<Pod> {
        let is_first = self.due.is_none();
        let due = self.due.get_or_insert_default();
        let mut pods = Vec::new();
        for source in listed.iter().filter(|it| !probe::is_probe(it)) {
            let mut owners = source.metadata.owner_references.iter().flatten();
            let controller = owners.find(|it| it.controller == Some(true));
            let is_of_new_controller =
                controller.is_some_and(|it| self.controllers.insert(it.uid.clone()));
            let pod = Pod::of(source);
            if is_first || is_of_new_controller {
                due.insert(pod.uid.clone());
            }
            if due.contains(&pod.uid) && pod.is_evicted_by_drain() {
                pods.push(pod);
            }
        }
        pods
    }
}

pub(crate) async fn run(
    coordinator: Arc<Coordinator>,
    name: String,
    policy: DrainPolicy,
    pods_changed: Arc<Notify>,
) {
    let Some(kubernetes) = coordinator.kubernetes.get() else { return };
    let mut progress = Progress::default();
    loop {
        let broken = coordinator
            .fleet
            .lock()
            .await
            .nodes()
            .get(&name)
            .is_some_and(|node| node.seen().health().is_broken());
        let drain = round(&coordinator, kubernetes, &name, &policy, broken, &mut progress).await;
        let drain = drain.unwrap_or_else(|error| {
            Drain::Waiting(format!("the list of its pods: {}", describe(&error)))
        });
        if coordinator.fleet.lock().await.node_mut(&name).is_some_and(|it| it.see_drain(drain)) {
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
    progress: &mut Progress,
) -> kube::Result<Drain> {
    // Not from the cache, which may lack a pod that was bound just before the cordon.
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let listed = Api::<core::Pod>::all(kubernetes.client.clone()).list(&on_node).await?;
    let mut pods = progress.must_go(&listed.items);
    // A kubelet that is down will never confirm that a pod has ended, or that a volume is unmounted.
    pods.retain(|pod| !(broken && pod.is_terminating()));
    if pods.is_empty() {
        return if broken {
            Ok(Drain::Empty)
        } else {
            await_volumes(kubernetes, node, &listed.items).await
        };
    }
    let refusals = &mut progress.refusals;
    let blockers: Vec<_> = pods.iter().filter_map(|pod| pod.blocks_drain(policy)).collect();
    if !blockers.is_empty() {
        return Ok(Drain::Blocked(some_of(&blockers, 10)));
    }
    let mut held = Vec::new();
    for pod in pods.iter().filter(|pod| pod.is_active()) {
        if pod.is_awaited(policy) {
            held.push(format!(
                "pod {} to end, since it is marked as not to be disrupted (see rollout.drain.evictProtected)",
                pod.id()
            ));
        } else if coordinator.is_leading()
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
        left if held.is_empty() => Drain::Waiting(format!("{} to end", some_of(&left, 3))),
        _ => Drain::Waiting(some_of(&held, 3)),
    })
}

/// A volume that is still attached when its node goes down keeps its pod from starting elsewhere for minutes.
async fn await_volumes(
    kubernetes: &Kubernetes,
    node: &str,
    listed: &[core::Pod],
) -> kube::Result<Drain> {
    let found = Api::<core::Node>::all(kubernetes.client.clone()).get_opt(node).await?;
    let status = found.and_then(|it| it.status).unwrap_or_default();
    let staying = listed.iter().filter(|it| Pod::of(it).takes_room());
    let volumes = staying.flat_map(|it| &it.spec).flat_map(|it| &it.volumes).flatten();
    let claims =
        volumes.filter(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some());
    let in_use = status.volumes_in_use.unwrap_or_default();
    let mut attached: Vec<_> =
        status.volumes_attached.into_iter().flatten().map(|it| it.name).collect();
    // The kubelet is slow to tell that one is unused, but the pods that stay cannot have more than they claim.
    if attached.len() <= claims.count() {
        attached.retain(|it| !in_use.contains(it));
    }
    Ok(if attached.is_empty() {
        Drain::Empty
    } else {
        Drain::Waiting(format!("its volumes to detach: {}", some_of(&attached, 3)))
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
        Some(429) if has_cause(&error, "DisruptionBudget") => {
            let budgets =
                Budgets::list(Api::namespaced(kubernetes.client.clone(), &pod.namespace)).await;
            let names = budgets.map(|budgets| budgets.covering(pod)).unwrap_or_default();
            Ok(Some(format!("held by disruption budget {}", names.join(" and "))))
        }
        // The API gives this refusal no cause, only words.
        Some(500) if said.contains("more than one PodDisruptionBudget") => Err(said),
        Some(403) if !has_cause(&error, "NamespaceTerminating") => Err(said),
        _ => Ok(Some(format!("whose eviction failed: {said}"))),
    }
}
