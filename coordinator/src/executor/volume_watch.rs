//! Follows PersistentVolumes. It stands apart from the main watch, since a role that may not list
//! them is good enough for everything else.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::{error_chain, one_line};
use futures::StreamExt;
use kube::Api;
use kube::runtime::watcher::{self, Event};

use super::watch::short_watches;
use crate::kubernetes::anchors::Anchors;
use crate::kubernetes::volumes::{NOT_LISTED_YET, Volume};
use crate::kubernetes::{Kubernetes, describe};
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
            show(&coordinator, Err(NOT_LISTED_YET.into())).await;
            coordinator.until(Duration::MAX, |fleet| fleet.outage().is_none()).await;
        }
    }
}

async fn show(coordinator: &Coordinator, listed: Result<Vec<Volume>, String>) {
    if coordinator.fleet.lock().await.see_volumes(listed) {
        coordinator.wake.notify_one();
    }
}

/// Returns why it had to stop.
async fn follow(coordinator: &Coordinator, kubernetes: &Kubernetes) -> String {
    let api = Api::all(kubernetes.watcher.clone());
    let mut events = watcher::watcher(api, short_watches()).boxed();
    let mut listed: Vec<Volume> = Vec::new();
    let mut anchors = Anchors::default();
    loop {
        let (source, exists) = match events.next().await {
            Some(Ok(Event::Init)) => continue,
            Some(Ok(Event::InitApply(source))) => {
                anchors.see(&source, true);
                listed.extend(Volume::of(source));
                continue;
            }
            Some(Ok(Event::InitDone)) => {
                coordinator.fleet.lock().await.see_anchors(std::mem::take(&mut anchors));
                show(coordinator, Ok(std::mem::take(&mut listed))).await;
                continue;
            }
            Some(Ok(Event::Apply(source))) => (source, true),
            Some(Ok(Event::Delete(source))) => (source, false),
            Some(Err(watcher::Error::InitialListFailed(error))) => return describe(&error),
            Some(Err(error)) => return one_line(&error_chain(&error)),
            None => return "the watch ended".into(),
        };
        if coordinator.fleet.lock().await.see_anchor(&source, exists) {
            coordinator.wake.notify_one();
        }
        if let Some(volume) = Volume::of(source) {
            coordinator.fleet.lock().await.see_volume(volume, exists);
            coordinator.wake.notify_one();
        }
    }
}
