//! The flags and mounts that were added to this control plane by hand, as a spec would have them.

use drover_proto::text::error_chain;
use drover_spec::kubernetes::{Bind, Component, ControlPlane, Tuning};
use serde_json::Value;

use super::edits;
use super::fresh::Fresh;
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{FOLDER, Manifest, api_server, lone_etcd};
use crate::sys::kubeadm::{cluster_config, kit};

/// `None` on a node that is no control plane.
pub async fn edits() -> Result<Option<ControlPlane>, HostError> {
    beyond(cluster_config::cluster()).await
}

/// `cluster` gives kubeadm's ClusterConfiguration.
async fn beyond(
    cluster: impl Future<Output = Result<Value, HostError>>,
) -> Result<Option<ControlPlane>, HostError> {
    let fresh = match (api_server()?, lone_etcd()?) {
        (Some(server), _) => Fresh::write(cluster.await?, &server).await?,
        (None, Some(etcd)) => Fresh::write_beside(cluster.await?, &etcd, None).await?,
        (None, None) => return Ok(None),
    };
    let of = |component| {
        let live = Manifest::read(FOLDER, component)?.map(|it| it.base());
        let both = fresh.of(component).zip(live);
        Ok::<_, HostError>(both.map(|(fresh, live)| added(&fresh, &live)).unwrap_or_default())
    };
    Ok(Some(ControlPlane {
        api_server: of(Component::ApiServer)?,
        controller_manager: of(Component::ControllerManager)?,
        scheduler: of(Component::Scheduler)?,
        etcd: of(Component::Etcd)?,
        ..ControlPlane::default()
    }))
}

/// It works while the API is down too, unless there is no earlier snapshot.
pub async fn for_snapshot() -> Option<ControlPlane> {
    let (cluster, _) = kit::settings().await;
    let cluster = Some(cluster).filter(Value::is_object)?;
    let unknown = |error| log::warn!("the manifests' edits are not known: {}", error_chain(&error));
    beyond(async { Ok(cluster) }).await.map_err(unknown).ok()?
}

fn added(fresh: &Manifest, live: &Manifest) -> Tuning {
    let mut tuning = Tuning::default();
    let edited = edits::of_manifest(fresh, live).flags;
    for (flag, value) in live.command().filter_map(|it| it.split_once('=')) {
        if edited.contains(flag) {
            tuning.args.entry(flag.trim_start_matches('-').into()).or_default().push(value.into());
        }
    }
    let bind = |at: &str| {
        let read_only = live.mount_with(at)?.0["readOnly"] == true;
        Some(Bind { host: live.host_path(at)?.to_str()?.into(), container: at.into(), read_only })
    };
    tuning.binds.extend(live.mounts().filter(|it| !fresh.has_mount(it)).filter_map(bind));
    tuning
}
