//! A spec's files as plain JSON, for those who take pools out of them and put pools in.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::Source;
use crate::tree::{self, Kind, Node};

#[derive(Debug, Default)]
pub struct Written {
    /// In their order, each with its name.
    pub pools: Vec<(String, Value)>,
    pub attachments: BTreeMap<String, String>,
    /// The other top-level keys.
    pub rest: Map<String, Value>,
}

impl Written {
    /// What cannot be parsed is left out. [`crate::load`] says why.
    pub fn of<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Written {
        let mut all = Written::default();
        for source in sources {
            let documents = tree::parse(source).map(|it| it.documents).unwrap_or_default();
            for pair in documents.iter().filter_map(Node::as_map).flatten() {
                match (&*pair.key, &pair.value) {
                    ("pools", pools) => {
                        let pools = pools.as_list().unwrap_or(std::slice::from_ref(pools));
                        pools.iter().for_each(|it| all.add_pool(it, source.is_kept()));
                    }
                    ("attachments", files) => {
                        let files = files.as_map().unwrap_or_default().iter();
                        all.attachments.extend(files.filter_map(|it| {
                            Some((it.key.to_string(), it.value.as_str()?.into()))
                        }));
                    }
                    (key, value) if key.starts_with("x-") || value.is_null() => {}
                    (key, value) => _ = all.rest.insert(key.into(), as_json(value)),
                }
            }
        }
        all
    }

    fn add_pool(&mut self, pool: &Node, is_kept: bool) {
        let Some(name) = pool.get("name").and_then(Node::as_str) else { return };
        match self.pools.iter_mut().find(|it| is_kept && it.0 == name) {
            Some(earlier) => earlier.1 = as_json(pool),
            None => self.pools.push((name.into(), as_json(pool))),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&Value> {
        self.pools.iter().find(|it| it.0 == name).map(|it| &it.1)
    }
}

/// A value gets a type only where that gives its text back, so `1.10` and `007` stay as they are.
fn as_json(node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { text, plain } => {
            let is_faithful =
                |it: &Value| (it.is_number() || it.is_boolean()) && as_text(it) == json!(**text);
            serde_json::from_str(text)
                .ok()
                .filter(|it| *plain && is_faithful(it))
                .unwrap_or(json!(**text))
        }
        Kind::List(items) => items.iter().map(as_json).collect(),
        Kind::Map(pairs) => pairs.iter().map(|it| (&*it.key, as_json(&it.value))).collect(),
    }
}

/// With each value as text, which is how a spec is read.
pub fn as_text(value: &Value) -> Value {
    match value {
        Value::Bool(_) | Value::Number(_) => value.to_string().into(),
        Value::Array(items) => items.iter().map(as_text).collect(),
        Value::Object(map) => map.iter().map(|(key, it)| (key, as_text(it))).collect(),
        Value::Null | Value::String(_) => value.clone(),
    }
}

/// Whether any value in it is that text.
pub fn mentions(value: &Value, text: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|it| mentions(it, text)),
        Value::Object(map) => map.values().any(|it| mentions(it, text)),
        other => as_text(other) == text,
    }
}
