//! Follows Nodes, Leases and pods, and wakes the executor when one matters.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use drover_engine::Time;
use drover_proto::now;
use drover_proto::text::{error_chain, one_line};
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as core;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};

use crate::kubernetes::{Kubernetes, describe};
use crate::state::Fleet;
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
        coordinator.fleet.lock().await.set_outage(Some(error));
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
        match change {
            Change::Node(event) => match *event {
                Event::Init => fleet.forget_kube_nodes(),
                Event::InitApply(node) | Event::Apply(node) => return fleet.see_node(node),
                Event::Delete(node) => {
                    fleet.see_node_deleted(&node.name_any());
                    return true;
                }
                Event::InitDone => return self.finish(fleet),
            },
            Change::Lease(event) => match *event {
                Event::Init => {}
                // A list does not tell how long ago a Lease was renewed.
                Event::InitApply(lease) => return fleet.see_lease(&lease, Time(0)),
                Event::Apply(lease) => return fleet.see_lease(&lease, now()),
                Event::Delete(lease) => fleet.see_lease_deleted(&lease.name_any()),
                Event::InitDone => return self.finish(fleet),
            },
            Change::Pod(event) => match *event {
                Event::Init => {}
                Event::InitApply(pod) => {
                    self.pods.extend(pod.metadata.uid.clone());
                    return fleet.see_pod(&pod, true);
                }
                Event::Apply(pod) => return fleet.see_pod(&pod, true),
                Event::Delete(pod) => return fleet.see_pod(&pod, false),
                Event::InitDone => {
                    fleet.keep_only_pods(&std::mem::take(&mut self.pods));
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
            fleet.set_outage(None);
        }
        complete
    }
}
