//! The output of `pulumi stack export`, and a backend's checkpoint.

use crate::report::Report;
use crate::resource::{Resource, Type, skipped};
use crate::value::{Kind, Unknown, Value};
use crate::view::Spelling;

/// The key that marks a map as a secret, an asset or another of Pulumi's own values.
const SIGNATURE: &str = "4dabf18193072939515e22adb298388d";

pub fn resources(document: &Value, report: &Report) -> Vec<Resource> {
    let all = document.at("deployment.resources").or(document.at("checkpoint.latest.resources"));
    all.map(Value::items).unwrap_or_default().iter().filter_map(|it| resource(it, report)).collect()
}

fn resource(head: &Value, report: &Report) -> Option<Resource> {
    let name = head.text_at("type")?;
    let Some(of) = Type::named(name) else {
        report.note(&head.place, skipped("resource type", name));
        return None;
    };
    if head.text_at("delete") == Some("true") {
        report.note(&head.place, "left out a replaced resource: it is about to be removed");
        return None;
    }
    let inputs = head.get("inputs");
    let mut body = head.get("outputs").filter(|it| it.is_set()).or(inputs)?.clone();
    if let Kind::Map(fields) = &mut body.kind {
        // An output becomes a secret as a whole when its input has one somewhere inside.
        for field in fields.iter_mut().filter(|it| it.value.get(SIGNATURE).is_some()) {
            if let Some(input) = inputs.and_then(|it| it.get(&field.key)) {
                field.value = input.clone();
            }
        }
        // It is the only place that has the nodes, and its secrets are known by their keys.
        for field in fields.iter_mut().filter(|it| &*it.key == "clusterYaml") {
            let shown =
                field.value.text_at("plaintext").and_then(|it| serde_json::from_str(it).ok());
            match (shown, field.value.get("ciphertext")) {
                (Some::<String>(text), _) => field.value.kind = Kind::Text(text.into()),
                (None, Some(_)) => {
                    let why = "it is encrypted, so export the stack with --show-secrets".into();
                    field.value.kind = Kind::Unknown(Unknown::Failed(why).into());
                }
                (None, None) => {}
            }
        }
        if !fields.iter().any(|it| &*it.key == "id") {
            fields.extend(head.fields().iter().find(|it| &*it.key == "id").cloned());
        }
    }
    unwrap(&mut body);
    let address = head.text_at("urn").unwrap_or_default().to_owned();
    let label = address.rsplit("::").next().unwrap_or_default().to_owned();
    Some(Resource { of, address, label, body, spelling: Spelling::CamelCase })
}

/// Hides secrets, and drops Pulumi's notes to itself.
fn unwrap(value: &mut Value) {
    if value.get(SIGNATURE).is_some() {
        return value.hide();
    }
    match &mut value.kind {
        Kind::List(items) => items.iter_mut().for_each(unwrap),
        Kind::Map(fields) => {
            fields.retain(|field| !field.key.starts_with("__"));
            fields.iter_mut().for_each(|field| unwrap(&mut field.value));
        }
        _ => {}
    }
}
