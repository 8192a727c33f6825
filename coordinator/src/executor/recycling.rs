//! The effects of recycling a volume.

use drover_proto::v1;
use drover_proto::v1::errand::Task;

use crate::error::Error;
use crate::kubernetes::{describe, volumes};
use crate::state::Fleet;
use crate::term::Coordinator;

pub async fn delete_volume(coordinator: &Coordinator, name: &str, key: &str) -> Result<(), Error> {
    // A coordinator that has just taken over needs a moment to see it.
    coordinator.settle(|fleet| fleet.recyclable(name).is_ok()).await;
    let row = coordinator.fleet.lock().await.recyclable(name)?;
    if row.key != key {
        return Err(Error::Refused("it has another filesystem by now".into()));
    }
    if let Some((kubernetes, object)) = coordinator.kubernetes.get().zip(row.object.as_ref()) {
        let deleted = volumes::delete(kubernetes, object).await;
        deleted.map_err(|error| {
            Error::Refused(format!("it cannot be deleted: {}", describe(&error)))
        })?;
    }
    if !coordinator.settle(|fleet| fleet.has_volume(&row.view.node, name) == Some(false)).await {
        return Err(Error::Refused("it does not go away, so its files are kept".into()));
    }
    Ok(())
}

pub async fn empty_volume(
    coordinator: &Coordinator,
    effect_key: &str,
    node: &str,
    volume: v1::OfferedVolume,
) -> Result<(), Error> {
    let path = volume.path.clone();
    coordinator.errand_once(node, effect_key, Task::Recycle(volume)).await?;
    // Or the node's last report would bring the claim back.
    let has_forgotten = |fleet: &Fleet| {
        let report = fleet.nodes().get(node).and_then(|it| it.storage_report());
        report.is_none_or(|it| it.volumes.iter().all(|it| it.path != path || it.claim.is_empty()))
    };
    coordinator.settle(has_forgotten).await;
    Ok(())
}
