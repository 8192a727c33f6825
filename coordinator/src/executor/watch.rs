//! Follows Nodes, Leases and pods, and wakes the executor when one matters.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_engine::planner::KubeView;
use drover_proto::now;
use drover_proto::text::{error_chain, one_line};
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::kubernetes::cache::{self, NodeInfo};
use crate::kubernetes::pods::{Harm, Pod};
use crate::kubernetes::{Kubernetes, describe};
use crate::state::Fleet;
use crate::state::due::restarts_control_plane;
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(1);
/// A watch on a dead connection stays silent, and silence must not pass for "nothing changed". The client
/// replaces a watch that is silent for 5 s longer than this, and goes on from the last event.
const WATCH_SECONDS: u32 = 10;
/// It does so without a word, even if no API server answers.
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);

enum Change {
    Node(Box<Event<core::Node>>),
    Lease(Box<Event<Lease>>),
    Pod(Box<Event<core::Pod>>),
}

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let kubernetes = coordinator.kubernetes.wait().await;
    let mut said = String::new();
    loop {
        // A watcher that recovers by itself does not say so. Listing again does.
        let error = tokio::select! {
            error = follow(&coordinator, kubernetes) => error,
            error = async {
                coordinator.look_around().await;
                std::future::pending().await
            } => error,
            error = ping(kubernetes) => error,
        };
        if said != error {
            log::warn!("lost sight of the Kubernetes API: {error}");
            said.clone_from(&error);
        }
        coordinator.api_outages.send_replace(());
        let mut fleet = coordinator.fleet.lock().await;
        fleet.observed.cluster.iter_mut().for_each(|cache| cache.set_error(Some(error.clone())));
        fleet.refresh_all();
        drop(fleet);
        coordinator.wake.notify_one();
        sleep(RETRY).await;
    }
}

async fn ping(kubernetes: &Kubernetes) -> String {
    loop {
        sleep(PING_INTERVAL).await;
        match timeout(PING_TIMEOUT, kubernetes.client.apiserver_version()).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return describe(&error),
            Err(_) => return format!("no answer in {}s", PING_TIMEOUT.as_secs()),
        }
    }
}

pub fn short_watches() -> watcher::Config {
    watcher::Config::default().timeout(WATCH_SECONDS)
}

fn changes<K>(
    api: Api<K>,
    wrap: fn(Box<Event<K>>) -> Change,
) -> BoxStream<'static, Result<Change, watcher::Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watcher::watcher(api, short_watches())
        .map(move |event| event.map(|event| wrap(event.into())))
        .boxed()
}

/// Returns why it had to stop.
async fn follow(coordinator: &Coordinator, kubernetes: &Kubernetes) -> String {
    let client = || kubernetes.watcher.clone();
    let mut merged = stream::select_all([
        changes(Api::all(client()), Change::Node),
        changes(Api::namespaced(client(), "kube-node-lease"), Change::Lease),
        changes(Api::all(client()), Change::Pod),
    ]);
    let mut listing = Listing::default();
    loop {
        let change = match merged.next().await {
            Some(Ok(change)) => change,
            Some(Err(
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
            )) => return describe(&error),
            Some(Err(error)) => return one_line(&error_chain(&error)),
            None => return "the watch ended".into(),
        };
        if listing.take(&mut *coordinator.fleet.lock().await, change) {
            coordinator.wake.notify_one();
        }
    }
}

/// What the first lists have shown so far. What they do not show was deleted while nobody watched.
#[derive(Default)]
struct Listing {
    finished: usize,
    pods: HashSet<String>,
}

impl Listing {
    /// Returns whether the planner should look.
    fn take(&mut self, fleet: &mut Fleet, change: Change) -> bool {
        let Some(cache) = &mut fleet.observed.cluster else { return false };
        match change {
            Change::Node(event) => match *event {
                Event::Init => cache.nodes.clear(),
                Event::InitApply(node) | Event::Apply(node) => {
                    let name = node.name_any();
                    if cache.put_node(&name, NodeInfo::of(node)) {
                        fleet.refresh(&name);
                        return fleet.nodes.contains_key(&name);
                    }
                }
                Event::Delete(node) => {
                    cache.nodes.remove(&node.name_any());
                    fleet.refresh(&node.name_any());
                    return true;
                }
                Event::InitDone => return self.finish(fleet),
            },
            Change::Lease(event) => match *event {
                Event::Init => {}
                // A list does not tell how long ago a Lease was renewed.
                Event::InitApply(lease) => return renew(fleet, &lease, Time(0)),
                Event::Apply(lease) => return renew(fleet, &lease, now()),
                Event::Delete(lease) => drop(cache.leases.remove(&lease.name_any())),
                Event::InitDone => return self.finish(fleet),
            },
            Change::Pod(event) => match *event {
                Event::Init => {}
                Event::InitApply(pod) => {
                    self.pods.extend(pod.metadata.uid.clone());
                    return update_pod(fleet, &pod, true);
                }
                Event::Apply(pod) => return update_pod(fleet, &pod, true),
                Event::Delete(pod) => return update_pod(fleet, &pod, false),
                Event::InitDone => {
                    let listed = std::mem::take(&mut self.pods);
                    cache
                        .pods
                        .values_mut()
                        .for_each(|pods| pods.retain(|_, pod| listed.contains(&pod.uid)));
                    return self.finish(fleet);
                }
            },
        }
        false
    }

    fn finish(&mut self, fleet: &mut Fleet) -> bool {
        self.finished += 1;
        let complete = self.finished == 3;
        if complete {
            fleet.observed.cluster.iter_mut().for_each(|cache| cache.set_error(None));
            fleet.refresh_all();
        }
        complete
    }
}

/// Leases are renewed all the time, so this is cheap and wakes nobody for an idle, healthy node.
fn renew(fleet: &mut Fleet, lease: &Lease, seen: Time) -> bool {
    let (name, Some(cache)) = (lease.name_any(), &mut fleet.observed.cluster) else { return false };
    let renewed = Time(
        lease
            .spec
            .as_ref()
            .and_then(|spec| spec.renew_time.as_ref())
            .map_or(0, |at| at.0.as_millisecond()),
    );
    let known = cache.leases.entry(name.clone()).or_default();
    if known.renewed != renewed {
        *known = cache::Lease { renewed, seen };
    }
    let Some(node) = fleet.nodes.get_mut(&name) else { return false };
    if let KubeView::Node(kube) = &mut node.seen.cluster {
        (kube.lease, kube.lease_seen) = (known.renewed, known.seen);
    }
    let health = node.seen.health();
    node.seen.judge(now());
    node.record().state.job().is_some() || node.seen.health() != health
}

fn update_pod(fleet: &mut Fleet, source: &core::Pod, exists: bool) -> bool {
    let (Some(name), Some(cache)) = (
        source.spec.as_ref().and_then(|spec| spec.node_name.as_ref()),
        &mut fleet.observed.cluster,
    ) else {
        return false;
    };
    if crate::kubernetes::probe::is_probe(source) {
        return false;
    }
    let (pods, pod) = (cache.pods.entry(name.clone()).or_default(), Arc::new(Pod::of(source)));
    let before = if exists { pods.insert(pod.id(), pod.clone()) } else { pods.remove(&pod.id()) };
    let (is_empty, is_near_outage) = (cache.is_empty(name), cache.is_near_outage());
    let exit = before.as_ref().and_then(|before| pod.exit_since(before));
    let harm = before.filter(|_| exists).and_then(|before| pod.harm_since(&before, now()));
    let harm =
        harm.filter(|_| fleet.nodes.get(name).is_some_and(|it| !restarts_control_plane(fleet, it)));
    let Some(node) = fleet.nodes.get_mut(name) else { return false };
    let mut matters = harm.is_some() || node.seen.assessment.take().is_some();
    if let KubeView::Node(kube) = &mut node.seen.cluster {
        matters |= std::mem::replace(&mut kube.is_empty, is_empty) != is_empty;
    }
    if let Some(harm) = harm {
        // The Lease's last renewal is known on both clocks.
        let kube = node.seen.node().filter(|it| it.lease > Time(0) && it.lease_seen > Time(0));
        let at = exit.zip(kube).map_or(now(), |(exit, kube)| {
            Time(exit.0.saturating_add(kube.lease_seen.0.saturating_sub(kube.lease.0))).min(now())
        });
        match harm {
            Harm::ByNode(what) => node.seen.note_casualty(at, what),
            Harm::Crash(_) if is_near_outage => {}
            Harm::Crash(what) => node.seen.note_crash(at, pod.workload, what),
        }
    }
    node.drain.iter().for_each(|(_, pods_changed)| pods_changed.notify_one());
    matters
}
