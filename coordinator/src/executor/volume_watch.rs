//! Follows PersistentVolumes. It stands apart from the main watch, since a role that may not list
//! them is good enough for everything else.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::{error_chain, one_line};
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event};

use super::watch::short_watches;
use crate::kubernetes::volumes::{ANYWHERE, HOSTNAME_LABEL, View, Volume};
use crate::kubernetes::{Kubernetes, describe};
use crate::state::Fleet;
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(3);

pub(crate) async fn run(coordinator: Arc<Coordinator>) {
    let kubernetes = coordinator.kubernetes.wait().await;
    loop {
        // Only the main watch notices an API that does not answer.
        let mut outages = coordinator.api_outages.subscribe();
        let error = tokio::select! {
            error = follow(&coordinator, kubernetes) => error,
            _ = outages.changed() => "the Kubernetes API is out of reach".into(),
        };
        let help = "the role in packaging/kubernetes/rbac.yaml allows it";
        show(&coordinator, Err(format!("PersistentVolumes are out of view ({help}): {error}")))
            .await;
        // After an outage they are listed as soon as the API is back, and a plan waits for that.
        if coordinator.until(RETRY, |fleet| fleet.outage().is_some()).await {
            show(&coordinator, Err(crate::kubernetes::volumes::NOT_LISTED_YET.into())).await;
            coordinator.until(Duration::MAX, |fleet| fleet.outage().is_none()).await;
        }
    }
}

async fn show(coordinator: &Coordinator, view: View) {
    let mut fleet = coordinator.fleet.lock().await;
    if let Some(cache) = fleet.observed.cluster.as_mut().filter(|cache| cache.volumes != view) {
        cache.volumes = view;
        fleet.refresh_all();
        coordinator.wake.notify_one();
    }
}

/// Returns why it had to stop.
async fn follow(coordinator: &Coordinator, kubernetes: &Kubernetes) -> String {
    let api = Api::all(kubernetes.watcher.clone());
    let mut events = watcher::watcher(api, short_watches()).boxed();
    let mut listed: Vec<Volume> = Vec::new();
    loop {
        let (source, exists) = match events.next().await {
            Some(Ok(Event::Init)) => continue,
            Some(Ok(Event::InitApply(source))) => {
                listed.extend(Volume::of(source));
                continue;
            }
            Some(Ok(Event::InitDone)) => {
                let mut view = HashMap::new();
                listed.drain(..).for_each(|volume| put(&mut view, volume, true));
                show(coordinator, Ok(view)).await;
                continue;
            }
            Some(Ok(Event::Apply(source))) => (source, true),
            Some(Ok(Event::Delete(source))) => (source, false),
            Some(Err(watcher::Error::InitialListFailed(error))) => return describe(&error),
            Some(Err(error)) => return one_line(&error_chain(&error)),
            None => return "the watch ended".into(),
        };
        if let Some(volume) = Volume::of(source) {
            update(&mut *coordinator.fleet.lock().await, volume, exists);
            coordinator.wake.notify_one();
        }
    }
}

fn put(
    view: &mut HashMap<String, std::collections::BTreeMap<String, Arc<Volume>>>,
    volume: Volume,
    exists: bool,
) {
    // It may have been tied to a node since.
    view.get_mut(ANYWHERE).map(|loose| loose.remove(&volume.name));
    let of_node = view.entry(volume.hostname.clone()).or_default();
    if exists {
        of_node.insert(volume.name.clone(), Arc::new(volume));
    } else {
        of_node.remove(&volume.name);
    }
}

fn update(fleet: &mut Fleet, volume: Volume, exists: bool) {
    let Some(cache) = &mut fleet.observed.cluster else { return };
    let name = match &volume.owner {
        owner if owner.is_empty() => (cache.nodes.iter())
            .find(|(_, node)| node.labels.get(HOSTNAME_LABEL) == Some(&volume.hostname))
            .map_or(&volume.hostname, |(name, _)| name),
        owner => owner,
    }
    .clone();
    // The claim may be bound, released and its volume deleted before anything else gets to look.
    if let (Some(node), Some(claim)) = (fleet.nodes.get_mut(&name), volume.phase.claim())
        && volume.owner == name
        && !node.record().claims.contains_key(&volume.key)
    {
        node.storage.unrecorded_claims.insert(volume.key.clone(), claim.to_owned());
    }
    let is_for_many = volume.hostname == ANYWHERE && volume.is_local;
    if let Ok(view) = &mut cache.volumes {
        put(view, volume, exists);
    }
    if is_for_many { fleet.refresh_all() } else { fleet.refresh(&name) }
}
