//! Watches whether the spec's APIServices are available.

use std::sync::Arc;
use std::time::Duration;

use drover_proto::v1;

use crate::error::Error;
use crate::kubernetes::{describe, objects};
use crate::state::batch::Batch;
use crate::state::records::ClusterRecord;
use crate::term::Coordinator;

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn run(coordinator: Arc<Coordinator>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if let Err(error) = look(&coordinator).await {
            log::error!("{error}");
        }
    }
}

/// One that someone has deleted is registered again.
pub async fn look(coordinator: &Coordinator) -> Result<(), Error> {
    let spec = coordinator.fleet.read().await.governing_spec().cloned();
    let mut found = Vec::new();
    let mut is_missing = false;
    if let Some((spec, kubernetes)) = spec.zip(coordinator.kubernetes.get()) {
        for name in spec.api_services.iter().map(|it| it.name.clone()) {
            let availability = objects::availability(&kubernetes.client, &name).await;
            let availability = availability.unwrap_or_else(|it| Some((false, describe(&it))));
            is_missing |= availability.is_none();
            let (available, message) =
                availability.unwrap_or((false, "it is not registered".into()));
            found.push(v1::ApiServiceStatus { name, available, message });
        }
    }
    let mut fleet = coordinator.fleet.lock().await;
    if fleet.see_api_services(found) {
        coordinator.wake.notify_one();
    }
    let was_applied = !fleet.rollout().is_open()
        && fleet.pass().cluster_step.is_none()
        && fleet.cluster_record().applied.is_some();
    if is_missing && was_applied {
        let mut batch = Batch::default();
        batch.lifecycle = Some(ClusterRecord { applied: None, ..fleet.cluster_record().clone() });
        fleet.commit(batch).await?;
    }
    Ok(())
}
