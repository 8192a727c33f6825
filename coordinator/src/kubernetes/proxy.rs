//! kube-proxy's settings, in the ConfigMap that kubeadm made for it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use drover_proto::text::one_line;
use drover_spec::Digest;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Client;
use kube::api::{Api, DeleteParams, ListParams, LogParams, Patch, PatchParams, ResourceExt};
use serde_json::{Value, json};

use super::describe;
use crate::error::Error;

const NAME: &str = "kube-proxy";
const NAMESPACE: &str = "kube-system";
const FILE: &str = "config.conf";
/// Annotations: the digest of the settings, the settings from before a trial, and the digest of those that failed one.
const MARK: &str = "drover/settings";
const BEFORE: &str = "drover/before";
const REFUSED: &str = "drover/refused";
const TIME_TO_START: Duration = Duration::from_secs(180);
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// Gives each of `fields` its value in `wanted`, or its default. Returns the name of the DaemonSet as an object.
pub async fn tune(
    client: &Client,
    fields: &BTreeSet<String>,
    wanted: &BTreeMap<String, Value>,
) -> Result<Value, Error> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), NAMESPACE);
    let explain = |it| Error::Refused(describe(&it));
    let map = maps.get(NAME).await.map_err(explain)?;
    let before =
        map.data.as_ref().and_then(|it| serde_saphyr::from_str::<Value>(it.get(FILE)?).ok());
    let before = before
        .filter(Value::is_object)
        .ok_or(Error::Refused(format!("the ConfigMap {NAME} is not as kubeadm makes it")))?;
    let mut config = before.clone();
    for field in fields {
        let place = field.split('.').try_fold(&mut config, |it, key| {
            (it.is_object() || it.is_null()).then(|| &mut it[key])
        });
        place.into_iter().for_each(|it| *it = wanted.get(field).cloned().unwrap_or_default());
    }
    let daemon_set = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": NAME, "namespace": NAMESPACE}});
    let text = serde_saphyr::to_string(&config).map_err(|it| Error::Refused(it.to_string()))?;
    let note = |name: &str| map.annotations().get(name).cloned();
    let write = async |annotations: Value, text: Option<&String>| {
        let data: BTreeMap<_, _> = text.map(|it| (FILE, it)).into_iter().collect();
        let patch = json!({"metadata": {"annotations": annotations}, "data": data});
        maps.patch(NAME, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(explain)
    };
    // A cluster that has these values already is left as it is. The marks outlast a crash between the writes.
    let Some(mark) = (config != before).then(|| Digest::of(text.as_bytes()).short()).or(note(MARK))
    else {
        return Ok(daemon_set);
    };
    let refusal = |why: &str| {
        Error::Invalid(format!(
            "kube-proxy does not run with `kubeProxy`, so it keeps its old settings: {why}; \
             change them, or to try again take the annotation {REFUSED} off the ConfigMap {NAME}"
        ))
    };
    if let Some(why) = note(REFUSED).as_ref().and_then(|it| it.strip_prefix(&mark)) {
        return Err(refusal(why.trim()));
    }
    let mut good = note(BEFORE);
    if config != before {
        good = good.or(map.data.as_ref().and_then(|it| it.get(FILE).cloned()));
        write(json!({MARK: mark, BEFORE: good, REFUSED: null}), Some(&text)).await?;
    }
    if let Some(good) = good {
        let pods = Api::<Pod>::namespaced(client.clone(), NAMESPACE);
        if let Some((pod, why)) = try_on_one_node(&pods).await.map_err(explain)? {
            write(json!({MARK: null, BEFORE: null, REFUSED: format!("{mark} {why}")}), Some(&good))
                .await?;
            drop(pods.delete(&pod, &DeleteParams::default()).await);
            return Err(refusal(&why));
        }
        write(json!({BEFORE: null}), None).await?;
    }
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {MARK: mark}}}}});
    Api::<DaemonSet>::namespaced(client.clone(), NAMESPACE)
        .patch(NAME, &PatchParams::default(), &Patch::Merge(restart))
        .await
        .map_err(explain)?;
    Ok(daemon_set)
}

/// kube-proxy has no probe, so its DaemonSet would go on to the next node before it has died. Returns the pod that
/// failed, and why.
async fn try_on_one_node(pods: &Api<Pod>) -> kube::Result<Option<(String, String)>> {
    let all = ListParams::default().labels("k8s-app=kube-proxy");
    let mut listed = pods.list(&all.clone().limit(100)).await?.items;
    // One that is not ready may be on a dead node.
    listed.retain(|it| it.metadata.deletion_timestamp.is_none());
    let Some(old) = listed.iter().find(|it| is_ready(it)).or(listed.iter().find(|it| has_died(it)))
    else {
        return Ok(None);
    };
    let node = old.spec.as_ref().and_then(|it| it.node_name.clone()).unwrap_or_default();
    pods.delete(&old.name_any(), &DeleteParams::default()).await?;
    let on_node = all.fields(&format!("spec.nodeName={node}"));
    let (began, mut ready_since) = (Instant::now(), None);
    loop {
        let new = pods.list(&on_node).await?.into_iter().find(|it| it.uid() != old.uid());
        let name = new.as_ref().unwrap_or(old).name_any();
        if new.as_ref().is_some_and(has_died) {
            let last = LogParams { tail_lines: Some(1), ..LogParams::default() };
            let words = one_line(&pods.logs(&name, &last).await.unwrap_or_default());
            return Ok(Some((name, format!("on {node} it ended with {words:?}"))));
        }
        if !new.as_ref().is_some_and(is_ready) {
            if began.elapsed() > TIME_TO_START {
                return Ok(Some((name, format!("on {node} it did not start"))));
            }
        } else if ready_since.get_or_insert_with(Instant::now).elapsed() > TIME_TO_DIE {
            return Ok(None);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

fn has_died(pod: &Pod) -> bool {
    let mut all = pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
    all.any(|it| {
        it.restart_count > 0 || it.state.as_ref().is_some_and(|it| it.terminated.is_some())
    })
}
