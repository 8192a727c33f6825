//! A control plane whose etcd is on other nodes, and those nodes.

use drover_proto::durable;
use drover_proto::v1::Join;
use drover_spec::kubernetes::{Component, Release};
use serde_json::{Value, json};

use super::restore;
use crate::sys::error::HostError;
use crate::sys::kubeadm::command::run_with;
use crate::sys::kubeadm::etcd::Etcd;
use crate::sys::kubeadm::manifest::{self, FOLDER, STOPPED, api_server};
use crate::sys::kubeadm::{pods, site};
use crate::sys::systemd::Systemd;

const FLAG: &str = "etcd-servers";
/// Unlike RKE's, it lets the pods of a network plug-in run.
const TAINT: (&str, &str) = ("node-role.kubernetes.io/etcd", "NoSchedule");
/// What is left are the certificates and the member. Its phase is hidden in some releases, and cannot be run alone.
const ALL_BUT_ETCD: &str = "--skip-phases=preflight,control-plane-prepare/control-plane,kubelet-start,\
    kubelet-wait-bootstrap,control-plane-join/mark-control-plane,wait-control-plane";
/// From then on, the member is only ever added by `etcd-join`.
const WITH_ONE_PHASE: Release = Release { major: 1, minor: 35, patch: 0 };

pub fn without_etcd(kubeadm: Option<Release>) -> &'static str {
    match kubeadm.is_some_and(|it| it >= WITH_ONE_PHASE) {
        true => "--skip-phases=etcd-join",
        false => "--skip-phases=etcd-join,control-plane-join/etcd",
    }
}

/// First as a worker, since a control plane's kubelet would ask an API server on this node.
pub async fn join(as_control_plane: Value, order: &Join) -> Result<(), HostError> {
    site::keep(&order.site)?;
    let mut as_worker = as_control_plane.clone();
    as_worker["controlPlane"] = Value::Null;
    if !order.runs_workloads {
        as_worker["nodeRegistration"]["taints"] = json!([{"key": TAINT.0, "effect": TAINT.1}]);
    }
    run_with(&["join"], &[as_worker], &order.ignore_preflight_errors).await?;
    run_with(&["join", ALL_BUT_ETCD], &[as_control_plane], &[]).await
}

pub async fn point(systemd: &Systemd, servers: &str) -> Result<(), HostError> {
    let old = api_server()?.ok_or(HostError::Refused("it runs no API server".into()))?;
    let mut new = old.base();
    if new.flag(FLAG) == Some(servers) {
        return pods::await_ready(Component::ApiServer, &old).await;
    }
    new.set_flag(FLAG, servers);
    pods::swap(systemd, Component::ApiServer, &old, &new.with(&old.overlay())).await
}

/// The data is put aside, and goes with a reset.
pub async fn drop_member() -> Result<(), HostError> {
    let Some(etcd) = Etcd::find()? else { return Ok(()) };
    etcd.note_folders()?;
    durable::create_private_folder(STOPPED.as_ref())?;
    let stopped = manifest::path(STOPPED, Component::Etcd);
    restore::shift(&manifest::path(FOLDER, Component::Etcd), &stopped)?;
    pods::end(Component::Etcd).await?;
    restore::put_data_aside(&etcd, "move")?;
    Ok(durable::remove(&stopped).map(drop)?)
}

/// A rebuild begins with a member of its own, and the nodes in that list are lost.
pub fn forget_servers(cluster: &mut Value) {
    if let Some(flags) = cluster.pointer_mut("/apiServer/extraArgs").and_then(Value::as_array_mut) {
        flags.retain(|it| it["name"] != FLAG);
    }
}
