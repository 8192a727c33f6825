//! kube-proxy's settings, in the ConfigMap that kubeadm made for it.

use std::collections::{BTreeMap, BTreeSet};

use drover_spec::Digest;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use super::describe;

const NAME: &str = "kube-proxy";
const NAMESPACE: &str = "kube-system";
const FILE: &str = "config.conf";

/// Gives each of `fields` its value in `wanted`, or its default. Returns the name of the DaemonSet as an object.
pub async fn tune(
    client: &Client,
    fields: &BTreeSet<String>,
    wanted: &BTreeMap<String, Value>,
) -> Result<Value, String> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let explain = |it| describe(&it);
    let map = maps.get(NAME).await.map_err(explain)?;
    let before =
        map.data.as_ref().and_then(|it| serde_saphyr::from_str::<Value>(it.get(FILE)?).ok());
    let before = before
        .filter(Value::is_object)
        .ok_or(format!("the ConfigMap {NAME} is not as kubeadm makes it"))?;
    let mut config = before.clone();
    for field in fields {
        let place = field.split('.').try_fold(&mut config, |it, key| {
            (it.is_object() || it.is_null()).then(|| &mut it[key])
        });
        place.into_iter().for_each(|it| *it = wanted.get(field).cloned().unwrap_or_default());
    }
    let daemon_set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": NAME, "namespace": NAMESPACE}});
    let text = serde_saphyr::to_string(&config).map_err(|it| it.to_string())?;
    let options = PatchParams::default();
    let mark = map.metadata.annotations.as_ref().and_then(|it| it.get("drover/settings")).cloned();
    // A cluster that has these values already is left as it is. The mark outlasts a crash between the writes.
    let Some(mark) = (config != before).then(|| Digest::of(text.as_bytes()).short()).or(mark)
    else {
        return Ok(daemon_set);
    };
    let annotations = json!({"drover/settings": mark});
    if config != before {
        let metadata =
            json!({"resourceVersion": map.metadata.resource_version, "annotations": annotations});
        maps.patch(
            NAME,
            &options,
            &Patch::Merge(json!({"metadata": metadata, "data": {FILE: text}})),
        )
        .await
        .map_err(explain)?;
    }
    let restart =
        Patch::Merge(json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}));
    Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE)
        .patch(NAME, &options, &restart)
        .await
        .map_err(explain)?;
    Ok(daemon_set)
}
