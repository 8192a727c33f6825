//! Removes the probe pods that an earlier coordinator has left.

use std::sync::Arc;

use drover_proto::{NAMESPACE, PROBE_LABEL as LABEL};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, ListParams};

use crate::kubernetes::probe::{SWEEP_INTERVAL, delete, is_probe};
use crate::term::Coordinator;

/// Deletes the pods that an earlier coordinator or a lost answer has left behind.
pub(crate) async fn sweep(coordinator: Arc<Coordinator>) {
    let api = Api::<Pod>::namespaced(coordinator.kubernetes.wait().await.client.clone(), NAMESPACE);
    loop {
        coordinator.until(SWEEP_INTERVAL, |fleet| fleet.outage().is_none()).await;
        let listed = api.list(&ListParams::default().labels(LABEL)).await;
        let fleet = coordinator.fleet.lock().await;
        let is_idle = !fleet.nodes().values().any(|node| node.is_under_test());
        let awake_since = fleet.awake_since().whole_second().0;
        drop(fleet);
        for pod in listed.iter().flatten().filter(|pod| is_probe(pod)) {
            if is_idle
                || pod.creation_timestamp().is_some_and(|at| at.0.as_millisecond() < awake_since)
            {
                drop(delete(&api, &pod.name_any()).await);
            }
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}
