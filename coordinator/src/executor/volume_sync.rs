//! Writes one node's PersistentVolumes until they are in step.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::error_chain;
use drover_spec::quantity::format_bytes;
use futures::future::join_all;
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use serde_json::json;
use tokio::time::sleep;

use crate::kubernetes::volumes::decide::{Action, Row};
use crate::kubernetes::volumes::{HOSTNAME_LABEL, KEY_ANNOTATION, NODE_ANNOTATION, delete};
use crate::kubernetes::{Kubernetes, code, describe};
use crate::state::batch::Batch;
use crate::state::lock::Writing;
use crate::state::{DROVER, Fleet};
use crate::store::StoreError;
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(2);
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub(crate) async fn run(coordinator: Arc<Coordinator>, name: String) {
    let Some(kubernetes) = coordinator.kubernetes.get() else { return };
    while coordinator.is_leading() {
        let mut fleet = coordinator.fleet.lock().await;
        let recorded = record_claims(&mut fleet, &name).await.map_err(|error| error_chain(&error));
        let due = fleet.volume_work(&name);
        let hostname = fleet.hostname(&name).to_owned();
        if fleet.node(&name).is_err() {
            return;
        }
        if due.is_empty() && recorded.is_ok() {
            fleet.end_volume_work(&name);
            return coordinator.wake.notify_one();
        }
        drop(fleet);
        let outcome = match recorded {
            Ok(()) => write(kubernetes, &due, &hostname).await.map_err(|error| describe(&error)),
            failed => failed,
        };
        coordinator.fleet.lock().await.set_volumes_error(&name, outcome.clone().err());
        coordinator.wake.notify_one();
        if outcome.is_ok() {
            // Only the watch fills the view, so that an answer cannot overwrite newer news.
            let is_seen =
                |fleet: &Fleet| !fleet.volume_work(&name).iter().any(|it| due.contains(it));
            coordinator.until(RETRY, is_seen).await;
        } else {
            sleep(RETRY).await;
        }
    }
}

async fn record_claims(fleet: &mut Writing<'_>, name: &str) -> Result<(), StoreError> {
    let Some(node) = fleet.nodes().get(name) else { return Ok(()) };
    let mut record = node.record().clone();
    record.claims.extend(node.unrecorded_claims().clone());
    for row in fleet.volume_work(name) {
        if let Some(Action::Record(claim)) = row.due {
            // It takes the place of what an earlier release stored by the path.
            if !row.key.starts_with('/') {
                record.claims.remove(&row.view.path);
            }
            record.claims.insert(row.key, claim);
        }
    }
    if record != *node.record() {
        let mut batch = Batch::default();
        batch.nodes.push((name.to_owned(), Some(record)));
        fleet.commit(batch).await?;
    }
    if let Some(node) = fleet.node_mut(name) {
        node.forget_unrecorded_claims();
    }
    Ok(())
}

async fn write(kubernetes: &Kubernetes, due: &[Row], hostname: &str) -> kube::Result<()> {
    let new = due.iter().filter(|row| row.due == Some(Action::Create));
    for class in new.map(|row| &row.view.storage_class).collect::<BTreeSet<_>>() {
        let _permit = kubernetes.patches.acquire().await;
        unless_overtaken(create_class(kubernetes, class).await)?;
    }
    let volumes = Api::<PersistentVolume>::all(kubernetes.client.clone());
    let act = async |row: &Row| {
        let _permit = kubernetes.patches.acquire().await;
        let capacity = json!({"storage": format_bytes(row.view.capacity_bytes)});
        unless_overtaken(match (&row.due, &row.object) {
            (Some(Action::Create), _) => {
                let object = serde_json::from_value(object(row, hostname, &capacity));
                volumes
                    .create(&as_drover(), &object.map_err(kube::Error::SerdeError)?)
                    .await
                    .map(drop)
            }
            (Some(Action::Resize), _) => {
                let patch = Patch::Merge(json!({"spec": {"capacity": capacity}}));
                volumes.patch(&row.view.name, &PatchParams::default(), &patch).await.map(drop)
            }
            (Some(Action::Identify(key)), _) => {
                let patch =
                    Patch::Merge(json!({"metadata": {"annotations": {KEY_ANNOTATION: key}}}));
                volumes.patch(&row.view.name, &PatchParams::default(), &patch).await.map(drop)
            }
            (Some(Action::Delete), Some(volume)) => delete(kubernetes, volume).await,
            _ => Ok(()),
        })
    };
    join_all(due.iter().map(act)).await.into_iter().collect()
}

/// Someone else was first, and the watch will say what they did.
fn unless_overtaken(outcome: kube::Result<()>) -> kube::Result<()> {
    outcome
        .or_else(|error| if matches!(code(&error), Some(404 | 409)) { Ok(()) } else { Err(error) })
}

fn as_drover() -> PostParams {
    PostParams { field_manager: Some(DROVER.into()), ..PostParams::default() }
}

fn object(row: &Row, hostname: &str, capacity: &serde_json::Value) -> serde_json::Value {
    let here = json!({"key": HOSTNAME_LABEL, "operator": "In", "values": [hostname]});
    json!({
        "metadata": {
            "name": row.view.name,
            "labels": {MANAGED_BY: DROVER},
            "annotations": {NODE_ANNOTATION: row.view.node, KEY_ANNOTATION: row.key},
        },
        "spec": {
            "local": {"path": row.view.path},
            "capacity": capacity,
            "accessModes": ["ReadWriteOnce"],
            "volumeMode": "Filesystem",
            "persistentVolumeReclaimPolicy": "Retain",
            "storageClassName": row.view.storage_class,
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    })
}

async fn create_class(kubernetes: &Kubernetes, name: &str) -> kube::Result<()> {
    let class = StorageClass {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some([(MANAGED_BY.into(), DROVER.into())].into()),
            ..ObjectMeta::default()
        },
        provisioner: "kubernetes.io/no-provisioner".into(),
        reclaim_policy: Some("Retain".into()),
        volume_binding_mode: Some("WaitForFirstConsumer".into()),
        ..StorageClass::default()
    };
    Api::all(kubernetes.client.clone()).create(&as_drover(), &class).await.map(drop)
}
