//! The flags and mounts that were added to this control plane by hand, as a spec would have them.

use drover_proto::text::error_chain;
use drover_spec::kubernetes::{Bind, Component, ControlPlane, Tuning};

use super::edits;
use super::fresh::Fresh;
use crate::sys::error::HostError;
use crate::sys::kubeadm::manifest::{FOLDER, Manifest, api_server, lone_etcd};

/// `None` on a node that is no control plane.
pub async fn edits() -> Result<Option<ControlPlane>, HostError> {
    let fresh = match (api_server()?, lone_etcd()?) {
        (Some(server), _) => Fresh::write(&server).await?,
        (None, Some(etcd)) => Fresh::write_beside(&etcd, None).await?,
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

/// A snapshot is taken also while the API is down, and then has the edits of the last one.
pub async fn for_snapshot() -> Option<ControlPlane> {
    let unknown = |error| log::warn!("the manifests' edits are not known: {}", error_chain(&error));
    edits().await.map_err(unknown).ok()?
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
