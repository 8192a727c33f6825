//! Writes one Node's labels, taints and cordon until they are in step.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::now;
use drover_proto::text::{error_chain, some_of};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::Value;
use tokio::time::sleep;

use crate::kubernetes::cache::NodeInfo;
use crate::kubernetes::ownership::{self, Wanted};
use crate::kubernetes::{Kubernetes, code, describe};
use crate::state::batch::Batch;
use crate::state::lock::Writing;
use crate::state::{DROVER, Fleet};
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(2);
/// This many repairs within the window mean that another controller wants something else.
const REPAIRS_IN_A_FIGHT: usize = 5;
const FIGHT_WINDOW: Duration = Duration::from_secs(300);
const TRUCE: Duration = Duration::from_secs(1800);
const UNCORDON_TRIES: usize = 5;

enum Written {
    Done(Node),
    /// Someone wrote first. This is the Node as they left it.
    Overtaken(Node),
}

pub(crate) async fn run(coordinator: Arc<Coordinator>, name: String) {
    let Some(kubernetes) = coordinator.kubernetes.get() else { return };
    loop {
        let permit = kubernetes.patches.acquire().await;
        let mut fleet = coordinator.fleet.lock().await;
        end_truce(&mut fleet, &name);
        let mut patch = fleet.patch_for(&name).unwrap_or_default();
        let Some(body) = patch.body.take() else {
            if let Some(node) = fleet.nodes.get_mut(&name) {
                (node.sync.running, node.sync.due, node.sync.error) = (false, false, None);
            }
            return;
        };
        drop(fleet);
        if !coordinator.is_leading() {
            return;
        }
        let written = write(kubernetes, &name, &body).await;
        drop(permit);

        let mut fleet = coordinator.fleet.lock().await;
        let error = written.as_ref().err().map(describe);
        if patch.is_repair && matches!(written, Ok(Written::Done(_))) {
            record_repair(&mut fleet, &name, &some_of(&patch.changed, 5)).await;
        }
        if let (Ok(Written::Done(node) | Written::Overtaken(node)), Some(cache)) =
            (written, &mut fleet.observed.cluster)
            && cache.nodes.contains_key(&name)
        {
            cache.put_node(&name, NodeInfo::of(node));
        }
        fleet.nodes.entry(name.clone()).and_modify(|node| node.sync.error.clone_from(&error));
        fleet.refresh(&name);
        drop(fleet);
        coordinator.wake.notify_one();
        if error.is_some() {
            sleep(RETRY).await;
        }
    }
}

/// For a node that is no longer in the fleet.
pub async fn uncordon(kubernetes: &Kubernetes, name: &str) -> Result<(), String> {
    let mut node = Api::all(kubernetes.client.clone())
        .get_opt(name)
        .await
        .map_err(|error| describe(&error))?;
    for _ in 0..UNCORDON_TRIES {
        let wanted = Wanted { config: None, publishing: false, cordon: false };
        let Some(body) = node.and_then(|node| ownership::patch(&NodeInfo::of(node), &wanted).body)
        else {
            return Ok(());
        };
        match write(kubernetes, name, &body).await.map_err(|error| describe(&error))? {
            Written::Done(_) => return Ok(()),
            Written::Overtaken(fresh) => node = Some(fresh),
        }
    }
    Err("the Node keeps changing".into())
}

/// A merge patch, since server-side apply would bring a deleted Node back.
async fn write(kubernetes: &Kubernetes, name: &str, body: &Value) -> kube::Result<Written> {
    let api = Api::<Node>::all(kubernetes.client.clone());
    let params = PatchParams { field_manager: Some(DROVER.into()), ..PatchParams::default() };
    match api.patch(name, &params, &Patch::Merge(body)).await {
        Err(error) if code(&error) == Some(409) => api.get(name).await.map(Written::Overtaken),
        written => written.map(Written::Done),
    }
}

fn end_truce(fleet: &mut Fleet, name: &str) {
    if fleet
        .nodes
        .get_mut(name)
        .and_then(|node| node.sync.conflict.take_if(|(until, _)| *until <= now()))
        .is_some()
    {
        fleet.refresh(name);
    }
}

async fn record_repair(fleet: &mut Writing<'_>, name: &str, what: &str) {
    let Some(sync) = fleet.nodes.get_mut(name).map(|node| &mut node.sync) else { return };
    sync.recent_repairs.retain(|at| now().since(*at) < FIGHT_WINDOW);
    sync.recent_repairs.push_back(now());
    let mut batch = Batch::default();
    batch.warn(DROVER, name, &format!("repaired drift: set {what} again"));
    if sync.recent_repairs.len() >= REPAIRS_IN_A_FIGHT {
        let conflict = format!(
            "conflict: something else keeps changing {what}, so Drover leaves the Node alone for {} minutes; \
             stop the other writer, or take it out of the spec",
            TRUCE.as_secs() / 60
        );
        batch.warn(DROVER, name, &conflict);
        sync.conflict = Some((now() + TRUCE, conflict));
    }
    if let Err(error) = fleet.commit(batch).await {
        log::error!("cannot record a repair of {name}: {}", error_chain(&error));
    }
}
