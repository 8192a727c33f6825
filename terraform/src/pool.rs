//! `drover_node_pool`: from its attributes to a pool of the spec, and back.

use drover_client::failure::{Failure, Outcome};
use drover_proto::v1;
use drover_spec::Taint;
use drover_spec::written::as_text;
use serde_json::{Map, Value, json};

use crate::part::{BASE_DIR, ERASES, ID, Part, RETRY, REVISION, TIMEOUTS, new_claim};
use crate::run::CLUSTER_ID;
use crate::schema::Type::{
    self, Any, Blocks, Number, Object, Objects, Switch, Text, TextMap, Texts,
};
use crate::schema::Use::{Optional, Required};
use crate::schema::{Field, Schema};
use crate::value::Values;

#[rustfmt::skip]
const MOUNT: &[Field] = &[
    Field("path", Text, Required, "Where it is mounted. Exactly one of the next five says what."),
    Field("tmpfs", Object(&[Field("size", Text, Optional, "Default: half of the memory.")]), Optional, "Memory."),
    Field("bind", Text, Optional, "A folder of the node."),
    Field("device", Text, Optional, "An existing filesystem, such as `LABEL=data`."),
    Field("nfs", Text, Optional, "An export, as `server:/path`."),
    Field("disk", Object(&[
        Field("serial", Text, Optional, "As `drover disks` shows it."),
        Field("wwid", Text, Optional, "As `drover disks` shows it."),
        Field("model", Text, Optional, "As `drover disks` shows it."),
        Field("rotational", Switch, Optional, "Whether it spins."),
        Field("min_size", Text, Optional, "Such as 500Gi."),
        Field("max_size", Text, Optional, "Such as 2Ti."),
        Field("each", Switch, Optional, "Takes every disk that matches, each in a folder under `path`."),
        Field("raid", Number, Optional, "0 stripes, and 1 mirrors, every disk that matches."),
    ]), Optional, "A whole disk that meets all of these."),
    Field("fs_type", Text, Optional, "With `device`."),
    Field("options", Texts, Optional, "As in fstab."),
    Field("format", Text, Optional, "`ext4` or `xfs`. Only a disk that is proven blank is formatted."),
    Field("encrypt", Switch, Optional, "With `format`: LUKS2."),
    Field("ephemeral", Switch, Optional, "With `format`: a disk that comes back blank is formatted again."),
    Field("required", Switch, Optional, "The kubelet stays down while the mount is missing."),
    Field("publish", Object(&[
        Field("storage_class", Text, Required, "The volume's class."),
        Field("adopt", Switch, Optional, "Allows a filesystem that Drover did not make."),
    ]), Optional, "Offers it as a local PersistentVolume."),
];

#[rustfmt::skip]
pub const SCHEMA: Schema = Schema {
    name: "drover_node_pool",
    about: "One pool. Destroying it only ends Terraform's ownership: the pool stays, and no node is touched. Import it by its name.",
    fields: &[
        Field("name", Text, Required, "Another name makes another pool, and leaves the old one as it is."),
        Field("nodes", Texts, Optional, "Names or addresses."),
        Field("node_count", Number, Optional, "The pool's `size`. What an autoscaler makes of it is no drift."),
        Field("labels", TextMap, Optional, "Of its Nodes."),
        Field("taint", Blocks(&[
            Field("key", Text, Required, "Its key."),
            Field("value", Text, Optional, "Its value."),
            Field("effect", Text, Required, "`NoSchedule`, `PreferNoSchedule` or `NoExecute`."),
        ]), Optional, "Of its Nodes."),
        Field("kubelet_args", TextMap, Optional, "Flags, with no dashes in front."),
        Field("mounts", Objects(MOUNT), Optional, "Filesystems and disks."),
        Field("ssh_keys", Texts, Optional, "Public keys, for root."),
        Field("settings", Any, Optional, "The pool's other keys, such as `machines`, `match` or `host`, as an object with the keys of the spec."),
        BASE_DIR, RETRY, TIMEOUTS, ID, CLUSTER_ID, REVISION, ERASES,
    ],
};

/// Where the first attributes go, in their order.
const PLACES: [&[&str]; 8] = [
    &["name"],
    &["nodes"],
    &["size"],
    &["labels"],
    &["taints"],
    &["kubelet", "args"],
    &["mounts"],
    &["host", "sshKeys"],
];

pub const PART: Part = Part { schema: &SCHEMA, is_only_pools: true, write, refresh, keep_equals };

fn typed() -> impl Iterator<Item = (&'static str, Type, &'static [&'static str])> {
    SCHEMA.fields.iter().zip(PLACES).map(|(field, place)| (field.0, field.1, place))
}

fn camel(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |all, word| all + &word[..1].to_uppercase() + &word[1..])
}

/// An attribute's value as the spec has it.
fn to_spec(kind: Type, value: &Value) -> Value {
    match (kind, value) {
        (Blocks(_), Value::Array(taints)) => {
            let text = |taint: &Value| {
                let [key, value, effect] =
                    ["key", "value", "effect"].map(|it| taint[it].as_str().unwrap_or_default());
                format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })
            };
            if taints.is_empty() { Value::Null } else { taints.iter().map(text).collect() }
        }
        (Objects(fields), Value::Array(items)) => {
            items.iter().map(|it| to_spec(Object(fields), it)).collect()
        }
        (Object(fields), Value::Object(_)) => {
            let set = fields.iter().filter(|it| !value[it.0].is_null());
            set.map(|it| (camel(it.0), to_spec(it.1, &value[it.0]))).collect()
        }
        _ => value.clone(),
    }
}

/// `None` if that type cannot hold all of it.
fn from_spec(kind: Type, value: &Value) -> Option<Value> {
    let each = |kind| value.as_array()?.iter().map(|it| from_spec(kind, it)).collect();
    match kind {
        Text => Some(as_text(value)).filter(Value::is_string),
        Number => as_text(value).as_str()?.parse::<i64>().ok().map(Into::into),
        Switch => as_text(value).as_str()?.parse::<bool>().ok().map(Into::into),
        Texts => each(Text),
        Objects(fields) => each(Object(fields)),
        TextMap => {
            value.as_object()?.iter().map(|(key, it)| Some((key, from_spec(Text, it)?))).collect()
        }
        Object(fields) => {
            let entry = |(key, value): (&String, &Value)| {
                let Field(name, kind, ..) = fields.iter().find(|it| camel(it.0) == *key)?;
                Some((*name, from_spec(*kind, value)?))
            };
            value.as_object()?.iter().map(entry).collect()
        }
        Blocks(_) => {
            let block = |text: &Value| {
                let Taint { key, value, effect } = text.as_str()?.parse().ok()?;
                Some(json!({"key": key, "value": value, "effect": effect.to_string()}))
            };
            value.as_array()?.iter().map(block).collect()
        }
        Any | Type::Block(_) => None,
    }
}

fn pool(values: &Values) -> Outcome<Option<Value>> {
    let mut pool = match values.known("settings") {
        None => return Ok(None),
        Some(Value::Null) => Map::new(),
        Some(Value::Object(settings)) => settings,
        Some(_) => return Err(Failure::BadInput("`settings` must be an object".into())),
    };
    for (name, kind, place) in typed() {
        let Some(value) = values.known(name).map(|it| to_spec(kind, &it)) else { return Ok(None) };
        let Some((last, sections)) = place.split_last().filter(|_| !value.is_null()) else {
            continue;
        };
        let section = sections
            .iter()
            .try_fold(&mut pool, |it, key| it.entry(*key).or_insert(json!({})).as_object_mut());
        if section.is_none_or(|it| it.insert((*last).into(), value).is_some()) {
            return Err(Failure::BadInput(format!(
                "`{name}` and `settings.{}` say the same thing; keep one",
                place.join(".")
            )));
        }
    }
    Ok(Some(pool.into()))
}

fn write(values: &Values) -> Outcome<Option<String>> {
    let spec = |pool| json!({"apiVersion": "drover/v1", "kind": "Cluster", "name": "any", "pools": [pool]});
    Ok(pool(values)?.map(|it| format!("{:#}", spec(it))))
}

/// Takes the value at `place` out of the pool, with a section that it leaves empty.
fn take(pool: &mut Value, kind: Type, place: &[&str]) -> Option<Value> {
    let (key, below) = place.split_first()?;
    let map = pool.as_object_mut()?;
    let value = if below.is_empty() {
        from_spec(kind, map.get(*key)?)?
    } else {
        take(map.get_mut(*key)?, kind, below)?
    };
    if below.is_empty() || map[*key] == json!({}) {
        map.remove(*key);
    }
    Some(value)
}

fn keep_equals(prior: &Values, next: &mut Values) {
    let is_equal = |it: &Value| !it.is_null() && as_text(it) == as_text(&prior.json("settings"));
    if is_equal(&next.json("settings")) {
        next.copy("settings", prior);
    }
}

fn refresh(mut state: Values, spec: &v1::Spec) -> Outcome<Option<Values>> {
    let Some(found) = spec.pools.iter().find(|it| it.name == state.text("name")) else {
        return Ok(None);
    };
    let mut in_force: Value = serde_json::from_str(&found.json).unwrap_or_default();
    let settings = state.json("settings");
    for (name, kind, place) in typed() {
        let is_in_settings = settings.pointer(&format!("/{}", place.join("/"))).is_some();
        let value = if is_in_settings { None } else { take(&mut in_force, kind, place) }
            .unwrap_or_default();
        if to_spec(kind, &value) != to_spec(kind, &state.json(name)) {
            state.set(name, kind, value);
        }
    }
    let is_empty = |it: &Value| it.is_null() || *it == json!({});
    if as_text(&in_force) != as_text(&settings) && !(is_empty(&in_force) && is_empty(&settings)) {
        state.set("settings", Any, Some(in_force).filter(|it| !is_empty(it)));
    }
    Ok(Some(state))
}

/// One that Terraform owns already keeps its claim, as after `terraform state rm`.
pub fn import(name: &str, spec: &v1::Spec) -> Outcome<Values> {
    let unknown = || Failure::BadInput(format!("the spec has no pool named {name}"));
    let found = spec.pools.iter().find(|it| it.name == name).ok_or_else(unknown)?;
    let is_alone = spec.pools.iter().filter(|it| it.claim == found.claim).count() == 1;
    let claim =
        if is_alone && !found.claim.is_empty() { found.claim.clone() } else { new_claim()? };
    Ok(Values::of(
        SCHEMA.fields,
        &json!({"name": name, "id": claim, "revision": spec.revision, "erases": []}),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_pool_is_read_into_attributes_that_give_it_back() {
        let mount = json!({"path": "/a", "disk": {"minSize": "1Gi", "raid": 1}, "encrypt": true, "publish": {"storageClass": "c"}});
        let typed = json!({"name": "p", "nodes": ["n"], "size": 2, "labels": {"a": 1}, "taints": ["k:NoSchedule", "a=b:NoExecute"],
            "kubelet": {"args": {"v": 2}, "config": {"maxPods": 5}}, "mounts": [mount], "host": {"sshKeys": ["k"]}});
        let odd = json!({"name": "p", "nodes": [{"name": "n"}], "labels": {"a": null}, "kubelet": {"args": ["--v=2"]},
            "mounts": [{"path": "/a", "remove": true}], "taints": "k:NoSchedule"});
        for (written, rest) in [(&typed, 1), (&odd, 5)] {
            let pools = vec![v1::WrittenPool {
                name: "p".into(),
                json: written.to_string(),
                claim: String::new(),
            }];
            let spec = v1::Spec { pools, ..Default::default() };
            let state = refresh(import("p", &spec).unwrap(), &spec).unwrap().unwrap();
            assert_eq!(as_text(&pool(&state).unwrap().unwrap()), as_text(written));
            assert_eq!(state.json("settings").as_object().unwrap().len(), rest);
            assert_eq!(refresh(state.clone(), &spec).unwrap(), Some(state));
        }
    }
}
