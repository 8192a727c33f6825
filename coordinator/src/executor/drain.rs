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
use crate::kubernetes::pods::{Owner, Pod};
use crate::kubernetes::{Kubernetes, code, describe, feed, has_cause, wire};
use crate::term::Coordinator;

/// Nothing announces that a budget has room again.
const RETRY: Duration = Duration::from_secs(1);
/// A pod that has been held for long is tried as often as `kubectl drain` would.
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
const BUDGETS_LIFE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Progress {
    /// The UIDs of the pods that must go. `None` until the first list.
    due: Option<HashSet<Box<str>>>,
    controllers: HashSet<u64>,
    stage: Stage,
    /// By UID.
    evictions: HashMap<Box<str>, Eviction>,
    /// By namespace, with when they were listed.
    budgets: HashMap<Box<str>, (Instant, Budgets)>,
}

/// The watch may lack a pod that was bound just before the cordon. So the API server itself is asked for the node's
/// pods at the start, and again before the node counts as empty.
#[derive(Default, PartialEq)]
enum Stage {
    #[default]
    Evicting,
    Detaching,
    Empty,
}

enum Eviction {
    Accepted,
    Refused { since: Instant, again: Instant, why: String },
}

impl Progress {
    /// A pod that ignores the cordon comes straight back, so, as with `kubectl drain`, it is evicted only once. A
    /// newcomer of any other controller was being placed as the cordon came, and goes too.
    fn must_go(&mut self, all: &[Arc<Pod>], is_broken: bool) -> Vec<Arc<Pod>> {
        let is_first = self.due.is_none();
        let due = self.due.get_or_insert_default();
        for pod in all {
            let is_of_new_controller =
                pod.owner != Owner::Nobody && self.controllers.insert(pod.workload);
            if is_first || is_of_new_controller {
                due.insert(pod.uid.clone());
            }
        }
        let leaving = all.iter().filter(|it| due.contains(&it.uid) && it.is_evicted_by_drain());
        // A kubelet that is down will never confirm that a pod has ended.
        leaving.filter(|it| !(is_broken && it.is_terminating())).cloned().collect()
    }

    fn is_time_to_evict(&self, pod: &Pod) -> bool {
        match self.evictions.get(&pod.uid) {
            None => true,
            Some(Eviction::Accepted) => false,
            Some(Eviction::Refused { again, .. }) => Instant::now() >= *again,
        }
    }

    fn note(&mut self, pod: &Pod, refusal: Option<String>) {
        let now = Instant::now();
        let since = match self.evictions.get(&pod.uid) {
            Some(Eviction::Refused { since, .. }) => *since,
            _ => now,
        };
        let again = now + (since.elapsed() / 10).clamp(RETRY, SLOWEST_RETRY);
        let outcome =
            refusal.map_or(Eviction::Accepted, |why| Eviction::Refused { since, again, why });
        self.evictions.insert(pod.uid.clone(), outcome);
    }

    async fn budgets_over(&mut self, kubernetes: &Kubernetes, pod: &Pod) -> Vec<String> {
        let known = self.budgets.get(&pod.namespace);
        if known.is_none_or(|(at, _)| at.elapsed() > BUDGETS_LIFE) {
            let api = Api::namespaced(kubernetes.client.clone(), &pod.namespace);
            if let Ok(listed) = Budgets::list(api).await {
                self.budgets.insert(pod.namespace.clone(), (Instant::now(), listed));
            }
        }
        self.budgets.get(&pod.namespace).map(|(_, it)| it.covering(pod)).unwrap_or_default()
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
        let drain = round(&coordinator, kubernetes, &name, &policy, &mut progress).await;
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
    progress: &mut Progress,
) -> kube::Result<Drain> {
    let fleet = coordinator.fleet.read().await;
    let is_broken = fleet.nodes().get(node).is_some_and(|it| it.seen().health().is_broken());
    let watched = fleet.cluster().map(|it| it.pods(node)).unwrap_or_default();
    drop(fleet);
    let mut pods = match progress.due {
        Some(_) => progress.must_go(&watched, is_broken),
        None => Vec::new(),
    };
    if !pods.is_empty() {
        progress.stage = Stage::Evicting;
    } else if progress.stage == Stage::Evicting {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let listed = feed::list::<wire::Pod>(&kubernetes.client, &on_node).await?.items;
        let listed: Vec<_> =
            listed.iter().filter(|it| !it.is_probe()).map(Pod::of).map(Arc::new).collect();
        pods = progress.must_go(&listed, is_broken);
        if pods.is_empty() {
            progress.stage = Stage::Detaching;
        }
    }
    match progress.stage {
        Stage::Evicting => {}
        // A kubelet that is down will never confirm that a volume is unmounted.
        Stage::Detaching if !is_broken => {
            let claims = watched.iter().filter(|it| it.takes_room()).map(|it| it.claims).sum();
            let drain = await_volumes(kubernetes, node, claims).await?;
            if drain == Drain::Empty {
                progress.stage = Stage::Empty;
            }
            return Ok(drain);
        }
        Stage::Detaching | Stage::Empty => return Ok(Drain::Empty),
    }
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
        } else if coordinator.is_leading() && progress.is_time_to_evict(pod) {
            match evict(kubernetes, pod, progress).await {
                Ok(refusal) => progress.note(pod, refusal),
                Err(hopeless) => {
                    return Ok(Drain::Blocked(format!("pod {}: {hopeless}", pod.id())));
                }
            }
        }
        if let Some(Eviction::Refused { why, .. }) = progress.evictions.get(&pod.uid) {
            held.push(format!("pod {}, {why}", pod.id()));
        }
    }
    Ok(match pods.iter().map(|it| it.id()).collect::<Vec<_>>() {
        left if held.is_empty() => Drain::Waiting(format!("{} to end", some_of(&left, 3))),
        _ => Drain::Waiting(some_of(&held, 3)),
    })
}

/// A volume that is still attached when its node goes down keeps its pod from starting elsewhere for minutes.
async fn await_volumes(kubernetes: &Kubernetes, node: &str, claims: usize) -> kube::Result<Drain> {
    let found = Api::<core::Node>::all(kubernetes.client.clone()).get_opt(node).await?;
    let status = found.and_then(|it| it.status).unwrap_or_default();
    let in_use = status.volumes_in_use.unwrap_or_default();
    let mut attached: Vec<_> =
        status.volumes_attached.into_iter().flatten().map(|it| it.name).collect();
    // The kubelet is slow to tell that one is unused, but the pods that stay cannot have more than they claim.
    if attached.len() <= claims {
        attached.retain(|it| !in_use.contains(it));
    }
    Ok(if attached.is_empty() {
        Drain::Empty
    } else {
        Drain::Waiting(format!("its volumes to detach: {}", some_of(&attached, 3)))
    })
}

/// `Ok(Some(why))` is worth another try, and `Err` is not.
async fn evict(
    kubernetes: &Kubernetes,
    pod: &Pod,
    progress: &mut Progress,
) -> Result<Option<String>, String> {
    // A StatefulSet's next pod has the same name, and may be on another node.
    let preconditions =
        Some(Preconditions { uid: Some(pod.uid.to_string()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { preconditions, ..Default::default() }),
        ..Default::default()
    };
    let api = Api::<core::Pod>::namespaced(kubernetes.client.clone(), &pod.namespace);
    let Err(error) = api.evict(&pod.name, &params).await else { return Ok(None) };
    let said = describe(&error);
    match code(&error) {
        // The pod is gone or replaced, or else its budget was being changed or deleted. The watch tells which.
        Some(404 | 409) => Ok(Some("which is tried again".into())),
        Some(429) if has_cause(&error, "DisruptionBudget") => {
            let names = progress.budgets_over(kubernetes, pod).await;
            Ok(Some(format!("held by disruption budget {}", names.join(" and "))))
        }
        // The API gives this refusal no cause, only words.
        Some(500) if said.contains("more than one PodDisruptionBudget") => Err(said),
        Some(403) if !has_cause(&error, "NamespaceTerminating") => Err(said),
        _ => Ok(Some(format!("whose eviction failed: {said}"))),
    }
}
