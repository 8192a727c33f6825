//! Copies each event of a node to its Node, for `kubectl describe node`. Nothing waits for this.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::v1;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, PostParams};
use tokio::time::sleep;

use crate::kubernetes::{code, describe, is_outage};
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;

/// Where Kubernetes keeps the Events of objects that have no namespace.
const NAMESPACE: &str = "default";
/// A change to every node makes thousands, and the API server has better things to do.
const PACE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_IF_REFUSED: Duration = Duration::from_secs(60);

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut copied = coordinator.fleet.lock().await.last_event();
    let events = Api::namespaced(coordinator.kubernetes.wait().await.client.clone(), NAMESPACE);
    let mut was_refused = false;
    loop {
        coordinator.until(Duration::MAX, |fleet| fleet.last_event() > copied).await;
        let fleet = coordinator.fleet.lock().await;
        // Labels go first, unless they are failing.
        if fleet.is_patching() || fleet.cluster().is_none_or(|it| it.outage().is_some()) {
            drop(fleet);
            sleep(PAUSE).await;
            continue;
        }
        let Some((number, event)) = next(&fleet, copied) else {
            copied = fleet.last_event();
            continue;
        };
        drop(fleet);
        match events.create(&PostParams::default(), &event).await {
            Err(error) if code(&error) == Some(403) => {
                if !std::mem::replace(&mut was_refused, true) {
                    log::warn!("Nodes get no Events: {}; apply rbac.yaml again", describe(&error));
                }
                sleep(PAUSE_IF_REFUSED).await;
                copied = coordinator.fleet.lock().await.last_event();
            }
            Err(error) if is_outage(&error) => sleep(PAUSE).await,
            _ => {
                copied = number;
                sleep(PACE).await;
            }
        }
    }
}

fn next(fleet: &Fleet, after: u64) -> Option<(u64, Event)> {
    let cache = fleet.cluster()?;
    let first = fleet.events().partition_point(|it| it.number <= after);
    let event = fleet.events().range(first..).find(|it| cache.node(&it.node).is_some())?;
    Some((event.number, for_node(event, &fleet.meta().coordinator)))
}

fn for_node(event: &v1::Event, coordinator: &str) -> Event {
    let node = Some(event.node.clone());
    let time = event.time.parse().ok().map(Time);
    let actor = if event.actor == DROVER { String::new() } else { format!("[{}] ", event.actor) };
    // The same event always has the same name, so a retry makes no second one.
    let name = format!("drover.{coordinator:.8}.{}", event.number);
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        // Like the kubelet's own Events, these have the name in place of the UID.
        involved_object: ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: node.clone(),
            uid: node,
            ..ObjectReference::default()
        },
        type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
        reason: Some(if event.warning { "DroverTrouble" } else { "DroverStep" }.into()),
        message: Some(format!("{actor}{}", event.message)),
        source: Some(EventSource { component: Some(DROVER.into()), host: None }),
        first_timestamp: time.clone(),
        last_timestamp: time,
        count: Some(1),
        ..Event::default()
    }
}
