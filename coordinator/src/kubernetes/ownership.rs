//! Which of a Node's labels, taints and cordon are Drover's, and the patch that brings them in step.
//!
//! The record of ownership is an annotation, written in the same patch as what it describes. It also
//! keeps any value that Drover took over, to put back when the key leaves the spec.

use std::collections::BTreeMap;

use drover_spec::{NodeConfig, TaintEffect};
use k8s_openapi::api::core::v1::Taint;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::cache::{CORDON_ANNOTATION, NodeInfo, OWNED_ANNOTATION, SHIELD_ANNOTATION};
use super::others::SHIELDS;

/// Labels by key, or taints by `key:Effect`.
type Entries = BTreeMap<String, String>;
/// Owned keys, each with the value that it had before.
type Claims = BTreeMap<String, Option<String>>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Owned {
    #[serde(skip_serializing_if = "Claims::is_empty")]
    labels: Claims,
    #[serde(skip_serializing_if = "Claims::is_empty")]
    taints: Claims,
}

#[derive(Default)]
pub struct Wanted<'a> {
    /// `None` leaves labels and taints alone.
    pub config: Option<&'a NodeConfig>,
    /// A job is making this change, as against a repair.
    pub publishing: bool,
    pub cordon: bool,
    /// Autoscalers are to leave it alone, also with no cordon.
    pub shield: bool,
    /// For a Node that has none.
    pub provider_id: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Patch {
    /// A merge patch that applies only to the version of the Node that it was made for.
    pub body: Option<Value>,
    /// The labels and taints that it changes.
    pub changed: Vec<String>,
    /// It only puts back what Drover owned already.
    pub is_repair: bool,
    /// It leaves out a missing `NoExecute` taint, which would remove pods.
    pub needs_drain: bool,
}

fn owned(node: &NodeInfo) -> Owned {
    node.owned.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn taint_id(key: &str, effect: impl std::fmt::Display) -> String {
    format!("{key}:{effect}")
}

fn live_taints(node: &NodeInfo) -> Entries {
    node.taints
        .iter()
        .map(|it| (taint_id(&it.key, &it.effect), it.value.clone().unwrap_or_default()))
        .collect()
}

fn wanted_taints(config: &NodeConfig) -> Entries {
    config.taints.iter().map(|it| (taint_id(&it.key, it.effect), it.value.clone())).collect()
}

/// The entries and claims that give `wanted` its way and leave everything else be.
fn merge(live: &Entries, claims: &Claims, wanted: &Entries, publishing: bool) -> (Entries, Claims) {
    let mut entries = live.clone();
    for (key, before) in claims.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
        match before {
            Some(value) => entries.insert(key.clone(), value.clone()),
            None => entries.remove(key),
        };
    }
    entries.extend(wanted.clone());
    // Outside a job, an equal value that nobody claims came with the Node's registration: it is ours.
    let found = |key: &String| {
        live.get(key).filter(|value| publishing || Some(*value) != wanted.get(key)).cloned()
    };
    (
        entries,
        wanted
            .keys()
            .map(|key| (key.clone(), claims.get(key).cloned().unwrap_or_else(|| found(key))))
            .collect(),
    )
}

fn differing<'a>(before: &'a Entries, after: &'a Entries) -> impl Iterator<Item = &'a String> {
    let gone = before.keys().filter(|key| !after.contains_key(*key));
    after
        .iter()
        .filter(|(key, value)| before.get(*key) != Some(value))
        .map(|(key, _)| key)
        .chain(gone)
}

pub fn labels_after(node: &NodeInfo, config: &NodeConfig) -> Entries {
    merge(&node.labels, &owned(node).labels, &config.labels, true).0
}

pub fn takeovers(node: &NodeInfo, config: &NodeConfig) -> Vec<String> {
    let owned = owned(node);
    let live = live_taints(node);
    let wanted = wanted_taints(config);
    let mut notes = Vec::new();
    for (kind, live, claims, wanted) in [
        ("label", &node.labels, &owned.labels, &config.labels),
        ("taint", &live, &owned.taints, &wanted),
    ] {
        let taken = wanted
            .keys()
            .filter(|key| !claims.contains_key(*key))
            .filter_map(|key| live.get_key_value(key));
        notes.extend(taken.map(|(key, value)| {
            format!(
                "takes over the {kind} {key}, now {value:?}; that comes back if it leaves the spec"
            )
        }));
    }
    notes
}

pub fn patch(node: &NodeInfo, wanted: &Wanted<'_>) -> Patch {
    let mut patch = Patch::default();
    let mut labels = Map::new();
    let mut annotations = Map::new();
    let mut spec = Map::new();
    if let Some(config) = wanted.config {
        let before = owned(node);
        let live = live_taints(node);
        let (new_labels, label_claims) =
            merge(&node.labels, &before.labels, &config.labels, wanted.publishing);
        let (mut new_taints, taint_claims) =
            merge(&live, &before.taints, &wanted_taints(config), wanted.publishing);
        for taint in config
            .taints
            .iter()
            .filter(|it| it.effect == TaintEffect::NoExecute && !wanted.publishing)
        {
            let id = taint_id(&taint.key, taint.effect);
            patch.needs_drain |= live.get(&id) != Some(&taint.value);
            new_taints.remove(&id);
            new_taints.extend(live.get(&id).map(|value| (id.clone(), value.clone())));
        }
        labels.extend(
            differing(&node.labels, &new_labels)
                .map(|key| (key.clone(), json!(new_labels.get(key)))),
        );
        patch.changed.extend(labels.keys().map(|key| format!("label {key}")));
        patch.changed.extend(differing(&live, &new_taints).map(|id| format!("taint {id}")));
        if live != new_taints {
            spec.insert(
                "taints".into(),
                json!(Some(taint_list(node, &new_taints)).filter(|list| !list.is_empty())),
            );
        }
        let after = Owned { labels: label_claims, taints: taint_claims };
        patch.is_repair = after == before && !wanted.publishing && !patch.changed.is_empty();
        if after != before {
            let text = serde_json::to_string(&after).ok().filter(|_| after != Owned::default());
            annotations.insert(OWNED_ANNOTATION.into(), json!(text));
            patch.changed.push(format!("annotation {OWNED_ANNOTATION}"));
        }
    }
    // A Node that is cordoned already gets no claim, so that cordon is never taken off.
    if (wanted.cordon && !node.unschedulable) || (!wanted.cordon && node.cordon_is_ours()) {
        spec.insert("unschedulable".into(), json!(wanted.cordon.then_some(true)));
        annotations.insert(CORDON_ANNOTATION.into(), json!(wanted.cordon.then_some("true")));
    } else if node.has_our_mark && (node.cordoned_by_others || !node.unschedulable) {
        annotations.insert(CORDON_ANNOTATION.into(), Value::Null);
    }
    annotations.extend(shield(node, wanted.cordon || wanted.shield));
    if let Some(id) = wanted.provider_id.filter(|_| node.provider_id.is_empty()) {
        spec.insert("providerID".into(), json!(id));
    }
    if !(labels.is_empty() && annotations.is_empty() && spec.is_empty()) {
        let metadata = json!({"resourceVersion": node.resource_version, "labels": labels, "annotations": annotations});
        patch.body = Some(json!({"metadata": metadata, "spec": spec}));
    }
    patch
}

/// The annotations to change so that autoscalers leave a drained Node alone, or to give them their way again.
fn shield(node: &NodeInfo, is_wanted: bool) -> Map<String, Value> {
    let before: Claims =
        node.shielded.as_ref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let wanted = SHIELDS.iter().filter(|_| is_wanted).map(|it| ((*it).into(), "true".into()));
    let (shields, claims) = merge(&node.shields, &before, &wanted.collect(), true);
    let changed = differing(&node.shields, &shields);
    let mut changes: Map<_, _> = changed.map(|it| (it.clone(), json!(shields.get(it)))).collect();
    if claims != before {
        let text = serde_json::to_string(&claims).ok().filter(|_| is_wanted);
        changes.insert(SHIELD_ANNOTATION.into(), json!(text));
    }
    changes
}

/// Keeps the order, and every field, of the taints that stay as they are.
fn taint_list(node: &NodeInfo, entries: &Entries) -> Vec<Taint> {
    let mut left = entries.clone();
    let mut list = node.taints.clone();
    list.retain(|taint| {
        let id = taint_id(&taint.key, &taint.effect);
        left.get(&id) == Some(&taint.value.clone().unwrap_or_default())
            && left.remove(&id).is_some()
    });
    list.extend(left.into_iter().filter_map(|(id, value)| {
        let (key, effect) = id.rsplit_once(':')?;
        Some(Taint {
            key: key.into(),
            effect: effect.into(),
            value: Some(value).filter(|it| !it.is_empty()),
            ..Taint::default()
        })
    }));
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(metadata: Value, spec: Value) -> NodeInfo {
        NodeInfo::of(serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap())
    }

    fn config(label: &str, taint: &str) -> NodeConfig {
        NodeConfig {
            labels: [("tier".into(), label.into())].into(),
            taints: vec![taint.parse().unwrap()],
            ..Default::default()
        }
    }

    #[test]
    fn a_value_that_was_taken_over_comes_back() {
        let theirs = node(json!({"labels": {"tier": "theirs"}}), json!({}));
        let ours = config("ours", "a:NoSchedule");
        let body =
            patch(&theirs, &Wanted { config: Some(&ours), publishing: true, ..Wanted::default() })
                .body
                .unwrap();
        let taken = node(body["metadata"].clone(), body["spec"].clone());
        assert!(patch(&taken, &Wanted { config: Some(&ours), ..Wanted::default() }).body.is_none());

        let empty = NodeConfig::default();
        let body =
            patch(&taken, &Wanted { config: Some(&empty), publishing: true, ..Wanted::default() })
                .body
                .unwrap();
        assert_eq!(body["metadata"]["labels"], json!({"tier": "theirs"}));
        assert_eq!(body["metadata"]["annotations"], json!({OWNED_ANNOTATION: null}));
        assert_eq!(body["spec"], json!({"taints": null}));
    }

    #[test]
    fn a_repair_never_adds_a_no_execute_taint() {
        let ours = config("a", "db:NoExecute");
        let repair = patch(
            &node(json!({}), json!({})),
            &Wanted { config: Some(&ours), ..Wanted::default() },
        );
        assert!(repair.needs_drain);
        assert_eq!(repair.body.unwrap()["spec"], json!({}));
    }

    #[test]
    fn someone_elses_cordon_is_neither_claimed_nor_lifted() {
        let theirs = node(json!({}), json!({"unschedulable": true}));
        let body = |cordon| patch(&theirs, &Wanted { cordon, ..Wanted::default() }).body;
        let claimed = body(true).unwrap();
        assert!(claimed["metadata"]["annotations"][CORDON_ANNOTATION].is_null());
        assert_eq!((&claimed["spec"], body(false)), (&json!({}), None));
    }
}
