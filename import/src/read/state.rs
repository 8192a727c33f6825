//! Terraform's state file, and the output of `terraform show -json`.

use std::collections::HashMap;
use std::rc::Rc;

use crate::report::Report;
use crate::resource::{Resource, Type, skipped};
use crate::value::{Field, Kind, Unknown, Value};
use crate::view::Spelling;

/// Sensitive as a whole, but the only place that has the nodes. Its secrets are known by their keys.
const READ_ANYWAY: &str = "cluster_yaml";

pub fn resources(document: &Value, report: &Report) -> Vec<Resource> {
    let mut found = Vec::new();
    if document.get("format_version").is_some() {
        let values = document.get("planned_values").or(document.get("values"));
        if let Some(root) = values.and_then(|it| it.get("root_module")) {
            let changes = list(document, "resource_changes").iter();
            let unknown =
                changes.filter_map(|it| it.text_at("address").zip(it.at("change.after_unknown")));
            shown(root, &unknown.collect(), report, &mut found);
        }
    } else if document.text_at("version") == Some("4") {
        list(document, "resources").iter().for_each(|it| stored(it, report, &mut found));
    } else {
        let why =
            "only version 4 of Terraform's state is read; import `terraform show -json` instead";
        report.refuse(&document.place, why);
    }
    found
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value.get(key).map(Value::items).unwrap_or_default()
}

fn managed_type(resource: &Value, report: &Report) -> Option<Type> {
    let name = resource.text_at("type")?;
    let is_data = resource.text_at("mode") == Some("data");
    let of = Type::named(name).filter(|_| !is_data);
    if of.is_none() {
        let what = if is_data { "data source" } else { "resource type" };
        report.note(&resource.place, skipped(what, name));
    }
    of
}

fn is_deposed(instance: &Value, key: &str, report: &Report) -> bool {
    let is_old = instance.text_at(key).is_some();
    if is_old {
        report.note(&instance.place, "left out a deposed resource: it is about to be removed");
    }
    is_old
}

fn resource(of: Type, head: &Value, address: String, body: Value) -> Resource {
    let label = head.text_at("name").unwrap_or_default().to_owned();
    Resource { of, address, label, body, spelling: Spelling::Exact }
}

fn stored(head: &Value, report: &Report, found: &mut Vec<Resource>) {
    let Some(of) = managed_type(head, report) else { return };
    let parts = ["module", "type", "name"].map(|key| head.text_at(key));
    let address = parts.into_iter().flatten().collect::<Vec<_>>().join(".");
    for instance in list(head, "instances").iter().filter(|it| !is_deposed(it, "deposed", report)) {
        let Some(mut body) = instance.get("attributes").cloned() else { continue };
        for path in list(instance, "sensitive_attributes") {
            let steps =
                path.items().iter().map(|it| it.text_at("value").or(it.text_at("value.value")));
            let steps = steps.collect::<Option<Vec<_>>>().unwrap_or_default();
            if steps.first().is_some_and(|first| *first != READ_ANYWAY) {
                let secret = steps.iter().try_fold(&mut body, |value, step| value.get_mut(step));
                secret.into_iter().for_each(Value::hide);
            }
        }
        let index = instance.text_at("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
        found.push(resource(of, head, format!("{address}{index}"), body));
    }
}

fn shown(
    module: &Value,
    unknown: &HashMap<&str, &Value>,
    report: &Report,
    found: &mut Vec<Resource>,
) {
    for head in list(module, "resources").iter().filter(|it| !is_deposed(it, "deposed_key", report))
    {
        let Some(of) = managed_type(head, report) else { continue };
        let Some(mut body) = head.get("values").cloned() else { continue };
        head.get("sensitive_values").into_iter().for_each(|marks| hide(&mut body, marks));
        let address = head.text_at("address").unwrap_or_default();
        unknown.get(address).inspect(|marks| await_apply(&mut body, marks, "", report));
        found.push(resource(of, head, address.into(), body));
    }
    list(module, "child_modules").iter().for_each(|child| shown(child, unknown, report, found));
}

/// `marks` has the shape of `value`, with `true` for each secret.
fn hide(value: &mut Value, marks: &Value) {
    if marks.text() == Some("true") {
        return value.hide();
    }
    let by_position = marks.items().iter().enumerate().map(|(at, it)| (at.to_string(), it));
    let by_key = marks.fields().iter().map(|it| (it.key.to_string(), &it.value));
    for (step, marks) in by_position.chain(by_key).filter(|(step, _)| step != READ_ANYWAY) {
        value.get_mut(&step).into_iter().for_each(|inner| hide(inner, marks));
    }
}

/// A plan leaves out what is not known yet, and `marks` has `true` in its place. Most of that is the
/// provider's own to compute; these are what people write.
fn await_apply(value: &mut Value, marks: &Value, parent: &str, report: &Report) {
    const WRITTEN: [&str; 8] = [
        "address",
        "hostname_override",
        "node_ip",
        "node_count",
        "key",
        "value",
        "effect",
        READ_ANYWAY,
    ];
    const MAPS: [&str; 2] = ["labels", "extra_args"];
    for (at, marks) in marks.items().iter().enumerate() {
        value
            .get_mut(&at.to_string())
            .into_iter()
            .for_each(|it| await_apply(it, marks, parent, report));
    }
    for Field { key, value: marks, .. } in marks.fields() {
        if marks.text() != Some("true") {
            value.get_mut(key).into_iter().for_each(|it| await_apply(it, marks, key, report));
        } else if MAPS.contains(&&**key) {
            report.note(&marks.place, format!("left out `{key}`: it is known only after an apply"));
        } else if let Kind::Map(fields) = &mut value.kind
            && (WRITTEN.contains(&&**key) || MAPS.contains(&parent))
        {
            let kind = Kind::Unknown(Rc::new(Unknown::Computed(key.to_string())));
            fields.retain(|it| it.key != *key);
            fields.push(Field::new(key.clone(), Value { place: marks.place.clone(), kind }));
        }
    }
}
