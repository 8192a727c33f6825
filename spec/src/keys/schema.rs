//! The JSON Schema for editors. It marks only what the reader would refuse too, so it takes a number
//! for text, one value for a list, and `null` anywhere.

use serde_json::{Map, Value, json};

use super::cluster::TOP;
use crate::kubelet::catalog::{CONFIG, FLAGS};
use crate::kubelet::types::Type;
use crate::shape::{Section, Shape};
use crate::text::fold;

pub fn json_schema() -> Value {
    let mut known = Map::new();
    let mut top = object(&TOP, &mut known);
    top["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    top["title"] = json!("A Drover spec");
    top["patternProperties"] = json!({"^x-": {}});
    top["definitions"] = known.into();
    top
}

fn object(section: &Section, known: &mut Map<String, Value>) -> Value {
    let mut properties = Map::new();
    for (name, shape, about) in section.keys {
        let mut schema = of(*shape, known);
        schema["description"] = json!(about);
        properties.insert((*name).into(), schema);
    }
    json!({"type": ["object", "null"], "properties": properties, "required": section.required, "additionalProperties": false})
}

fn of(shape: Shape, known: &mut Map<String, Value>) -> Value {
    match shape {
        Shape::Value(kind) => json!({"title": kind, "type": scalar()["type"]}),
        Shape::Switch => switch(),
        Shape::Choice(words) => choice(words),
        Shape::List(item) => {
            let item = of(*item, known);
            let alone = json!({"allOf": [scalar(), item]});
            json!({"anyOf": [{"type": "array", "items": item}, alone]})
        }
        Shape::Map(value) => {
            json!({"type": ["object", "null"], "additionalProperties": of(*value, known)})
        }
        Shape::Of(section) => {
            let name = section.title.replace(' ', "-");
            if !known.contains_key(&name) {
                let schema = object(section, known);
                known.insert(name.clone(), schema);
            }
            // In this draft, a description beside `$ref` would be ignored.
            json!({"allOf": [{"$ref": format!("#/definitions/{name}")}]})
        }
        Shape::Either(first, second) => json!({"anyOf": [of(*first, known), of(*second, known)]}),
        Shape::KubeletFlags => {
            let current = FLAGS.iter().filter(|(_, flag)| flag.removed_in.is_none());
            let flags: Map<_, _> = current.map(|(name, _)| ((*name).into(), json!({}))).collect();
            json!({"properties": flags})
        }
        Shape::KubeletFields => field(CONFIG),
        Shape::Foreign => json!({"type": ["object", "null"]}),
    }
}

/// A field that the catalog lacks is only a warning, so any other key will do.
fn field(ty: Type) -> Value {
    let properties: Map<_, _> = match ty {
        Type::Bool => return switch(),
        Type::Choice(words) => return choice(words),
        Type::List(item) => return json!({"items": field(*item)}),
        Type::Map(keys, value) => keys.iter().map(|key| ((*key).into(), field(*value))).collect(),
        Type::Record(all) => all.iter().map(|(key, _, ty)| ((*key).into(), field(*ty))).collect(),
        _ => return scalar(),
    };
    json!({"type": ["object", "null"], "properties": properties})
}

fn scalar() -> Value {
    json!({"type": ["string", "number", "boolean", "null"]})
}

fn switch() -> Value {
    let words = spelt_anyhow(&["true", "t", "yes", "on", "1", "false", "f", "no", "off", "0"]);
    json!({"anyOf": [{"type": ["boolean", "null"]}, {"enum": [0, 1]}, words]})
}

fn choice(words: &[&str]) -> Value {
    json!({"anyOf": [{"enum": words}, {"type": "null"}, spelt_anyhow(words)]})
}

/// JSON Schema's patterns have no flag for ignoring case.
fn spelt_anyhow(words: &[&str]) -> Value {
    let letter = |c: char| format!("[{c}{}][-_]*", c.to_ascii_uppercase());
    let words: Vec<String> =
        words.iter().map(|it| fold(it).chars().map(letter).collect()).collect();
    json!({"type": "string", "pattern": format!("^[-_]*({})$", words.join("|"))})
}
