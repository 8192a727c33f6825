//! The flags and mounts that were added to this control plane by hand, as a spec would have them.

use drover_proto::text::error_chain;
use drover_spec::kubernetes::{Bind, Component, ControlPlane, Tuning};
use serde_json::Value;

use super::edits;
use super::fresh::Fresh;
use crate::sys::error::HostError;
use crate::sys::facts;
use crate::sys::kubeadm::carried::Carried;
use crate::sys::kubeadm::manifest::{FOLDER, Manifest, api_server, lone_etcd};
use crate::sys::kubeadm::{cluster_config, kit};

/// `None` on a node that is no control plane.
pub async fn edits() -> Result<Option<ControlPlane>, HostError> {
    Ok(beyond(cluster_config::cluster()).await?.map(|it| it.plane))
}

/// It works while the API is down too, unless there is no earlier snapshot.
pub async fn for_snapshot() -> Option<Carried> {
    let (cluster, _) = kit::settings().await;
    let cluster = Some(cluster).filter(Value::is_object)?;
    let find = async {
        let own = beyond(async { Ok(cluster) }).await?.unwrap_or_default();
        let own = own.for_any_machine(&facts::addresses(), &kit::server().await?);
        if lone_etcd()?.is_some() { own.with_those_of_api_servers() } else { Ok(own) }
    };
    let unknown = |error| log::warn!("the manifests' edits are not known: {}", error_chain(&error));
    find.await.map_err(unknown).ok()
}

/// `cluster` gives kubeadm's ClusterConfiguration.
async fn beyond(
    cluster: impl Future<Output = Result<Value, HostError>>,
) -> Result<Option<Carried>, HostError> {
    let fresh = match (api_server()?, lone_etcd()?) {
        (Some(server), _) => Fresh::write(cluster.await?, &server).await?,
        (None, Some(etcd)) => Fresh::write_beside(cluster.await?, &etcd, None).await?,
        (None, None) => return Ok(None),
    };
    let mut lost = Vec::new();
    let mut of = |component| {
        let live = Manifest::read(FOLDER, component)?.map(|it| it.base());
        let Some((fresh, live)) = fresh.of(component).zip(live) else {
            return Ok(Tuning::default());
        };
        let (tuning, others) = added(component, &fresh, &live);
        lost.extend(others.iter().map(|it| format!("{it} of {}", component.name())));
        Ok::<_, HostError>(tuning)
    };
    let plane = ControlPlane {
        api_server: of(Component::ApiServer)?,
        controller_manager: of(Component::ControllerManager)?,
        scheduler: of(Component::Scheduler)?,
        etcd: of(Component::Etcd)?,
        ..ControlPlane::default()
    };
    Ok(Some(Carried { plane, lost }))
}

/// With the names of the other edits.
fn added(component: Component, fresh: &Manifest, live: &Manifest) -> (Tuning, Vec<String>) {
    let mut tuning = Tuning::default();
    let edits = edits::of_manifest(fresh, live);
    for (flag, value) in live.flags().filter(|(it, _)| edits.flags.contains(&format!("--{it}"))) {
        tuning.args.entry(flag.into()).or_default().push(value.into());
    }
    let bind = |at: &str| {
        let read_only = live.mount_with(at)?.0["readOnly"] == true;
        Some(Bind { host: live.host_path(at)?.to_str()?.into(), container: at.into(), read_only })
    };
    tuning.binds.extend(live.mounts().filter(|it| !fresh.has_mount(it)).filter_map(bind));

    let other_flags =
        edits.flags.iter().filter(|it| !tuning.args.contains_key(it.trim_start_matches('-')));
    // kubeadm mounts nothing more for etcd. A volume goes by its mount.
    let is_bound = |field: &str| {
        component != Component::Etcd
            && tuning.binds.iter().any(|it| field == format!("volumeMounts[{}]", it.container))
    };
    let is_volume = |field: &str| field.starts_with("volumes[") && field.ends_with(']');
    let other_fields = edits.fields.iter().filter(|it| !is_bound(it) && !is_volume(it));
    let others = other_flags.chain(other_fields).map(|it| format!("the edit to {it}")).collect();
    (tuning, others)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_is_carried_in_any_spelling_and_what_is_not_carried_is_named() {
        let manifest = |words: &str, rest: &str| {
            let container = format!("{{name: a, command: [a, --same=1, {words}], {rest}}}");
            let volumes = if rest.is_empty() { "" } else { "{name: s, hostPath: {path: /srv}}" };
            let text = format!(
                "{{metadata: {{}}, spec: {{volumes: [{volumes}], containers: [{container}]}}}}"
            );
            Manifest::parse(&text).unwrap()
        };
        let rest = "env: [{name: E, value: e}], volumeMounts: [{name: s, mountPath: /site}]";
        let live = manifest("--bare, --apart, /site/keys, --usual=2, --last", rest);
        let (tuning, others) = added(Component::ApiServer, &manifest("--gone=1", ""), &live);
        let flags =
            Vec::from_iter(tuning.args.iter().map(|(flag, it)| format!("{flag}={}", it.concat())));
        assert_eq!(flags, ["apart=/site/keys", "bare=true", "last=true", "usual=2"]);
        assert_eq!(tuning.binds[0].host.trim_end_matches('/'), "/srv");
        assert_eq!(others, ["the edit to --gone", "the edit to env[E]"]);
    }
}
