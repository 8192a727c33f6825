//! Writes one Node's labels, taints and cordon until they are in step.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::text::{error_chain, some_of};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::Value;
use tokio::time::sleep;

use crate::kubernetes::cache::NodeInfo;
use crate::kubernetes::ownership::{self, Wanted};
use crate::kubernetes::{Kubernetes, code, describe};
use crate::state::DROVER;
use crate::term::Coordinator;

const RETRY: Duration = Duration::from_secs(2);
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
        let mut patch = coordinator.fleet.lock().await.next_patch(&name);
        let Some(body) = patch.body.take() else { return };
        if !coordinator.is_leading() {
            return;
        }
        let written = write(kubernetes, &name, &body).await;
        drop(permit);

        let mut fleet = coordinator.fleet.lock().await;
        if patch.is_repair
            && matches!(written, Ok(Written::Done(_)))
            && let Some(batch) = fleet.count_repair(&name, &some_of(&patch.changed, 5))
            && let Err(error) = fleet.commit(batch).await
        {
            log::error!("cannot record a repair of {name}: {}", error_chain(&error));
        }
        let answer = match written {
            Ok(Written::Done(node) | Written::Overtaken(node)) => Ok(node),
            Err(error) => Err(describe(&error)),
        };
        let has_failed = answer.is_err();
        fleet.end_patch(&name, answer);
        drop(fleet);
        coordinator.wake.notify_one();
        if has_failed {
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
        let wanted = Wanted::default();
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
